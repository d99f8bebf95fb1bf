"""What the benchmarks of hubs and of tracking share: servers to start, and runs to measure."""

import contextlib
import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import race

CAP_SECONDS = 900


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu: float
    megabytes: float


class Api:
    """One kept-alive connection to a JSON API on loopback."""

    def __init__(self, url: str) -> None:
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=CAP_SECONDS)

    def call(self, method: str, path: str, body: bytes = b"") -> dict[str, Any]:
        self.connection.request(method, path, body, {"content-type": "application/json"})
        response = self.connection.getresponse()
        answer: dict[str, Any] = json.load(response)
        if response.status >= 300:
            sys.exit(f"{method} {path}: {answer}")
        return answer

    def sync(self) -> None:
        job = self.call("POST", "/v1/sync")
        while (status := self.call("GET", f"/v1/jobs/{job['id']}")["status"]) != "finished":
            if status not in ("initializing", "to_be_sent", "queued", "processing"):
                sys.exit(f"the sync is {status}")
            time.sleep(0.0005)


@dataclass(frozen=True)
class Hub:
    product: str
    folder: Path
    pid: int
    url: str

    def push(self, source: Path) -> Cost:
        """From the start of `push --sync` to its end. The CPU and the memory are of both processes."""
        words = [self.product, "push", str(source), "--sync", "--hub", self.url]
        own = run(words, self.folder)
        hub_cpu = sum(cpu for pid, _, cpu, _ in race.members(self.pid) if pid == self.pid)
        return Cost(own.seconds, own.cpu + hub_cpu, own.megabytes + peak_megabytes(self.pid))


def peak_megabytes(leader: int) -> float:
    """Of a server that is still running, with the processes that it has started."""
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid, *_ in race.members(leader))
    return sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) * 1024 / 1e6


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    race.CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=race.CACHE) as name:
        os.sync()  # or the last run's write-back would land in this one
        yield Path(name)


@contextlib.contextmanager
def serving(product: str, settings: str) -> Iterator[Hub]:
    with scratch() as folder:
        (folder / "hub.toml").write_text(settings)
        words = [product, "serve", "-c", "hub.toml", "--listen", "127.0.0.1:0", "--log-format", "json"]
        with subprocess.Popen(words, cwd=folder, stderr=subprocess.PIPE, start_new_session=True) as process:
            try:
                assert process.stderr
                url = next(line["url"] for line in map(json.loads, process.stderr) if "url" in line)
                yield Hub(product, folder, process.pid, url)
            finally:
                process.kill()


@contextlib.contextmanager
def service(kind: str, ready: str) -> Iterator[int]:
    """The port of a server from the folder SERVICES, once its log has said `ready`."""
    installed, port = Path(os.environ["SERVICES"], kind).resolve(), 19200
    with (
        scratch() as folder,
        race.launch([race.HERE / "../../.ci/server", kind, installed, str(port), folder], folder) as server,
    ):
        while server.poll() is None and ready not in (folder / "log").read_text():
            time.sleep(0.5)
        yield port


def main(cases: dict[str, Callable[[str], None]], usage: str | None) -> None:
    if len(sys.argv) < 2:
        sys.exit(usage)
    race.isolate()
    for case in sys.argv[2:] or cases:
        cases[case](str(Path(sys.argv[1]).resolve()))


def run(words: list[str], folder: Path) -> Cost:
    code, wall, cpu, rss = race.measure(words, folder, CAP_SECONDS)
    if code != 0:
        sys.exit(f"{words} ended with {code}:\n{(folder / 'log').read_text()}")
    return Cost(wall, cpu, rss / 1e6)


def run_peer(script: str, folder: Path, *words: str | Path) -> Cost:
    return run([race.PEERS_PYTHON, str(race.HERE / "peers" / script), *map(str, words)], folder)


def median(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.seconds)[len(costs) // 2]


def compare(name: str, pairs: list[tuple[Cost, Cost]]) -> None:
    ours, theirs = (median(list(costs)) for costs in zip(*pairs, strict=True))
    print(
        f"{name:14} hub {ours.seconds:6.2f} s, {ours.cpu:5.1f} s of CPU, {max(o.megabytes for o, _ in pairs):4.0f} MB"
        f"   peer {theirs.seconds:6.2f} s, {theirs.cpu:5.1f} s of CPU   {theirs.seconds / ours.seconds:.2f}x",
        flush=True,
    )
