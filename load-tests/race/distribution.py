#!/usr/bin/env python3
"""Times a hub that distributes: distribution.py PATH_TO_CHUNKRELAY [CASE...]

The cases are hash, random-ids, growth, opensearch and clients. PEERS_PYTHON names the peers'
Python, and SERVICES the folder that .ci/services has filled. `clients` needs strace.
"""

import random
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hubs
import race

MILLION = 1_000_000
REPEATS = 5


def children(pool: race.Pool) -> str:
    tables = (f"[[child]]\nname = 'child{port}'\nservers = ['http://127.0.0.1:{port}']\n" for port in pool.ports)
    return "[distribute]\nmode = 'hash'\n" + "".join(tables)


def hashed(product: str, source: Path, documents: int) -> hubs.Cost:
    with race.Pool([{}] * 3) as pool, hubs.serving(product, children(pool)) as hub:
        cost = hub.push(source)
        if pool.totals()["records_in"] != documents:
            sys.exit(f"the children got {pool.totals()}")
        return cost


def against_sqlite(product: str, name: str, source: Path) -> None:
    def peer() -> hubs.Cost:
        with hubs.scratch() as folder:
            return hubs.run_peer("sqlite_script.py", folder, source, "peer.db")

    hubs.compare(name, [(hashed(product, source, MILLION), peer()) for _ in range(REPEATS)])


def with_random_ids(documents: int) -> Path:
    path, rng = race.CACHE / f"random-ids-{documents}.jsonl", random.Random(1)
    if not path.exists():
        with race.drafting(path) as draft, draft.open("wb") as out:
            for line in race.catalogue(documents):
                out.write(
                    b'{"id":"%s",%s' % (str(uuid.UUID(int=rng.getrandbits(128))).encode(), line.split(b",", 1)[1])
                )
    return path


def growth(product: str) -> None:
    sizes = [MILLION, 10 * MILLION]
    rounds = [[hashed(product, race.dataset(size), size) for size in sizes] for _ in range(3)]
    small, large = (hubs.median(list(costs)) for costs in zip(*rounds, strict=True))
    print(f"growth         10 million in {large.seconds:.1f} s and {large.megabytes:.0f} MB", end="")
    print(f"   {large.seconds / 10 / small.seconds:.2f} of the time per document at 1 million")


def opensearch(product: str) -> None:
    documents = 500_000
    source = race.dataset(documents)
    with hubs.service("opensearch", "] started") as port:
        url = f"http://127.0.0.1:{port}"

        def load(loader: Callable[[], hubs.Cost]) -> hubs.Cost:
            cost, api = loader(), hubs.Api(url)
            if api.call("GET", "/things/_count")["count"] != documents:
                sys.exit("the index is not whole")
            api.call("DELETE", "/things")
            return cost

        def ours() -> hubs.Cost:
            settings = f"[[child]]\nname = 'a'\nkind = 'opensearch'\nindex = 'things'\nservers = ['{url}']"
            with hubs.serving(product, settings) as hub:
                return hub.push(source)

        def theirs() -> hubs.Cost:
            with hubs.scratch() as folder:
                return hubs.run_peer("bulk_script.py", folder, source, url, "things")

        # The first round only warms the JVM.
        hubs.compare("opensearch", [(load(ours), load(theirs)) for _ in range(REPEATS + 1)][1:])


def clients(product: str) -> None:
    def push_singly(count: int, each: int, hub: hubs.Hub) -> float:
        def client(number: int) -> None:
            api = hubs.Api(hub.url)
            for nth in range(each):
                api.call("POST", "/v1/jobs", b'{"id":"%d-%d"}' % (number, nth))

        start = time.perf_counter()
        with ThreadPoolExecutor(count) as threads:
            list(threads.map(client, range(count)))
        hubs.Api(hub.url).sync()
        return count * each / (time.perf_counter() - start)

    for count, each in ((1, 2000), (64, 200)):
        with race.Pool([{}] * 3) as pool, hubs.serving(product, children(pool)) as hub:
            rate = push_singly(count, each, hub)
            store = next(t for t in Path(f"/proc/{hub.pid}/task").iterdir() if "-stor" in (t / "comm").read_text())
            trace = ["strace", "-qq", "-e", "trace=fsync,fdatasync", "-o", str(hub.folder / "syncs"), "-p", store.name]
            with subprocess.Popen(trace) as tracer:
                time.sleep(0.5)
                push_singly(count, each, hub)
                tracer.send_signal(signal.SIGINT)
            if pool.totals()["records_in"] != 2 * count * each:
                sys.exit(f"the children got {pool.totals()}")
            syncs = len((hub.folder / "syncs").read_text().splitlines()) / (count * each)
            print(f"{count:2} clients     {rate:6.0f} jobs/s, end to end   {syncs:.2f} syncs for each", flush=True)


CASES: dict[str, Callable[[str], None]] = {
    "hash": lambda product: against_sqlite(product, "hash", race.dataset(MILLION)),
    "random-ids": lambda product: against_sqlite(product, "random-ids", with_random_ids(MILLION)),
    "growth": growth,
    "opensearch": opensearch,
    "clients": clients,
}

if __name__ == "__main__":
    hubs.main(CASES, __doc__)
