/**
 * A button that sends a command to a device at most once per press, whatever is tapped twice, reloaded
 * or lost on the way. It has no dependencies, and needs no secure context.
 */

/**
 * @typedef {object} Options
 * @property {string} device
 * @property {string} type A command type from the catalog.
 * @property {string} [server] Its URL. By default, the page's own origin.
 * @property {string | (() => string | Promise<string>)} [token] A function is asked once for each press.
 * @property {string} [name] Tells apart two buttons of one device and type.
 * @property {number} [waitMs] How long one try waits for the outcome. 30 seconds by default.
 * @property {number} [guardMs] A tap this soon after an outcome is the same press. One second by default.
 */

/**
 * @typedef {object} Receipt The command as the JSON API gives it. These are the most useful fields.
 * @property {string} commandId
 * @property {string} state Such as `STATE_SUCCEEDED`.
 * @property {string} effect Such as `EFFECT_CONFIRMED`.
 * @property {string} [reason]
 * @property {string} [message]
 * @property {boolean} [done]
 * @property {unknown} [result]
 */

/**
 * @typedef {object} Outcome
 * @property {"done" | "nothing_sent" | "possibly_sent" | "failed"} status `nothing_sent` means that the
 *   device did not act and never will, and `failed` that it went wrong after the device may have begun.
 * @property {string} id The press's command ID.
 * @property {string} message For a person.
 * @property {boolean} repeat This call sent nothing, and tells of an earlier press.
 * @property {Receipt} [receipt]
 */

/** @typedef {{ id: string, endedAt?: number }} Press */

/** The server holds one call for at most this long, which common proxies allow. */
const HOLD_MS = 20_000;
/** An answer that is this much overdue counts as lost. */
const GRACE_MS = 10_000;

/** @type {Map<string, Promise<Outcome>>} The tries under way, by storage key. */
const underWay = new Map();

export class Button {
  #options;
  #key;

  /** @param {Options} options */
  constructor(options) {
    this.#options = options;
    this.#key = `actonce:${JSON.stringify([options.server, options.device, options.type, options.name])}`;
  }

  /** Whether the last press has no known outcome. If so, `press` looks it up and sends nothing. */
  get pending() {
    const last = this.#last();
    return last !== undefined && last.endedAt === undefined;
  }

