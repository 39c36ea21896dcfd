/** Stands between the browser and the server, and loses or delays what a test tells it to. */

import { once } from "node:events";
import { createServer, request } from "node:http";

/**
 * @typedef {object} Exchange
 * @property {() => Promise<import("node:http").IncomingMessage>} forward Sends the request on.
 * @property {import("node:http").ServerResponse} reply
 */

export async function startProxy() {
  /** @type {Map<string, (exchange: Exchange) => unknown>} */
  const faults = new Map();

  const server = createServer(async (incoming, reply) => {
    const { url = "", method, headers } = incoming;
    // Chromium repeats a request by itself when a connection that it has reused breaks.
    reply.shouldKeepAlive = false;
    if (headers.host?.startsWith("panel.test")) {
      return reply
        .setHeader("content-type", "text/html")
        .end("<!doctype html><title>Someone's own page</title>");
    }
    try {
      const body = Buffer.concat(await incoming.toArray());
      const forward = async () => {
        const outgoing = request(proxy.target + url, { method, headers, agent: false }).end(body);
        return (await once(outgoing, "response"))[0];
      };
      const name = method === "POST" ? (url.split("/").pop() ?? "") : "";
      if (url.startsWith("/actonce.v1.") && name) proxy.calls.push(name);
      const fault = faults.get(name);
      faults.delete(name);
      if (fault) return await fault({ forward, reply });
      const answer = await forward();
      delete answer.headers.connection;
      answer.on("error", () => reply.destroy()).pipe(reply.writeHead(answer.statusCode, answer.headers));
      reply.on("close", () => answer.destroy());
    } catch {
      reply.destroy();
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());

  const proxy = {
    target: "",
    console: `http://home.test:${port}`,
    /** An empty page of another origin. */
    panel: `http://panel.test:${port}`,
    /** The RPCs that the browser has made. @type {string[]} */
    calls: [],
    /** Handles the next call of this RPC. @param {string} name @param {(exchange: Exchange) => unknown} fault */
    onNext: (name, fault) => faults.set(name, fault),
    reset() {
      faults.clear();
      proxy.calls = [];
    },
    stop: () => server.close().closeAllConnections(),
  };
  return proxy;
}
