"""Runs emulated-roku and prints what it is asked to do.

Standard input is a listening socket from outside the network namespace, and the only way in.
"""

import asyncio
import socket

from emulated_roku import EmulatedRokuCommandHandler, EmulatedRokuServer

entrance = socket.socket(fileno=0)
host, port = entrance.getsockname()


class Printer(EmulatedRokuCommandHandler):
    def on_keypress(self, roku_usn, key):
        print("press", key)

    def launch(self, roku_usn, app_id):
        print("launch", app_id)


async def pump(reader, writer):
    try:
        while data := await reader.read(65536):
            writer.write(data)
    except ConnectionError:
        pass
    writer.close()


async def relay(from_worker, to_worker):
    from_roku, to_roku = await asyncio.open_connection(host, port)
    await asyncio.gather(pump(from_worker, to_roku), pump(from_roku, to_worker))


async def main():
    await EmulatedRokuServer(Printer(), "tv", host, port).start()
    server = await asyncio.start_server(relay, sock=entrance)
    print("ready")
    await server.serve_forever()


asyncio.run(main())