  /**
   * Sends the command, unless an earlier press is under way, in doubt or only just over. It never rejects.
   * @param {Record<string, unknown>} [params]
   * @returns {Promise<Outcome>}
   */
  press(params = {}) {
    const last = this.#last();
    const sinceEnd = Math.abs(Date.now() - (last?.endedAt ?? Date.now()));
    const isSamePress = this.pending || underWay.has(this.#key) || sinceEnd < (this.#options.guardMs ?? 1000);
    return last && isSamePress ? this.#check(last) : this.#track(this.#send(params));
  }

  /**
   * Finds out what became of a press that is pending, as after a reload. It never sends a command.
   * @returns {Promise<Outcome | undefined>}
   */
  async resume() {
    const last = this.#last();
    return last && this.pending ? this.#check(last) : undefined;
  }

  /** Gives up on a press that is in doubt, so that the next is a new command. Let only a person choose this. */
  forget() {
    if (!underWay.has(this.#key)) sessionStorage.removeItem(this.#key);
  }

  /** @param {Press} press */
  async #check(press) {
    return { ...(await (underWay.get(this.#key) ?? this.#track(this.#lookUp(press)))), repeat: true };
  }

  /** @param {Promise<Outcome>} attempt */
  #track(attempt) {
    const tracked = attempt.then((outcome) => {
      underWay.delete(this.#key);
      if (outcome.status === "possibly_sent") this.#save({ id: outcome.id });
      // A press that never left has nothing to look up, and one that had ended keeps its time.
      else if (!outcome.receipt) this.#save(undefined);
      else if (this.pending) this.#save({ id: outcome.id, endedAt: Date.now() });
      return outcome;
    });
    underWay.set(this.#key, tracked);
    return tracked;
  }

  /**
   * @param {Record<string, unknown>} params
   * @returns {Promise<Outcome>}
   */
  async #send(params) {
    const id = newId();
    if (!this.#save({ id })) {
      return outcome("nothing_sent", id, "This page may not use session storage, so a press could repeat.");
    }
    let call;
    let command;
    try {
      const { device, type } = this.#options;
      command = { commandId: id, deviceId: device, type, params: JSON.parse(JSON.stringify(params)) };
      call = await this.#connect();
    } catch (error) {
      return outcome("nothing_sent", id, describe(error));
    }
    const until = this.#deadline();
    try {
      return await follow(call, id, await call("SubmitCommand", { command }, until), until);
    } catch (error) {
      if (!(error instanceof Refusal && error.storedNothing)) return inDoubt(id, error);
      if (!error.isPassing) return outcome("nothing_sent", id, error.message);
      // The browser may have repeated the request by itself, and the refusal speaks only of the last copy.
      const settled = await this.#lookUp({ id }, call);
      return settled.receipt?.reason === "NEVER_SEEN" ? { ...settled, message: error.message } : settled;
    }
  }

  /**
   * @param {Press} press
   * @param {Call} [connected]
   * @returns {Promise<Outcome>}
   */
  async #lookUp({ id }, connected) {
    try {
      const call = connected ?? (await this.#connect());
      const until = this.#deadline();
      const receipt = await call("GetCommand", { commandId: id }, until).catch((error) => {
        if (!(error instanceof Refusal && error.reason === "UNKNOWN_COMMAND")) throw error;
        // The lost request may still be on its way. Claiming its ID sees that it never runs.
        return call("CancelCommand", { commandId: id, note: "The press was lost on its way to the server." });
      });
      return await follow(call, id, receipt, until);
    } catch (error) {
      return inDoubt(id, error);
    }
  }

  #deadline() {
    return performance.now() + (this.#options.waitMs ?? 30_000);
  }

  /** @returns {Promise<Call>} */
  async #connect() {
    const { server = "", token } = this.#options;
    const text = typeof token === "function" ? await token() : token;
    const headers = new Headers({ "content-type": "application/json" });
    if (text) headers.set("authorization", `Bearer ${text}`);
    return async (method, request, until) => {
      const hold = Math.max(0, Math.min(HOLD_MS, (until ?? 0) - performance.now()));
      const body = JSON.stringify(hold ? { ...request, wait: `${(hold / 1000).toFixed(3)}s` } : request);
      const url = `${server.replace(/\/+$/, "")}/actonce.v1.CommandService/${method}`;
      const signal = AbortSignal.timeout(Math.ceil(hold) + GRACE_MS);
      const response = await fetch(url, { method: "POST", headers, body, signal });
      const answer = await response.json();
      if (!response.ok || !answer.command) throw new Refusal(answer);
      return answer.command;
    };
  }

  /** @returns {Press | undefined} */
  #last() {
    try {
      return JSON.parse(sessionStorage.getItem(this.#key) ?? "null") ?? undefined;
    } catch {
      return undefined;
    }
  }

  /**
   * Only the ID is kept, since params may be secret.
   * @param {Press | undefined} press
   */
  #save(press) {
    try {
      if (press) sessionStorage.setItem(this.#key, JSON.stringify(press));
      else sessionStorage.removeItem(this.#key);
      return true;
    } catch {
      return false;
    }
  }
}

/** @typedef {(method: string, request: object, until?: number) => Promise<Receipt>} Call */

class Refusal extends Error {
  /** @param {{ code?: string, message?: string, details?: { debug?: any }[] }} answer */
  constructor(answer) {
    super(answer.message ?? "The answer was not from actonce.");
    const info = answer.details?.find((detail) => detail.debug?.reason)?.debug;
    this.reason = info?.reason;
    this.storedNothing = info?.metadata?.stored === "no";
    this.isPassing = ["unavailable", "resource_exhausted", "internal"].includes(answer.code ?? "");
  }
}

/**
 * Waits on for a live command. A server that does not hold the call, as when it shuts down, ends the wait.
 * @param {Call} call
 * @param {string} id
 * @param {Receipt} receipt
 * @param {number} until
 * @returns {Promise<Outcome>}
 */
async function follow(call, id, receipt, until) {
  let latest = receipt;
  for (let holds = Math.ceil((until - performance.now()) / HOLD_MS); holds > 0 && !latest.done; holds--) {
    try {
      latest = await call("GetCommand", { commandId: id }, until);
    } catch {
      break;
    }
  }
  return { ...outcome(statusOf(latest), id, latest.message ?? ""), receipt: latest };
}

/**
 * @param {Receipt} receipt
 * @returns {Outcome["status"]}
 */
function statusOf({ done, state, effect }) {
  if (!done || state === "STATE_UNKNOWN") return "possibly_sent";
  if (state === "STATE_SUCCEEDED" || state === "STATE_ALREADY_SATISFIED") return "done";
  return effect === "EFFECT_NONE" ? "nothing_sent" : "failed";
}

/**
 * @param {Outcome["status"]} status
 * @param {string} id
 * @param {string} message
 * @returns {Outcome}
 */
function outcome(status, id, message) {
  return { status, id, message, repeat: false };
}

/**
 * @param {string} id
 * @param {unknown} error
 */
function inDoubt(id, error) {
  const cause =
    error instanceof Refusal
      ? `The server could not tell (${error.reason ?? error.message}).`
      : "No answer came.";
  return outcome("possibly_sent", id, `${cause} The next try looks it up and sends nothing.`);
}

/** @param {unknown} error */
function describe(error) {
  return error instanceof Error ? error.message : String(error);
}

/** A UUIDv7. `crypto.randomUUID` is missing on plain HTTP. */
function newId() {
  const hex = Array.from(crypto.getRandomValues(new Uint8Array(18)), (byte) => (byte % 16).toString(16)).join(
    "",
  );
  const time = Date.now().toString(16).padStart(12, "0");
  return `${time.slice(0, 8)}-${time.slice(8)}-7${hex.slice(0, 3)}-8${hex.slice(3, 6)}-${hex.slice(6)}`;
}
