/** The browser module on someone's own page, over plain HTTP, with a narrow token that was minted for it. */

import assert from "node:assert/strict";
import { after, afterEach, test } from "node:test";
import { startRig, until } from "./rig.js";

const rig = await startRig();
after(rig.stop);
afterEach(rig.reset);

const toml = `devices.gate = {}
types."door.unlock" = { side_effect = "action", retry = "never", ack_timeout = "5m", execution_timeout = "5m" }`;
await rig.call("FleetService/ApplyCatalog", { toml });
await rig.startWorker("w1", ["door"], { presence: "online" });
const wanted = { role: "ROLE_CALLER", limits: { deviceIds: ["door"], types: ["door.unlock"] } };
const { secret: token } = await rig.call("TokenService/MintToken", wanted, rig.token("backend", "caller"));
assert.ok(token);

/** @typedef {import("../../src/console/assets/actonce.js").Button} Button */

/** @param {Partial<import("../../src/console/assets/actonce.js").Options>} [options] */
async function openPanel(options) {
  const page = await rig.newPage();
  const load = async () => {
    await page.goto(rig.proxy.panel);
    const all = {
      server: rig.proxy.console,
      token,
      device: "door",
      type: "door.unlock",
      guardMs: 0,
      ...options,
    };
    /** @type {(given: typeof all) => Promise<Button>} */
    const make = async (given) => new (await import(`${given.server}/actonce.js`)).Button(given);
    return page.evaluateHandle(make, all);
  };
  let button = await load();
  return {
    page,
    press: (params = {}) => button.evaluate((it, params) => it.press(params), params),
    resume: () => button.evaluate((it) => it.resume()),
    forget: () => button.evaluate((it) => it.forget()),
    reload: async () => {
      button = await load();
    },
  };
}

const acted = () => rig.actions().map((action) => action.id);

test("two presses are two commands, without a secure context", async () => {
  const panel = await openPanel();
  assert.equal(await panel.page.evaluate(() => isSecureContext), false);
  const [first, second] = [await panel.press({ seconds: 5 }), await panel.press()];
  assert.deepEqual(
    [first.status, first.repeat, second.status, second.repeat],
    ["done", false, "done", false],
  );
  assert.deepEqual(acted(), [first.id, second.id]);
  assert.deepEqual(rig.actions()[0].params, { seconds: 5 });
});

test("a second tap in mid-press is the same press", async () => {
  const panel = await openPanel();
  rig.hold();
  const taps = [panel.press(), panel.press()];
  await until("the action", () => acted().length);
  rig.release();
  const [first, second] = await Promise.all(taps);
  assert.deepEqual([first.status, second.status, second.repeat], ["done", "done", true]);
  assert.deepEqual(acted(), [second.id]);
});

test("a second tap just after a quick outcome is the same press, across a reload too", async () => {
  const panel = await openPanel({ guardMs: 600_000 });
  const first = await panel.press();
  await panel.reload();
  const second = await panel.press();
  assert.deepEqual([second.status, second.repeat, second.id], ["done", true, first.id]);
  assert.deepEqual(acted(), [first.id]);
});

test("a reload in mid-press keeps the ID and no params, and sends nothing more", async () => {
  const panel = await openPanel();
  rig.hold();
  panel.press({ pin: "private" }).catch(() => "the page is gone");
  await until("the action", () => acted().length);
  await panel.reload();
  assert.doesNotMatch(await panel.page.evaluate(() => JSON.stringify(sessionStorage)), /private/);
  rig.release();
  const outcome = await panel.press();
  assert.deepEqual([outcome.status, outcome.repeat], ["done", true]);
  assert.deepEqual(acted(), [outcome.id]);
  assert.equal(await panel.resume(), undefined);
});

