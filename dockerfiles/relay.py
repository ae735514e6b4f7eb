"""Gives a build's containers the mirrors on the host's loopback, and nothing else that listens there.

It runs twice. On the host's network, it leads a Unix socket to each mirror. On the build's network, it listens at each
mirror's address, and leads that to the socket. Its settings come as a line of JSON on its input.
"""

import asyncio
import json
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    with suppress(OSError):
        writer.write_eof()


async def relay(
    connect: Callable[[], Awaitable[Connection]], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with suppress(OSError):
        far_reader, far_writer = await connect()
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
        far_writer.close()
    writer.close()


async def main() -> None:
    settings, servers = json.loads(sys.stdin.readline()), []
    for number, (host, port) in enumerate(settings["addresses"]):
        path = f"{settings['folder']}/{number}"
        if settings["on_host"]:
            to_mirror = partial(relay, partial(asyncio.open_connection, host, port))
            servers.append(await asyncio.start_unix_server(to_mirror, path))
        else:
            with suppress(OSError):  # localhost and 127.0.0.1 are one address, and a container may have no IPv6
                to_host = partial(relay, partial(asyncio.open_unix_connection, path))
                servers.append(await asyncio.start_server(to_host, host.replace("localhost", "127.0.0.1"), port))
    print([], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # it ends when tfmatrix does, however that ends
    os._exit(0)


asyncio.run(main())
