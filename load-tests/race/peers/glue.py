"""What neither Dask nor Ray supplies: an HTTP client that picks a server and fails over."""

import functools
import os
import socket
import statistics
import sys
import threading
import time
from itertools import islice

import urllib3

PER_SERVER = int(os.environ.get("PER_SERVER", "2"))
TASK_RECORDS = 500  # fewer per task and the scheduler's overhead dominates
BENCH_SECONDS = 5  # a dead server fails at once, so it would always look least loaded


def require_loopback_only() -> None:
    """Dask and Ray probe outside addresses, so they may start only where there is no way out."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to start outside a loopback-only network namespace; use race.py")


def task_bytes(path: str, size: int) -> int:
    """Bytes that hold just under a task's records, judged by the first ones."""
    with open(path, "rb") as lines:
        lengths = [len(line) for line in islice(lines, 1000)]
    return int(0.95 * max(size, TASK_RECORDS) * statistics.fmean(lengths or [1]))


class Servers:
    """Least-loaded choice among the threads of one process."""

    def __init__(self, urls: tuple[str, ...]) -> None:
        self.load = dict.fromkeys(urls, 0)
        self.benched_until = dict.fromkeys(urls, 0.0)
        self.lock = threading.Lock()
        self.pools = {
            url: urllib3.connection_from_url(url, maxsize=PER_SERVER * len(urls), timeout=30, retries=False)
            for url in urls
        }

    def post(self, body: bytes) -> bytes:
        untried = list(self.load)
        while untried:
            with self.lock:
                url = min(untried, key=lambda u: (self.benched_until[u] > time.monotonic(), self.load[u]))
                self.load[url] += 1
            untried.remove(url)
            try:
                reply = self.pools[url].urlopen("POST", "/process", body, {"Content-Type": "application/x-ndjson"})
                if reply.status == 200:
                    answer: bytes = reply.data
                    return answer
            except urllib3.exceptions.HTTPError:
                self.benched_until[url] = time.monotonic() + BENCH_SECONDS
            finally:
                with self.lock:
                    self.load[url] -= 1
        raise RuntimeError("chunk failed on every server")


servers = functools.cache(Servers)