test("after a dropped answer, the next try looks the ID up", async () => {
  const panel = await openPanel();
  rig.proxy.onNext("SubmitCommand", async ({ forward, reply }) => (await forward()) && reply.destroy());
  assert.equal((await panel.press()).status, "possibly_sent");
  const outcome = await panel.press();
  assert.equal(outcome.status, "done");
  assert.deepEqual(rig.proxy.calls, ["SubmitCommand", "GetCommand"]);
  assert.deepEqual(acted(), [outcome.id]);
});

test("a request that arrives after 'nothing was sent' does not run", async () => {
  const panel = await openPanel();
  /** @type {Promise<import("./proxy.js").Exchange>} */
  const delayed = new Promise((keep) =>
    rig.proxy.onNext("SubmitCommand", (it) => it.reply.destroy() && keep(it)),
  );
  assert.equal((await panel.press()).status, "possibly_sent");
  assert.equal((await panel.press()).status, "nothing_sent");
  assert.match((await (await (await delayed).forward()).toArray()).join(""), /NEVER_SEEN/);
  const next = await panel.press();
  assert.deepEqual(acted(), [next.id]);
});

test("a refusal of a repeated request does not hide the copy that got through", async () => {
  const panel = await openPanel();
  rig.proxy.onNext("SubmitCommand", async ({ forward, reply }) => {
    await forward();
    const details = [{ debug: { reason: "OVERLOADED", metadata: { stored: "no" } } }];
    reply.writeHead(429, { "access-control-allow-origin": "*" });
    reply.end(JSON.stringify({ code: "resource_exhausted", message: "Busy.", details }));
  });
  const outcome = await panel.press();
  assert.equal(outcome.status, "done");
  assert.deepEqual(acted(), [outcome.id]);
});

test("a press outlives a killed server, and is never submitted again", async () => {
  const panel = await openPanel();
  rig.hold();
  const pressing = panel.press();
  await until("the action", () => acted().length);
  await rig.killServer();
  assert.deepEqual(
    [(await pressing).status, (await panel.press()).status],
    ["possibly_sent", "possibly_sent"],
  );
  await rig.restartServer();
  rig.release();
  const outcome = await panel.press();
  assert.equal(outcome.status, "done");
  assert.equal(rig.proxy.calls.lastIndexOf("SubmitCommand"), 0);
  assert.deepEqual(acted(), [outcome.id]);
});

test("an unknown outcome holds the button until it is ruled on or forgotten", async () => {
  const panel = await openPanel();
  rig.endWith("exit 1");
  const [first, again] = [await panel.press(), await panel.press()];
  assert.deepEqual([first.status, again.status, again.id], ["possibly_sent", "possibly_sent", first.id]);
  await panel.forget();
  const second = await panel.press();
  await rig.call("CommandService/ResolveCommand", {
    commandId: second.id,
    ruling: "RULING_ACTED",
    note: "seen",
  });
  assert.equal((await panel.resume())?.status, "done");
  assert.deepEqual(acted(), [first.id, second.id]);
});

test("a command that is still running when the wait ends is possibly sent", async () => {
  const panel = await openPanel({ waitMs: 50 });
  rig.hold();
  const outcome = await panel.press();
  assert.deepEqual([outcome.status, outcome.receipt?.done], ["possibly_sent", undefined]);
  rig.release();
  await rig.get(outcome.id);
});

test("a device's refusal, its failure and a token's limit each say what is known", async () => {
  const panel = await openPanel();
  rig.endWith("exit 64");
  assert.equal((await panel.press()).status, "nothing_sent");
  rig.endWith("exit 65");
  assert.equal((await panel.press()).status, "failed");
  const outside = await (await openPanel({ device: "gate" })).press();
  assert.deepEqual([outside.status, outside.receipt], ["nothing_sent", undefined]);
  assert.equal(acted().length, 2);
});

test("without session storage nothing is sent", async () => {
  const panel = await openPanel();
  await panel.page.evaluate(() => {
    Storage.prototype.setItem = () => {
      throw new Error("The quota is used up.");
    };
  });
  assert.match((await panel.press()).message, /session storage/);
  assert.deepEqual(rig.proxy.calls, []);
});
