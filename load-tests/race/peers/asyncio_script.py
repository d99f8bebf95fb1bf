#!/usr/bin/env python3
"""A plain script, aiohttp on uvloop: asyncio_script.py INPUT OUTPUT CHUNK_RECORDS URL...

A chunk that every server refuses is left out, and the exit code is 1.
"""

import asyncio
import os
import sys
import time
from itertools import islice

import aiohttp
import uvloop

PER_SERVER = int(os.environ.get("PER_SERVER", "2"))
WINDOW_BYTES = 64 << 20  # read but not yet written
BENCH_SECONDS = 5  # a dead server fails at once, so it would always look least loaded


async def main(source: str, target: str, size: int, urls: list[str]) -> int:
    load = {f"{url}/process": 0 for url in urls}
    benched_until = dict.fromkeys(load, 0.0)
    finished: dict[int, tuple[int, bytes]] = {}
    room = asyncio.Event()
    held = written = failed = 0

    async def post(body: bytes) -> bytes | None:
        untried = list(load)
        while untried:
            now = time.monotonic()
            url = min(untried, key=lambda u: (benched_until[u] > now, load[u]))
            untried.remove(url)
            load[url] += 1
            try:
                async with client.post(url, data=body) as reply:
                    if reply.status == 200:
                        answer: bytes = await reply.read()
                        return answer
            except (aiohttp.ClientError, TimeoutError):
                benched_until[url] = time.monotonic() + BENCH_SECONDS
            finally:
                load[url] -= 1
        return None

    async def lane() -> None:
        nonlocal held, written, failed
        for index, body in chunks:
            held += len(body)
            reply = await post(body)
            if reply is None:
                failed += 1
                print(f"chunk {index} failed on every server", file=sys.stderr)
            finished[index] = len(body), reply or b""
            while written in finished:
                length, reply = finished.pop(written)
                out.write(reply)
                held -= length
                written += 1
                room.set()
            while held > WINDOW_BYTES:
                room.clear()
                await room.wait()

    with open(source, "rb", 1 << 20) as lines, open(target, "wb", 1 << 20) as out:
        chunks = enumerate(iter(lambda: b"".join(islice(lines, size)), b""))
        async with aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(total=30),
            headers={"Content-Type": "application/x-ndjson"},
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=4 << 20,
        ) as client:
            await asyncio.gather(*(lane() for _ in range(PER_SERVER * len(urls))))
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(uvloop.run(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4:])))
