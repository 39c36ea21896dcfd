/** The console as an operator uses it. Its server is not the replica that the worker is attached to. */

import assert from "node:assert/strict";
import { after, afterEach, test } from "node:test";
import { startRig, until } from "./rig.js";

const rig = await startRig();
after(rig.stop);
afterEach(rig.reset);

const toml = `
[types."door.unlock"]
side_effect = "action"
sensitive_params = ["pin"]
[types."door.unlock".params_schema.properties]
pin.type = "string"
seconds.type = "integer"
quietly.type = "boolean"
action.enum = ["hold", 7]
[types."card.charge"]
side_effect = "irreversible"
on_unknown = "continue"
compensation = "card.refund"
[types."card.refund"]
side_effect = "irreversible"
[[overrides]]
match.labels.link = "slow"
set = { dispatch_timeout = "5m", ack_timeout = "5m", execution_timeout = "5m" }
[devices]
door.labels.link = "slow"
till.labels = { link = "slow", kind = "till" }
[routines.sale]
steps = [{ device = "till", type = "card.charge" }, { device = "door", type = "door.unlock" }]
[schedules.opening]
cron = "0 0 1 1 *"
timezone = "UTC"
overlap = "allow"
command = { device = "door", type = "door.unlock" }`;
await rig.call("FleetService/ApplyCatalog", { toml });
await rig.startWorker("w1", ["door", "till"], { presence: "online", state: { locked: true } });
const operator = rig.token("maria", "operator");

/** @typedef {import("playwright-core").Page} Page */

/** @param {Page} page @param {string} name */
const button = (page, name) => page.getByRole("button", { name, exact: true });
/** @param {string} commandId */
const unlock = (commandId) => rig.send({ commandId, deviceId: "door", type: "door.unlock" });

test("the remote control sends a form's params once for a double click, and shows no secret", async () => {
  const page = await rig.signIn(operator, "/device?id=door");
  await page.getByLabel("pin").fill("0x4711");
  await page.getByLabel("seconds").fill("5");
  await page.getByLabel("quietly").selectOption("false");
  await page.getByLabel("action").selectOption("7");
  rig.hold();
  await button(page, "Send door.unlock").dblclick();
  await page.locator("#recent").getByText("executing").waitFor();
  rig.release();
  await page.getByText("Done.").waitFor();
  assert.deepEqual(
    rig.actions().map((it) => it.params),
    [{ pin: "0x4711", seconds: 5, quietly: false, action: 7 }],
  );
  assert.equal(await page.evaluate(() => document.cookie), "");

  await page.getByRole("link", { name: "Receipt" }).click();
  await page.getByText("by maria").waitFor();
  assert.match(await page.locator("#params").innerText(), /"pin": "\[sensitive\]"/);
  assert.doesNotMatch(await page.content(), /0x4711/);
  assert.equal(await page.locator("a[href^='http://traces.test/']").count(), 1);
});

test("an irreversible command asks first, and a reload in mid-press finds it again", async () => {
  const page = await rig.signIn(operator, "/device?id=till");
  await button(page, "Send card.charge").click();
  await button(page, "Not now").click();
  rig.hold();
  await button(page, "Send card.charge").click();
  assert.deepEqual(rig.proxy.calls, []);
  await button(page, "Go ahead").click();
  await until("the action", () => rig.actions().length);
  await page.reload();
  await page.getByText("Waiting for the last press").waitFor();
  rig.release();
  await page.getByText("Done.").waitFor();
  assert.equal(rig.actions().length, 1);
});

test("after a dropped answer the remote control offers only to check", async () => {
  const page = await rig.signIn(operator, "/device?id=door");
  rig.proxy.onNext("SubmitCommand", async ({ forward, reply }) => (await forward()) && reply.destroy());
  await button(page, "Send door.unlock").click();
  await button(page, "Check again door.unlock").click();
  await page.getByText("Done.").waitFor();
  assert.equal(rig.actions().length, 1);
});

