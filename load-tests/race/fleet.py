#!/usr/bin/env python3
"""What a chunk costs a run with 3 real servers and with 200: fleet.py PATH_TO_CHUNKRELAY

The servers share the run's cores, so the cost is the run's own CPU time.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import race

RECORDS = 2_000_000
CHUNK_RECORDS = 10
ROUNDS = 3
CAP_SECONDS = 120


def cost(product: str, servers: int) -> tuple[float, float, float]:
    """Microseconds of CPU for a chunk, chunks a second, and megabytes."""
    source, chunks = race.dataset(RECORDS), RECORDS / CHUNK_RECORDS
    with tempfile.TemporaryDirectory(dir=race.CACHE) as name, race.Pool([{}] * servers) as pool:
        output = Path(name, "output.jsonl")
        words = [product, "run", str(source), "-o", str(output), "--chunk-records", str(CHUNK_RECORDS)]
        code, wall, cpu, memory = race.measure([*words, "--server", *pool.urls], Path(name), CAP_SECONDS)
        if code != 0 or race.compare(output, source):
            sys.exit(f"wrong output or exit {code} with {servers} servers")
    return cpu / chunks * 1e6, chunks / wall, memory / 1e6


def main(product: str) -> None:
    rounds = [(cost(product, 3), cost(product, 200)) for _ in range(ROUNDS)]
    few, many = ([statistics.median(each) for each in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True))
    for servers, (micros, rate, megabytes) in ((3, few), (200, many)):
        print(
            f"{servers:3} servers   {micros:5.1f} us of CPU for a chunk   {rate:7,.0f} chunks/s   {megabytes:4.0f} MB"
        )
    print(f"ratio {many[0] / few[0]:.2f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    race.isolate()
    main(str(Path(sys.argv[1]).resolve()))
