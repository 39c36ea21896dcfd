// Unlocks a door for an order, at most once, and says what is known: npx tsx caller.ts ORDER DOOR

import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { create } from "@bufbuild/protobuf";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { ConnectError } from "@connectrpc/connect";
import {
  type Command,
  type CommandSpec,
  CommandSpecSchema,
  Effect,
  State,
} from "./gen/actonce/v1/command_pb.js";
import { commands, isTransient, refusal } from "./server.js";

const wait = { seconds: 5n };
const limit = { timeoutMs: 15_000 };

/** This run stored and sent nothing. An earlier run with the same ID may have. */
class Refused extends Error {}

const submit = async (command: CommandSpec) =>
  (await commands.submitCommand({ command, wait }, limit)).command;
const expiring = (ms: number) => ({ case: "expireTime", value: timestampFromMs(ms) }) as const;

/** Finds out what became of a submission whose answer was lost. */
async function settle(spec: CommandSpec): Promise<Command | undefined> {
  const { commandId } = spec;
  try {
    await commands.getCommand({ commandId }, limit);
  } catch (absence) {
    if (refusal(absence).reason !== "UNKNOWN_COMMAND") throw absence;
    // The lost request may still be on its way, so only a write under the same ID ends the doubt.
    try {
      return await submit(spec);
    } catch (error) {
      if (refusal(error).reason !== "ALREADY_EXPIRED") throw error;
    }
    await commands.cancelCommand({ commandId }, limit);
  }
  // The ID is taken. The server tells whether by this command, from a copy that is too old to run.
  return submit({ ...spec, expiration: expiring(1000) });
}

/**
 * The latest receipt, or undefined if there is none and the command may be stored all the same.
 * The spec needs an expireTime: a ttl counts from arrival, so a copy could run later than the first.
 */
async function send(spec: CommandSpec, patienceMs: number): Promise<Command | undefined> {
  const giveUp = performance.now() + patienceMs;
  let receipt: Command | undefined;
  let inDoubt = false;
  for (;;) {
    try {
      if (receipt)
        receipt = (await commands.getCommand({ commandId: receipt.commandId, wait }, limit)).command;
      else receipt = await (inDoubt ? settle(spec) : submit(spec));
      if (receipt?.done || performance.now() > giveUp) return receipt;
    } catch (thrown) {
      const error = ConnectError.from(thrown);
      // A refusal speaks of one request, so it does not end the doubt about an earlier one.
      inDoubt ||= receipt !== undefined || refusal(error).metadata?.stored !== "no";
      const isLast = !isTransient(error) || performance.now() > giveUp;
      if (refusal(error).reason === "ID_REUSED" || (isLast && !inDoubt)) throw new Refused(error.rawMessage);
      console.error(error.message);
      if (isLast) return receipt;
    }
    await sleep(250);
  }
}

/** What the device did, and an exit code. An effect that is new to this program proves nothing. */
function verdict(receipt: Command | undefined): [string, number] {
  if (!receipt?.done) return ["may have acted", 3];
  const succeeded = receipt.state === State.SUCCEEDED || receipt.state === State.ALREADY_SATISFIED;
  if (receipt.effect === Effect.CONFIRMED) return ["acted", succeeded ? 0 : 4];
  if (receipt.effect === Effect.NONE) return ["did not act", succeeded ? 0 : 1];
  return ["may have acted", succeeded ? 0 : 3];
}

const { positionals, values } = parseArgs({
  allowPositionals: true,
  options: { within: { type: "string", default: "20" }, patience: { type: "string", default: "60" } },
});
const [order, door] = positionals;
const [withinMs, patienceMs] = [Number(values.within) * 1000, Number(values.patience) * 1000];
if (positionals.length !== 2 || !Number.isFinite(withinMs + patienceMs)) {
  console.error("Usage: caller.ts ORDER DOOR [--within SECONDS] [--patience SECONDS]");
  process.exit(2);
}

const spec = create(CommandSpecSchema, {
  // The ID comes from the intent, so a rerun after a crash makes a copy, not a second command.
  commandId: `unlock/${order}`,
  deviceId: door,
  type: "door.unlock",
  expiration: expiring(Date.now() + Math.round(withinMs)),
});
try {
  const [words, code] = verdict(await send(spec, patienceMs));
  console.log(words);
  process.exitCode = code;
} catch (error) {
  if (!(error instanceof Refused)) throw error;
  console.log(`refused: ${error.message}`);
  process.exitCode = 1;
}
