/** What every page does: searches, filters, actions and selection. */

import { follow, localise } from "./live.js";
import { resumePresses, sendFrom } from "./remote.js";

const NOTICE_MS = 8000;
let noticeTimer = 0;

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * A problem stays until it is clicked away.
 * @param {string} text
 * @param {boolean} isGood
 */
function notify(text, isGood) {
  const notice = element("notice");
  notice.className = `notice ${isGood ? "good" : "bad"}`;
  notice.textContent = text;
  clearTimeout(noticeTimer);
  if (isGood) noticeTimer = window.setTimeout(() => notice.replaceChildren(), NOTICE_MS);
}

/**
 * Asks first if the form, or a ticked box in it, is irreversible.
 * @param {HTMLFormElement} form
 * @returns {Promise<boolean>}
 */
async function isConfirmed(form) {
  const question = (form.querySelector("[data-confirm]:checked") ?? form).getAttribute("data-confirm");
  if (question === null) return true;
  const dialog = /** @type {HTMLDialogElement} */ (element("confirm"));
  if (dialog.open) return false;
  element("question").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((closed) => dialog.addEventListener("close", closed, { once: true }));
  return dialog.returnValue === "yes";
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 */
function fieldsOf(form, submitter) {
  const fields = [...new FormData(form, submitter)].map(([name, value]) => [name, String(value)]);
  return new URLSearchParams(fields.filter(([, value]) => value !== ""));
}

/**
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} submitter
 */
async function act(form, submitter) {
  const body = fieldsOf(form, submitter);
  if (!(await isConfirmed(form))) return;
  try {
    const response = await fetch(form.action, { method: "POST", body, signal: AbortSignal.timeout(30_000) });
    notify(await response.text(), response.ok);
    if (response.ok) form.reset();
  } catch {
    notify("No answer came, so this may or may not have been done. It is safe to repeat.", false);
  }
  document.dispatchEvent(new Event("changed"));
}

/**
 * Goes where a filter or a search leads. The page that is open gets no second history entry.
 * @param {HTMLFormElement} form
 */
async function go(form) {
  let url = new URL(form.action);
  url.search = fieldsOf(form, null).toString();
  if (form.role === "search") {
    const found = await fetch(url, { method: "HEAD" }).catch(() => undefined);
    url = new URL(found?.url ?? url);
  }
  if (isOpen(url)) location.replace(url);
  else location.assign(url);
}

/** @param {URL} url */
function isOpen(url) {
  const plain = (/** @type {URL} */ it) => `${it.origin}${it.pathname}?${[...it.searchParams].sort()}`;
  return plain(url) === plain(new URL(location.href));
}

function countSelected() {
  const counter = document.getElementById("selected");
  if (!counter) return;
  counter.textContent = `${document.querySelectorAll("[name=command]:checked").length} selected`;
  for (const all of document.querySelectorAll("input[data-all]")) {
    const hasUnticked = all.closest("table")?.querySelector("[name=command]:not(:checked)");
    /** @type {HTMLInputElement} */ (all).checked = !hasUnticked;
  }
}

document.addEventListener("submit", (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form.matches(".control")) sendFrom(form, isConfirmed);
  else if (form.hasAttribute("data-action")) act(form, event.submitter);
  else if (form.method === "get") go(form);
  else return;
  event.preventDefault();
});

document.addEventListener("change", ({ target }) => {
  if (target instanceof HTMLInputElement && target.hasAttribute("data-all")) {
    for (const box of target.closest("table")?.querySelectorAll("input") ?? []) box.checked = target.checked;
  }
  countSelected();
});

document.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  // By a double click's second half, Pause may have become Resume.
  if (event.detail > 1 && target.closest("[data-action] button")) event.preventDefault();
  const link = target.closest("a");
  const isPlain = !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);
  if (link && isPlain && !link.hash && isOpen(new URL(link.href))) {
    event.preventDefault();
    location.replace(link.href);
  }
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") element("notice").replaceChildren();
  if (event.key !== "/" || document.activeElement?.matches("input:not([type=checkbox]), select")) return;
  event.preventDefault();
  element("search").focus();
});

document.addEventListener("drawn", countSelected);
element("notice").addEventListener("click", () => element("notice").replaceChildren());
element("nav").scrollLeft =
  (document.querySelector("#nav [aria-current]")?.getBoundingClientRect().left ?? 0) - 100;
localise(document);
resumePresses();
if (document.getElementById("live")) follow(element("live"), element("stale"));
