/** A device's page as a remote control: one `Button` for each form. */

import { Button } from "./actonce.js";

const HEADLINES = {
  done: ["good", "Done."],
  nothing_sent: ["idle", "The device did not act."],
  possibly_sent: ["doubt", "Possibly sent."],
  failed: ["bad", "It went wrong, and may have acted."],
};

/** @param {HTMLFormElement} form */
function buttonOf(form) {
  const { device = "", type = "" } = form.dataset;
  const token = async () => {
    const url = `/remote-token?${new URLSearchParams({ device })}`;
    const response = await fetch(url, { method: "POST", signal: AbortSignal.timeout(15_000) });
    if (!response.ok) throw new Error(await response.text());
    return response.text();
  };
  return new Button({ device, type, token });
}

/**
 * A blank field is left out. An error never repeats a value, which may be secret.
 * @param {HTMLFormElement} form
 */
function paramsOf(form) {
  /** @type {[string, unknown][]} */
  const params = [];
  for (const { value, dataset } of /** @type {NodeListOf<HTMLInputElement>} */ (
    form.querySelectorAll("[data-param]")
  )) {
    if (value === "") continue;
    const { name = "The params", param } = dataset;
    let parsed;
    try {
      parsed =
        param === "string" ? value : param === "json" || param === "rest" ? JSON.parse(value) : Number(value);
    } catch {
      throw new Error(`${name}: that is not JSON. Put text in double quotes.`);
    }
    if (Number.isNaN(parsed)) throw new Error(`${name}: that is not a number.`);
    if (param !== "rest") params.push([name, parsed]);
    else if (parsed && typeof parsed === "object" && !Array.isArray(parsed))
      params.unshift(...Object.entries(parsed));
    else throw new Error('The params are not an object. Write them like {"key": "play"}.');
  }
  return Object.fromEntries(params);
}

/**
 * @param {HTMLFormElement} form
 * @param {string} tone
 * @param {string} headline
 * @param {(Node | string)[]} rest
 */
function say(form, tone, headline, ...rest) {
  const answer = /** @type {HTMLElement} */ (form.querySelector(".answer"));
  answer.className = `answer ${tone}`;
  answer.replaceChildren(Object.assign(document.createElement("b"), { textContent: headline }), " ", ...rest);
  const send = /** @type {HTMLElement} */ (form.querySelector("button"));
  send.textContent = tone === "doubt" ? "Check again" : "Send";
  send.ariaLabel = `${send.textContent} ${form.dataset.type}`;
}

/**
 * @param {HTMLFormElement} form
 * @param {import("./actonce.js").Outcome} outcome
 */
function report(form, { status, id, message, receipt, repeat }) {
  const [tone, headline] = HEADLINES[status];
  /** @type {(Node | string)[]} */
  const rest = [message, repeat ? " This is the earlier press: nothing more was sent. " : " "];
  if (receipt) {
    const href = `/command?${new URLSearchParams({ id })}`;
    rest.push(Object.assign(document.createElement("a"), { href, textContent: "Receipt" }));
  }
  if (status === "possibly_sent") {
    const forget = Object.assign(document.createElement("button"), {
      type: "button",
      textContent: "Allow a new press",
    });
    forget.addEventListener("click", () => {
      buttonOf(form).forget();
      say(form, "idle", "The next press is a new command.", "The last one may still have acted.");
    });
    rest.push(forget);
  }
  say(form, tone, headline, ...rest);
}

/**
 * @param {HTMLFormElement} form
 * @param {(form: HTMLFormElement) => Promise<boolean>} isConfirmed
 */
export async function sendFrom(form, isConfirmed) {
  const button = buttonOf(form);
  if (button.pending) return resume(form);
  let params;
  try {
    params = paramsOf(form);
  } catch (error) {
    return say(form, "bad", "Nothing was sent.", /** @type {Error} */ (error).message);
  }
  if (!(await isConfirmed(form))) return;
  say(form, "busy", "Sending…");
  const outcome = await button.press(params);
  for (const secret of form.querySelectorAll("input")) if (secret.type === "password") secret.value = "";
  form.noValidate = button.pending;
  report(form, outcome);
}

/** @param {HTMLFormElement} form */
async function resume(form) {
  say(form, "busy", "Waiting for the last press…");
  const button = buttonOf(form);
  const outcome = await button.resume();
  // Looking a press up takes no params.
  form.noValidate = button.pending;
  if (outcome) report(form, outcome);
}

/** After a reload, shows what became of the presses that were under way. */
export function resumePresses() {
  for (const form of document.forms) {
    if (!form.matches(".control") || !buttonOf(form).pending) continue;
    form.closest("details")?.setAttribute("open", "");
    resume(form);
  }
}
