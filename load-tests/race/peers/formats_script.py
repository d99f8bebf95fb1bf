#!/usr/bin/env python3
"""A plain script for other files and APIs: formats_script.py MODE INPUT OUTPUT CHUNK_RECORDS URL...

aiohttp on uvloop, with orjson for all JSON. MODE is `echo` (the worker protocol) or `embed`
(OpenAI's embeddings). The input's extension picks csv, gzip, pyarrow or plain lines.
"""

import asyncio
import csv
import gzip
import io
import itertools
import sys
from collections.abc import Iterator

import aiohttp
import orjson
import uvloop

PER_SERVER = 2
AS_LINE = orjson.OPT_APPEND_NEWLINE


def chunks_of(source: str, size: int) -> Iterator[list[bytes]]:
    if source.endswith(".parquet"):
        import pyarrow.parquet

        for batch in pyarrow.parquet.ParquetFile(source).iter_batches(size):
            yield [orjson.dumps(row, option=AS_LINE) for row in batch.to_pylist()]
    elif source.endswith(".csv"):
        with open(source, newline="", encoding="utf-8", buffering=1 << 20) as text:
            rows = csv.reader(text)
            names = next(rows)
            lines = (orjson.dumps(dict(zip(names, row, strict=False)), option=AS_LINE) for row in rows)
            yield from iter(lambda: list(itertools.islice(lines, size)), [])
    else:
        with io.BufferedReader(gzip.open(source) if source.endswith(".gz") else io.FileIO(source), 1 << 20) as file:
            yield from iter(lambda: list(itertools.islice(file, size)), [])


async def echo(client: aiohttp.ClientSession, url: str, lines: list[bytes]) -> bytes:
    async with client.post(f"{url}/process", data=b"".join(lines)) as reply:
        answer: bytes = await reply.read()
    return answer


async def embed(client: aiohttp.ClientSession, url: str, lines: list[bytes]) -> bytes:
    records = [orjson.loads(line) for line in lines]
    body = orjson.dumps({"input": [record["description"] for record in records]})
    async with client.post(f"{url}/v1/embeddings", data=body) as reply:
        for item in orjson.loads(await reply.read())["data"]:
            records[item["index"]]["embedding"] = item["embedding"]
    return b"".join([orjson.dumps(record, option=AS_LINE) for record in records])


async def main(mode: str, source: str, target: str, size: int, urls: list[str]) -> None:
    process = embed if mode == "embed" else echo
    chunks = enumerate(chunks_of(source, size))
    finished: dict[int, bytes] = {}
    written = 0

    async def lane(url: str) -> None:
        nonlocal written
        for index, lines in chunks:
            finished[index] = await process(client, url, lines)
            while written in finished:
                out.write(finished.pop(written))
                written += 1

    with open(target, "wb", 1 << 20) as out:
        jar = aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(raise_for_status=True, cookie_jar=jar, read_bufsize=4 << 20) as client:
            await asyncio.gather(*map(lane, urls * PER_SERVER))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], sys.argv[2], sys.argv[3], int(sys.argv[4]), sys.argv[5:]))
