/** Keeps the page up to date from its event stream, and says when it is not. */

/** The server speaks every two seconds. */
const SILENCE_MS = 7000;
const RETRY_MS = 1000;
/** A list holds still for this long after the pointer moved over it, so that a row can be clicked. */
const HOLD_MS = 1500;

const timeOfDay = /** @type {const} */ ({
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});
const formats = {
  today: new Intl.DateTimeFormat(undefined, timeOfDay),
  exact: new Intl.DateTimeFormat(undefined, { ...timeOfDay, fractionalSecondDigits: 3 }),
  dated: new Intl.DateTimeFormat(undefined, {
    ...timeOfDay,
    second: undefined,
    month: "short",
    day: "numeric",
  }),
};

/**
 * The server writes times in UTC.
 * @param {ParentNode} root
 */
export function localise(root) {
  const today = new Date().toDateString();
  for (const element of root.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const format = "exact" in element.dataset ? "exact" : time.toDateString() === today ? "today" : "dated";
    element.title = element.dateTime;
    element.textContent = formats[format].format(time);
  }
  for (const tip of root.querySelectorAll("title[data-time]")) {
    tip.prepend(`${formats.today.format(new Date(tip.getAttribute("data-time") ?? ""))}: `);
  }
}

/** @param {Node} node */
function identity(node) {
  return node instanceof Element
    ? `${node.tagName}#${node.id}#${node.getAttribute("data-key")}`
    : node.nodeName;
}

/**
 * Changes only what differs, so that focus, ticks and typed text survive.
 * @param {Node} shown
 * @param {Node} wanted
 */
function morph(shown, wanted) {
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue) shown.nodeValue = wanted.nodeValue;
    return;
  }
  if (shown.hasAttribute("data-keep") || shown.isEqualNode(wanted)) return;
  for (const name of shown.getAttributeNames()) if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  for (const { name, value } of wanted.attributes)
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);

  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const child of shown.childNodes) {
    const alike = spare.get(identity(child)) ?? [];
    spare.set(identity(child), alike);
    alike.push(child);
  }
  const pairs = [...wanted.childNodes].map((child) => ({ child, old: spare.get(identity(child))?.shift() }));
  for (const unused of [...spare.values()].flat()) unused.remove();
  /** @type {ChildNode | null} */
  let next = shown.firstChild;
  for (const { child, old } of pairs) {
    // Moving an element would take its focus, so text makes way for elements.
    while (old instanceof Element && next instanceof Text) next = next.nextSibling;
    if (old && old === next) next = next.nextSibling;
    else shown.insertBefore(old ?? child, next);
    if (old) morph(old, child);
  }
}

/** @param {string} html */
function draw(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  localise(page);
  for (const shown of document.querySelectorAll("[data-live]")) {
    const wanted = page.getElementById(shown.id);
    if (wanted) morph(shown, wanted);
  }
  document.dispatchEvent(new Event("drawn"));
}

/**
 * @param {HTMLElement} button Shows the stream's state, and stops or continues it.
 * @param {HTMLElement} banner Shown while the page is stale.
 */
export function follow(button, banner) {
  /** @type {EventSource | undefined} */
  let source;
  /** @type {string | undefined} */
  let undrawn;
  let [timer, heldUntil, heardAt, isStopped] = [0, 0, Date.now(), false];

  /** @param {"Live" | "Stale" | "Stopped"} state */
  const show = (state) => {
    button.textContent = state;
    button.dataset.state = state.toLowerCase();
    banner.hidden = state !== "Stale";
  };
  const disconnect = () => {
    source?.close();
    clearTimeout(timer);
  };
  /** @param {string} cause */
  const lose = (cause) => {
    disconnect();
    const text = `This page is stale, from ${formats.today.format(heardAt)}. ${cause} Reconnecting…`;
    if (banner.textContent !== text) banner.textContent = text;
    show("Stale");
    timer = window.setTimeout(connect, RETRY_MS);
  };
  const expect = () => {
    clearTimeout(timer);
    timer = window.setTimeout(() => lose("The server has gone quiet."), SILENCE_MS);
  };
  const hear = () => {
    heardAt = Date.now();
    show("Live");
    expect();
  };
  const drawUnlessHeld = () => {
    if (undrawn === undefined || isStopped || performance.now() < heldUntil) return;
    draw(undrawn);
    undrawn = undefined;
  };
  // A hidden tab lets go of its stream, since a browser has only six connections to a server.
  function connect() {
    disconnect();
    if (isStopped || document.hidden) return;
    expect();
    source = new EventSource(location.href);
    source.addEventListener("beat", hear);
    source.addEventListener("page", (event) => {
      hear();
      undrawn = JSON.parse(event.data);
      drawUnlessHeld();
    });
    source.addEventListener("problem", (event) => {
      const { message, signedOut } = JSON.parse(event.data);
      if (!signedOut) return lose(message);
      disconnect();
      location.reload();
    });
    source.addEventListener("error", () => lose("The server cannot be reached."));
  }

  document.addEventListener("pointermove", ({ target }) => {
    if (target instanceof Element && target.closest("[data-hold]")) heldUntil = performance.now() + HOLD_MS;
  });
  setInterval(drawUnlessHeld, 250);
  button.addEventListener("click", () => {
    isStopped = !isStopped;
    button.setAttribute("aria-pressed", String(isStopped));
    if (isStopped) show("Stopped");
    connect();
  });
  document.addEventListener("visibilitychange", connect);
  document.addEventListener("changed", connect);
  button.hidden = false;
  connect();
}
