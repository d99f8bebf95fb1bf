#!/usr/bin/env python3
"""Times tracking: tracking.py PATH_TO_CHUNKRELAY [CASE...]

The cases are overhead, sqlite and postgresql. PEERS_PYTHON names the peer's Python, and SERVICES the
folder that .ci/services has filled.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import hubs
import race

REPEATS = 3
RECORDS = 500_000
EVENTS_FOR_A_RECORD = 3
TRACED_AMONG = 3_400_000


def run(product: str, folder: Path, records: int, worker: race.Flags, *flags: str) -> hubs.Cost:
    with race.Pool([worker] * 2) as pool:
        words = [product, "run", str(race.dataset(records)), "-o", "out", "--chunk-records", "1000", *flags]
        return hubs.run([*words, "--server", *pool.urls], folder)


def ask(product: str, folder: Path, backend: str, *words: str) -> dict[str, list[dict[str, dict[str, int]]]]:
    line = [product, *words, "--json", "--track", backend]
    answer: dict[str, list[dict[str, dict[str, int]]]] = json.loads(subprocess.check_output(line, cwd=folder))
    return answer


def tracked(product: str, folder: Path, records: int, worker: race.Flags, backend: str) -> hubs.Cost:
    cost = run(product, folder, records, worker, "--track", backend)
    (source,) = ask(product, folder, backend, "events", "--summary")["sources"]
    if any(source["documents"][event] != records for event in ("added", "sent", "processed")):
        sys.exit(f"events are missing: {source}")
    return cost


def overhead(product: str) -> None:
    paced: race.Flags = {"slots": 2, "record-us": 39}
    pairs = []
    for _ in range(REPEATS):
        with hubs.scratch() as one, hubs.scratch() as other:
            pairs.append((run(product, one, RECORDS, paced), tracked(product, other, RECORDS, paced, "file:events")))
    plain, with_events = (hubs.median(list(costs)).seconds for costs in zip(*pairs, strict=True))
    print(
        f"overhead       {RECORDS / plain:,.0f} records/s, {plain:.2f} s   tracked to a file {with_events:.2f} s",
        end="",
    )
    print(f"   {with_events / plain - 1:+.1%}", flush=True)


def in_sql(product: str, name: str, fresh: Callable[[], str]) -> None:
    """Ours is the whole run on instant workers, and the peer only its inserts."""
    pairs = []
    for _ in range(REPEATS):
        with hubs.scratch() as one, hubs.scratch() as other:
            ours = tracked(product, one, RECORDS, {}, fresh())
            pairs.append((ours, hubs.run_peer("insert_script.py", other, fresh(), str(RECORDS))))
    ours_rate, their_rate = (
        RECORDS * EVENTS_FOR_A_RECORD / hubs.median(list(costs)).seconds for costs in zip(*pairs, strict=True)
    )
    print(f"{name:14} {ours_rate:,.0f} events/s   peer {their_rate:,.0f}   {ours_rate / their_rate:.2f}x", flush=True)
    with hubs.scratch() as folder:
        backend, rng, times = fresh(), random.Random(1), []
        cost = run(product, folder, TRACED_AMONG, {}, "--track", backend)
        for _ in range(50):
            start = time.perf_counter()
            events = ask(product, folder, backend, "trace", str(rng.randrange(TRACED_AMONG)))["events"]
            times.append((time.perf_counter() - start) * 1000)
            if len(events) < EVENTS_FOR_A_RECORD:
                sys.exit(f"the trace is not whole: {events}")
        events_in_all = TRACED_AMONG * EVENTS_FOR_A_RECORD
        print(
            f"{'':14} {events_in_all:,} events at {events_in_all / cost.seconds:,.0f}/s in {cost.megabytes:.0f} MB",
            end="",
        )
        print(f"   trace: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms", flush=True)


def postgresql(product: str) -> None:
    with hubs.service("postgresql", "ready to accept connections") as port:
        url = f"postgres://postgres@127.0.0.1:{port}/postgres"

        def fresh() -> str:
            psql = Path(os.environ["SERVICES"], "postgresql/bin/psql")
            reset = ["-c", "DROP TABLE IF EXISTS events, events_spools, events_version", "-c", "CHECKPOINT"]
            subprocess.run([psql, url, *reset], check=True, capture_output=True)
            return url

        in_sql(product, "postgresql", fresh)


CASES: dict[str, Callable[[str], None]] = {
    "overhead": overhead,
    "sqlite": lambda product: in_sql(product, "sqlite", lambda: "sqlite:events.db"),
    "postgresql": postgresql,
}

if __name__ == "__main__":
    hubs.main(CASES, __doc__)