test("a ruling on many takes the selected ones, and survives updates while it is written", async () => {
  rig.endWith("exit 1");
  for (const id of ["u1", "u2", "u3"]) await unlock(id);
  const page = await rig.signIn(operator, "/review");
  for (const id of ["u1", "u3"]) await page.getByLabel(`Select ${id}`).check();
  await page.getByLabel("How do you know?").fill("On camera");
  await page.keyboard.press("Enter");
  await unlock("u4");
  await page.getByLabel("Select u4").waitFor();
  await page.keyboard.type(" 2");
  assert.equal(await page.locator("#selected").innerText(), "2 selected");
  await button(page, "It did not act").click();
  await page.getByLabel("Select u1").waitFor({ state: "detached" });

  const states = await Promise.all(["u1", "u2", "u3", "u4"].map(async (id) => (await rig.get(id)).state));
  assert.deepEqual(states, ["STATE_FAILED", "STATE_UNKNOWN", "STATE_FAILED", "STATE_UNKNOWN"]);
  const { actor, message } = (await rig.get("u3")).transitions.at(-1);
  assert.deepEqual([actor, message, rig.actions().length], ["maria", "On camera 2", 4]);
});

test("a compensation whose answer was lost is repeated, and acts once", async () => {
  rig.endWith("exit 1");
  await rig.send({ commandId: "charge", deviceId: "till", type: "card.charge" });
  rig.endWith("true");
  const page = await rig.signIn(operator, "/command?id=charge");
  await button(page, "Live").click();
  await page.getByLabel("Also send").check();
  await page.getByLabel("Its params").fill('{"cents": 250}');
  await page.getByLabel("How do you know?").fill("Charged twice");
  rig.proxy.onNext("rule", async ({ forward, reply }) => (await forward()) && reply.destroy());
  for (const answer of ["No answer came", "The compensation is"]) {
    await button(page, "It acted").click();
    await button(page, "Go ahead").click();
    await page.getByText(answer).waitFor();
  }
  await rig.get((await rig.get("charge")).relatedCommandId);
  assert.deepEqual(
    rig.actions().map((it) => [it.type, it.params]),
    [
      ["card.charge", {}],
      ["card.refund", { cents: 250 }],
    ],
  );
});

test("a stopped run is resumed from its page after a ruling, and no step repeats", async () => {
  rig.endWith("exit 1");
  await rig.call("AutomationService/StartRun", { runId: "sale-1", routine: "sale", wait: "60s" });
  rig.endWith("true");
  const page = await rig.signIn(operator, "/run?id=sale-1");
  await rig.call("CommandService/ResolveCommand", {
    commandId: rig.actions()[0].id,
    ruling: "RULING_ACTED",
    note: "paid",
  });
  await button(page, "Resume").click();
  await button(page, "Go ahead").click();
  await page.getByText("2 of 2 steps confirmed").waitFor();
  assert.deepEqual(
    rig.actions().map((it) => it.type),
    ["card.charge", "door.unlock"],
  );
});

test("a schedule fires once for a repeated click, and a rollout is tried again where it had no effect", async () => {
  const page = await rig.signIn(operator, "/schedule?name=opening");
  for (const answer of ["opening: fired", "the earlier click"]) {
    await button(page, "Fire now").click();
    await button(page, "Go ahead").click();
    await page.getByText(answer).waitFor();
  }
  await rig.get(await page.locator("main a[href*='command?']").innerText());
  assert.equal(rig.actions().length, 1);

  rig.endWith("exit 64");
  const plan = { type: "card.refund", labels: { kind: "till" } };
  await rig.call("AutomationService/StartRollout", { rolloutId: "refunds", plan });
  await page.goto(`${rig.proxy.console}/rollout?id=refunds`);
  await button(page, "Try again").click();
  rig.endWith("true");
  await button(page, "Go ahead").click();
  await page.getByText("1 of 1 succeeded").waitFor();
  assert.equal(rig.actions().length, 3);
});

test("a page says that it is stale, and after a restart has each command once", async () => {
  /** @param {string} commandId */
  const send = (commandId) =>
    rig.send({ commandId, deviceId: "door", type: "door.unlock", correlationId: "night" });
  const page = await rig.signIn(operator, "/commands?correlation=night");
  const listed = () => page.locator("#list a[href^='/command?']").allInnerTexts();
  await send("n1");
  await until("the first", async () => (await listed()).length);
  await rig.killServer();
  await page.getByText("This page is stale").waitFor();
  for (const id of ["n2", "n3"]) await send(id);
  await rig.restartServer();
  await send("n4");
  await until("the last", async () => (await listed()).includes("n4"));
  assert.deepEqual(await listed(), ["n4", "n3", "n2", "n1"]);
  assert.equal(await page.locator("#stale").isVisible(), false);
});

