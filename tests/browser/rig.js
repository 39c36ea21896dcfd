/**
 * Real parts for the browser tests: PostgreSQL, two replicas, a worker that records each action, and
 * Chromium. Run them with `scripts/test chromium`, which gives them a network of their own.
 */

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { networkInterfaces, tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";
import { startProxy } from "./proxy.js";

/** Only there to end a failing test. */
const PATIENCE_MS = 60_000;
const BINARY = process.env.ACTONCE_BINARY ?? assert.fail("Set ACTONCE_BINARY.");

const PROGRAM = `printf '%s\\t%s\\t%s\\n' "$ACTONCE_COMMAND_ID" "$ACTONCE_TYPE" "$(cat)" >>actions
while [ -e hold ]; do sleep 0.02; done
. ./ending`;

/**
 * @template T
 * @param {string} what
 * @param {() => T | Promise<T>} ask
 * @returns {Promise<NonNullable<T>>}
 */
export async function until(what, ask) {
  for (const began = performance.now(); performance.now() - began < PATIENCE_MS; await sleep(25)) {
    const answer = await ask();
    if (answer) return answer;
  }
  assert.fail(`Gave up waiting for ${what}.`);
}

export function launchChromium() {
  const networks = Object.keys(networkInterfaces());
  assert.deepEqual(networks, ["lo"], "Run this through scripts/offline.");
  const onPath = (process.env.PATH ?? "").split(":").map((folder) => join(folder, "chromium"));
  return chromium.launch({
    executablePath: onPath.find(fs.existsSync) ?? assert.fail("Install chromium, as scripts/test does."),
    chromiumSandbox: process.getuid?.() !== 0,
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
      // Not localhost, so that pages are no secure context, as on a home network.
      "--host-resolver-rules=MAP *.test 127.0.0.1",
    ],
  });
}

