// Reaches the server by the same variables as the `actonce` command, and reads its errors.

import { readFileSync } from "node:fs";
import { Code, ConnectError, createClient, type Interceptor } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-node";
import { CommandService } from "./gen/actonce/v1/command_service_pb.js";

const { env } = process;
const baseUrl = env.ACTONCE_SERVER ?? "http://127.0.0.1:7411";
const [ca, cert, key] = [env.ACTONCE_SERVER_CA, env.ACTONCE_IDENTITY_CERT, env.ACTONCE_IDENTITY_KEY].map(
  (path) => (path ? readFileSync(path) : undefined),
);
if (!baseUrl.startsWith("https://") && (!baseUrl.startsWith("http://") || ca || cert || key)) {
  throw new Error("Begin ACTONCE_SERVER with https://, or with http:// and give no certificates.");
}

const authorize: Interceptor = (next) => (request) => {
  if (env.ACTONCE_TOKEN) request.header.set("authorization", `Bearer ${env.ACTONCE_TOKEN}`);
  return next(request);
};

export const commands = createClient(
  CommandService,
  createConnectTransport({
    baseUrl,
    httpVersion: "2",
    nodeOptions: { ca, cert, key },
    interceptors: [authorize],
    // Without pings, a stream whose connection died in silence would wait for ever.
    pingIntervalMs: 10_000,
  }),
);

type ErrorInfo = { domain?: string; reason?: string; metadata?: { stored?: string } };

/** The server's own account of an error. It is empty if a proxy or the network failed instead. */
export function refusal(error: unknown): ErrorInfo {
  for (const detail of ConnectError.from(error).details) {
    const info = "type" in detail && detail.type === "google.rpc.ErrorInfo" && (detail.debug as ErrorInfo);
    if (info && info.domain === "actonce") return info;
  }
  return {};
}

/** Whether the same call may fare better in a moment. */
export function isTransient(error: ConnectError): boolean {
  if (refusal(error).metadata?.stored === "no") {
    return [Code.Unavailable, Code.ResourceExhausted, Code.Internal].includes(error.code);
  }
  return ![Code.Unauthenticated, Code.PermissionDenied, Code.Unimplemented].includes(error.code);
}
