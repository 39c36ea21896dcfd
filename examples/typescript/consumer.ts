// Handles every outcome at least once, across crashes: npx tsx consumer.ts CURSOR_FILE

import { existsSync } from "node:fs";
import { readFile, rename, writeFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { Code, ConnectError } from "@connectrpc/connect";
import type { Effect, State } from "./gen/actonce/v1/command_pb.js";
import { commands, isTransient } from "./server.js";

/** Your work goes here. The ID and step identify an event, so a repeat can be told from news. */
function handle(commandId: string, step: number, state: State, effect: Effect): Promise<void> {
  const line = `${JSON.stringify({ command_id: commandId, step, state, effect })}\n`;
  return new Promise((done, fail) => process.stdout.write(line, (error) => (error ? fail(error) : done())));
}

/** To handle each event exactly once, save the cursor in the transaction that has its effects. */
async function save(path: string, cursor: string): Promise<void> {
  await writeFile(`${path}.new`, cursor, { flush: true });
  await rename(`${path}.new`, path);
}

async function follow(path: string): Promise<void> {
  const start = existsSync(path)
    ? ({ case: "cursor", value: await readFile(path, "utf8") } as const)
    : ({ case: "fromBeginning", value: true } as const);
  for await (const { events, cursor } of commands.streamOutcomes({ start })) {
    for (const { commandId, transition } of events) {
      if (transition) await handle(commandId, transition.step, transition.toState, transition.effect);
    }
    await save(path, cursor);
  }
}

/** Handles each command's latest outcome, when the events since the cursor are no longer to be had. */
async function catchUp(path: string): Promise<void> {
  let [cursor, pageToken] = ["", ""];
  do {
    const page = await commands.listCommands({ pageToken }, { timeoutMs: 30_000 });
    cursor ||= page.cursor;
    for (const { done, commandId, step, state, effect } of page.commands) {
      if (done) await handle(commandId, step, state, effect);
    }
    pageToken = page.nextPageToken;
  } while (pageToken);
  await save(path, cursor);
}

const path = process.argv[2];
if (!path) throw new Error("Give a file to keep the cursor in.");
let isStale = false;
for (;;) {
  try {
    if (isStale) await catchUp(path);
    isStale = false;
    await follow(path);
  } catch (error) {
    if (!(error instanceof ConnectError)) throw error;
    console.error(error.message);
    // The cursor was pruned, or is from before a restore.
    if (error.code === Code.OutOfRange) isStale = true;
    else if (!isTransient(error)) process.exit(1);
  }
  await sleep(500);
}