export async function startRig() {
  const folder = fs.mkdtempSync(join(tmpdir(), "actonce-browser-"));
  // Under root, PostgreSQL runs as another user.
  fs.chmodSync(folder, 0o755);
  const file = (/** @type {string} */ name) => join(folder, name);
  const env = { PATH: process.env.PATH, ACTONCE_POSTGRES_BIN: process.env.ACTONCE_POSTGRES_BIN };
  /** @type {import("node:child_process").ChildProcess[]} */
  const children = [];

  /** @param {string[]} args */
  const launch = (...args) => {
    const child = spawn(BINARY, args, { cwd: folder, env });
    children.push(child);
    let printed = "";
    child.stderr.pipe(process.stderr);
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (text) => (printed += text));
    /** @param {RegExp} pattern */
    const read = (pattern) =>
      until(`${pattern}`, () => {
        assert.equal(child.exitCode, null, printed);
        return pattern.exec(printed)?.[1];
      });
    return { child, read };
  };
  /** @param {string[]} args */
  const cli = (...args) =>
    execFileSync(BINARY, args, { cwd: folder, env, encoding: "utf8", stdio: "pipe" }).trim();

  // The worker and the tests' own calls go to this replica, which needs no token. The browser goes to the other.
  const dev = launch("dev", "--no-demo", "--listen", "127.0.0.1:0", "--data-dir", file("data"));
  const [open, database] = [await dev.read(/Listening on (\S+)\n/), await dev.read(/psql '(.+)'/)];
  const proxy = await startProxy();
  const serve = async () => {
    const pages = ["--allow-origin", proxy.panel, "--trace-url", "http://traces.test/{trace_id}"];
    const server = launch("serve", "--database-url", database, "--listen", "127.0.0.1:0", ...pages);
    proxy.target = await server.read(/Listening on (\S+)\n/);
    return server.child;
  };
  let server = await serve();
  const browser = await launchChromium();

  const rig = {
    proxy,
    open,
    database,
    browser,
    launch,
    /** What pages have thrown, and what their content security policy has blocked. @type {string[]} */
    faults: [],

    /**
     * @param {string} method Such as `CommandService/GetCommand`.
     * @param {object} request
     * @param {string} [token]
     * @returns {Promise<any>}
     */
    async call(method, request, token) {
      const headers = {
        "content-type": "application/json",
        ...(token && { authorization: `Bearer ${token}` }),
      };
      const response = await fetch(`${open}/actonce.v1.${method}`, {
        method: "POST",
        headers,
        body: JSON.stringify(request),
      });
      assert.ok(response.ok, await response.clone().text());
      return response.json();
    },

    /** Sends a command and waits for its outcome. @param {object} command */
    async send(command) {
      return (await rig.call("CommandService/SubmitCommand", { command, wait: "60s" })).command;
    },

    /** @param {string} commandId */
    async get(commandId) {
      return (await rig.call("CommandService/GetCommand", { commandId, wait: "60s" })).command;
    },

    /** @param {string} name @param {string} role @param {string[]} limits */
    token: (name, role, ...limits) =>
      cli("token", "create", name, "--role", role, "--database-url", database, ...limits),

    /** @param {string} id @param {string[]} devices @param {object} status What its probe says. */
    async startWorker(id, devices, status) {
      fs.writeFileSync(
        file(`probe-${children.length}`),
        `#!/bin/sh\ncat <<'END'\n${JSON.stringify(status)}\nEND\n`,
        { mode: 0o755 },
      );
      const options = [
        "--journal",
        `journal-${children.length}`,
        "--probe",
        file(`probe-${children.length}`),
      ];
      launch(
        "worker",
        "exec",
        "--server",
        open,
        "--id",
        id,
        ...options,
        "--device",
        ...devices,
        "--",
        "/bin/sh",
        "-c",
        PROGRAM,
      );
      await until(`${id} to probe`, async () => {
        const found = await rig.call("DeviceService/ListDevices", { filter: { deviceIds: devices } });
        return (
          found.devices?.filter((/** @type {any} */ it) => it.presence !== "PRESENCE_UNKNOWN").length ===
          devices.length
        );
      });
    },

    /** Each time that a device has really acted since the last `reset`. */
    actions() {
      const lines = fs.readFileSync(file("actions"), "utf8").split("\n").slice(0, -1);
      return lines
        .map((line) => line.split("\t"))
        .map(([id, type, params]) => ({ id, type, params: JSON.parse(params) }));
    },
    /** From now on a device stops in mid-action. */
    hold: () => fs.writeFileSync(file("hold"), ""),
    release: () => fs.rmSync(file("hold"), { force: true }),
    /** @param {string} lines The shell lines that an action ends with, such as `exit 1` for unknown. */
    endWith: (lines) => fs.writeFileSync(file("ending"), lines),

    async reset() {
      for (const context of browser.contexts()) await context.close();
      fs.writeFileSync(file("actions"), "");
      rig.endWith("true");
      rig.release();
      proxy.reset();
      assert.deepEqual(rig.faults.splice(0), []);
    },

    async killServer() {
      server.kill("SIGKILL");
      await once(server, "exit");
    },
    async restartServer() {
      server = await serve();
    },

    /** @param {import("playwright-core").BrowserContextOptions} [options] */
    async newPage(options) {
      const page = await (await browser.newContext(options)).newPage();
      page.setDefaultTimeout(PATIENCE_MS);
      page.on("pageerror", (error) => rig.faults.push(error.message));
      page.on(
        "console",
        (line) => /Content.Security.Policy/.test(line.text()) && rig.faults.push(line.text()),
      );
      return page;
    },

    /** Opens a page of the console by way of its login. @param {string} token @param {string} path */
    async signIn(token, path, options = {}) {
      const page = await rig.newPage(options);
      await page.goto(proxy.console + path);
      await page.getByLabel("Token").fill(token);
      await page.keyboard.press("Enter");
      await page.locator("#live[data-state=live]").waitFor();
      return page;
    },

    async stop() {
      await browser.close();
      proxy.stop();
      for (const child of children.filter((it) => it.exitCode === null && it.signalCode === null).reverse()) {
        child.kill(child === dev.child ? "SIGTERM" : "SIGKILL");
        await once(child, "exit");
      }
      fs.rmSync(folder, { recursive: true });
    },
  };
  await rig.reset();
  return rig;
}