test("going to the page that is open adds no history entry, by link, filter or keyboard", async () => {
  await unlock("found");
  const page = await rig.signIn(operator, "/commands");
  const entries = () => page.evaluate(() => history.length);
  /** @param {() => Promise<unknown>} go */
  const added = async (go) => {
    const before = await entries();
    await Promise.all([page.waitForEvent("load"), go()]);
    return (await entries()) - before;
  };
  const search = async () => {
    await page.keyboard.type("/found");
    await page.keyboard.press("Enter");
  };
  assert.equal(await added(() => page.locator("#nav").getByText("Commands").click()), 0);
  assert.equal(await added(() => button(page, "Filter").click()), 0);
  assert.deepEqual([await added(search), await added(search)], [1, 0]);
  assert.equal(await page.locator("h1").innerText(), "found");
});

test("a revoked token's open page goes back to the login", async () => {
  const page = await rig.signIn(rig.token("leaver", "viewer"), "/device?id=door");
  assert.equal(await page.locator("main button").count(), 0);
  await rig.call("TokenService/RevokeToken", { name: "leaver" });
  await button(page, "Sign in").waitFor();
});

test("a form on another site changes nothing", async () => {
  const page = await rig.signIn(operator, "/pauses");
  await page.goto(rig.proxy.panel);
  await page.setContent(
    `<form method=post action=${rig.proxy.console}/pause><button name=scope value=fleet>Go</button></form>`,
  );
  await button(page, "Go").click();
  await page.getByText("came from another site").waitFor();
  assert.deepEqual(await rig.call("FleetService/ListPauses", {}), {});
});

test("markup in every field stays text on every page, which fits a phone", async () => {
  const text = `"'><img src=x id=made onerror=f()>{{7*7}}&amp;#?../`;
  const quoted = JSON.stringify(text);
  const catalog = `[types.${quoted}]
side_effect = "action"
description = ${quoted}
lane = ${quoted}
params_schema.properties.${quoted} = { title = ${quoted}, description = ${quoted}, enum = [${quoted}] }
[devices.${quoted}]
labels.kind = ${quoted}
[routines.${quoted}]
description = ${quoted}
steps = [{ device = ${quoted}, type = ${quoted} }]
[schedules.${quoted}]
cron = "0 0 1 1 *"
timezone = "UTC"
routine = ${quoted}`;
  await rig.call("FleetService/ApplyCatalog", { toml: catalog });
  await rig.startWorker(text, [text], { presence: "online", state: { [text]: text } });
  rig.endWith(`cat <<'END' >&2\n${text}\nEND\nexit 1`);
  const names = { commandId: text, deviceId: text, type: text, correlationId: text, intentKey: text };
  await rig.send({ ...names, params: { [text]: text }, labels: { [text]: text } });
  await rig.call("AutomationService/StartRun", { runId: text, routine: text, wait: "60s" });
  await rig.call("AutomationService/StartRollout", {
    rolloutId: text,
    plan: { type: text, labels: { kind: text } },
  });
  await rig.call("FleetService/Pause", { scope: { deviceId: text }, note: text });

  const page = await rig.signIn(operator, "/", { viewport: { width: 360, height: 740 } });
  const id = encodeURIComponent(text);
  const lists = [
    "/",
    "/commands",
    "/review",
    "/devices",
    "/workers",
    "/pauses",
    "/catalog",
    "/runs",
    "/schedules",
    "/rollouts",
  ];
  const details = [
    "/command?id=",
    "/device?id=",
    "/type?name=",
    "/run?id=",
    "/schedule?name=",
    "/rollout?id=",
  ];
  for (const path of [
    ...lists,
    ...[...details, "/commands?device=", "/search?q=x"].map((start) => start + id),
  ]) {
    const response = await page.goto(rig.proxy.console + path);
    assert.equal(response?.status(), path.startsWith("/search") ? 404 : 200, path);
    const seen = await page.evaluate(() => ({
      text: [...document.querySelectorAll("main > :not(#paused)")].map((it) => it.textContent).join(),
      made: document.querySelectorAll("#made, [onerror]").length,
      overflow: document.documentElement.scrollWidth - innerWidth,
    }));
    assert.deepEqual({ ...seen, text: seen.text.includes(text) }, { text: true, made: 0, overflow: 0 }, path);
  }
  await page.goto(`${rig.proxy.console}/pauses`);
  await button(page, "Resume").click();
  await page.getByText(`no longer paused for device ${text}`).waitFor();
  await page.getByText("Nothing is paused.").waitFor();
});
