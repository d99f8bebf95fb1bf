#!/usr/bin/env python3
"""Races chunkrelay against today's alternatives (peers/) on the reference worker (worker.rs).

Needs Linux, Python 3.11, rustc and GNU time. PEERS_PYTHON names a Python that has
peers/requirements.txt; PER_SERVER (default 2) is how many chunks a peer keeps at each server.
Everything runs in a loopback-only network namespace; where none can be made, Ray and Dask are
skipped. CPU and RSS cover all of a runner's processes (RSS is summed, so shared and mapped pages
count; CPU is a lower bound for a capped run), and not the workers. Other scripts may import
isolate, build, dataset, Pool, launch, compare and run_once.
"""

import argparse
import contextlib
import filecmp
import hashlib
import http.client
import json
import os
import random
import re
import select
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

HERE = Path(__file__).resolve().parent
CACHE = Path(tempfile.gettempdir()) / "chunkrelay-race"
PEERS_PYTHON = os.environ.get("PEERS_PYTHON", "python3")
MARKER = "POISON-PILL"
FAULT_AT = 0.3  # the share of the records served when a worker is hit
PYTHON_PEERS = {
    "asyncio": ("asyncio_script.py", ["aiohttp", "uvloop"]),
    "dask": ("dask_bag.py", ["distributed", "urllib3"]),
    "ray": ("ray_data.py", ["ray", "pyarrow", "urllib3"]),
}
PEERS = ["parallel", *PYTHON_PEERS]
RUNNERS = ["product", *PEERS, "floor"]

Flags = dict[str, int | str]


@dataclass(frozen=True)
class Workload:
    records: int
    chunk: int
    workers: Sequence[Flags]
    fault: signal.Signals | None = None  # sent to the first worker
    poisoned: int = 0

    @property
    def ideal(self) -> float | None:
        """Seconds with every living slot always busy; None for instant workers."""
        if not all("record-us" in flags for flags in self.workers):
            return None
        rates = [int(flags["slots"]) * 1e6 / int(flags["record-us"]) for flags in self.workers]
        if self.fault:
            return self.records * (FAULT_AT / sum(rates) + (1 - FAULT_AT) / sum(rates[1:]))
        return self.records / sum(rates)


def paced(record_us: int = 200) -> Flags:
    return {"slots": 2, "record-us": record_us}


WORKLOADS = {
    "bulk": Workload(2_000_000, 10_000, [{}] * 3),
    "bulk-x10": Workload(20_000_000, 10_000, [{}] * 3),
    "small-chunks": Workload(500_000, 10, [{}] * 3),
    "tiny": Workload(1000, 100, [{}] * 3),
    "uneven": Workload(110_000, 500, [paced(us) for us in (200, 200, 400, 8000)]),
    "kill": Workload(100_000, 500, [paced()] * 4, signal.SIGKILL),
    "freeze": Workload(100_000, 500, [paced()] * 4, signal.SIGSTOP),
    "busy": Workload(6000, 500, [{"slots": 1, "record-us": 4000, "blocking-ping": 1}] * 3),
    "oom": Workload(100_000, 500, [paced() | {"oom-over": 200}] * 4),
    "poison": Workload(100_000, 500, [paced() | {"poison": MARKER}] * 4, poisoned=5),
    "poison-x10": Workload(1_000_000, 500, [paced() | {"poison": MARKER}] * 4, poisoned=5),
}
USUAL = [name for name in WORKLOADS if not name.endswith("-x10")]  # those take long, or 10 GB of disk


def loopback_only() -> bool:
    return [name for _, name in socket.if_nameindex()] == ["lo"]


def isolate() -> None:
    """Starts the calling script again in a loopback-only network namespace, if one can be made."""
    if loopback_only() or "RACE_UNSHARED" in os.environ or not shutil.which("unshare"):
        return
    enter = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*enter, "true"], capture_output=True, check=False).returncode == 0:
        os.execvpe("unshare", [*enter, sys.executable, *sys.orig_argv[1:]], os.environ | {"RACE_UNSHARED": "1"})


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Gives a scratch name that becomes `path` in the cache only once it is complete."""
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        yield Path(folder, "draft")
        Path(folder, "draft").replace(path)


def build(source: Path) -> Path:
    binary = CACHE / f"{source.stem}-{hashlib.sha256(source.read_bytes()).hexdigest()[:12]}"
    if not binary.exists():
        with drafting(binary) as draft:
            subprocess.run(["rustc", "-O", "--edition", "2021", source, "-o", draft], check=True)
    return binary


def catalogue(records: int, poisoned: int = 0, seed: int = 1) -> Iterator[bytes]:
    """Distinct product records of about 250 bytes; `poisoned` of them hold MARKER."""
    rng = random.Random(seed)
    words = "steel cotton wireless compact outdoor kettle lamp jacket drill shelf café größe 电池 чайник 🔋".split()

    def text(least: int, most: int) -> str:
        return " ".join(rng.choices(words, k=rng.randint(least, most)))

    def fields() -> bytes:
        product = {
            "title": text(2, 5),
            "price": rng.randint(99, 99_999) / 100,
            "in_stock": rng.random() < 0.8,
            "tags": text(1, 4).split(),
            "description": text(1, 26),
        }
        return json.dumps(product, ensure_ascii=False, separators=(",", ":"))[1:].encode()

    products = [fields() for _ in range(5000)]
    marked = set(rng.sample(range(records), poisoned))
    for index in range(records):
        sku = MARKER.encode() if index in marked else b"SKU-%08X" % rng.getrandbits(32)
        yield b'{"id":%d,"sku":"%s",%s\n' % (index, sku, rng.choice(products))


def dataset(records: int, poisoned: int = 0, without_poison: bool = False) -> Path:
    """The cached input file or, with `without_poison`, the right output for it."""
    drop = without_poison and poisoned > 0
    path = CACHE / f"catalogue-{records}-{poisoned}{'-clean' * drop}.jsonl"
    if not path.exists():
        with drafting(path) as draft, draft.open("wb") as out:
            out.writelines(line for line in catalogue(records, poisoned) if not (drop and MARKER.encode() in line))
            out.flush()
            os.fsync(out.fileno())  # or the write-back would land in a timed run
    return path


def compare(output: Path, expected: Path) -> dict[str, int]:
    """Counts what is wrong with the output; empty if it is byte-identical."""
    if output.exists() and filecmp.cmp(output, expected, shallow=False):
        return {}
    with expected.open("rb") as wanted, open(output if output.exists() else os.devnull, "rb") as got:
        place = {line: index for index, line in enumerate(wanted)}
        found = [place.get(line) for line in got]
    known = [index for index in found if index is not None]
    firsts = dict.fromkeys(known)
    counts = {
        "lost": len(place) - len(firsts),
        "duplicated": len(known) - len(firsts),
        "reordered": sum(after < before for before, after in pairwise(firsts)),  # steps backwards
        "garbled": len(found) - len(known),
    }
    return {kind: count for kind, count in counts.items() if count}


class Pool:
    """Fresh workers on free ports, killed on leaving the `with` block."""

    def __init__(self, workers: Sequence[Flags]) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []
        self.ports: list[int] = []
        self.last_stats: dict[int, Counter[str]] = {}  # of the workers that were hit
        binary = build(HERE / "worker.rs")
        with contextlib.ExitStack() as stack:
            for flags in workers:
                words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
                process = subprocess.Popen([binary, "--port", "0", *words], stdout=subprocess.PIPE, process_group=0)
                self.processes.append(stack.enter_context(process))
                stack.callback(process.kill)
                assert process.stdout
                self.ports.append(int(process.stdout.readline()))
            self.close = stack.pop_all().close
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def stats(self, index: int) -> Counter[str]:
        if index in self.last_stats:
            return self.last_stats[index]
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.ports[index], timeout=5)) as connection:
            connection.request("GET", "/stats")
            return Counter(json.load(connection.getresponse()))

    def totals(self) -> Counter[str]:
        return sum(map(self.stats, range(len(self.ports))), Counter())

    def wait_served(self, records: float, cancel: threading.Event, seconds: float = 60) -> bool:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not cancel.wait(0.02):
            if self.totals()["records_out"] >= records:
                return True
        return False

    def hit(self, index: int, fault: signal.Signals) -> None:
        """Kills or freezes a worker. What it holds counts as served, since it cannot be asked again."""
        stats = self.stats(index)
        self.processes[index].send_signal(fault)
        stats["records_out"] = stats["records_in"]
        self.last_stats[index] = stats


def members(leader: int) -> Iterator[tuple[int, int, float, int]]:
    """Pid, process group, CPU seconds and RSS bytes of each process that shares the leader's setsid."""
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            if os.getsid(pid) == leader:
                stat = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
                cpu = (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")
                yield pid, int(stat[2]), cpu, int(stat[21]) * os.sysconf("SC_PAGE_SIZE")


@contextlib.contextmanager
def launch(words: Sequence[str | Path], folder: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Starts a runner that logs to folder/log; on leaving, kills every process group it made."""
    env = os.environ | {"TMPDIR": str(folder), "RAY_USAGE_STATS_ENABLED": "0", "PYTHONDONTWRITEBYTECODE": "1"}
    with (folder / "log").open("ab") as log:
        process = subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder, env=env, start_new_session=True
        )
    try:
        yield process
    finally:
        for _ in range(3):  # again, for groups made in the meantime
            for group in {group for _, group, _, _ in members(process.pid)}:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(group, signal.SIGKILL)
        process.wait()


def measure(words: Sequence[str | Path], folder: Path, cap: float) -> tuple[int | None, float, float, int]:
    """Exit code (None if capped), wall seconds, CPU seconds and peak RSS bytes."""
    sampled_cpu: dict[int, float] = {}  # catches daemons, which nobody waits for
    code, cpu, rss = None, 0.0, 0
    start = time.perf_counter()
    # GNU time, because a direct child would inherit this script's peak RSS.
    with launch(["time", "-q", "-f", "%M", "-o", folder / "rss", *words], folder) as process:
        with open(os.pidfd_open(process.pid), "rb", 0) as ended:
            while not (done := select.select([ended], [], [], 0.1)[0]) and time.perf_counter() - start < cap:
                sample = list(members(process.pid))
                sampled_cpu |= {pid: seconds for pid, _, seconds, _ in sample}
                rss = max(rss, sum(size for pid, _, _, size in sample if pid != process.pid))
        wall = time.perf_counter() - start
        if done:
            _, status, usage = os.wait4(process.pid, 0)
            code = process.returncode = os.waitstatus_to_exitcode(status)
            cpu = usage.ru_utime + usage.ru_stime
            rss = max(rss, int((folder / "rss").read_text()) * 1024)
    return code, wall, max(cpu, sum(sampled_cpu.values())), rss


def command(runner: str, product: str | None, source: Path, output: Path, chunk: int, urls: list[str]) -> list[str]:
    if runner == "product":
        servers = [word for url in urls for word in ("--server", url)]
        return [str(product), "run", str(source), "-o", str(output), "--chunk-records", str(chunk), *servers]
    if runner == "floor":
        driver = [str(build(HERE / "peers/floor.rs"))]
    elif runner == "parallel":
        driver = ["bash", str(HERE / "peers/gnu_parallel.sh")]
    else:
        driver = [locate(PEERS_PYTHON) or PEERS_PYTHON, str(HERE / "peers" / PYTHON_PEERS[runner][0])]
    return [*driver, str(source), str(output), str(chunk), *urls]


def locate(program: str) -> str | None:
    found = shutil.which(program)
    return found and os.path.abspath(found)


def why_skipped(runner: str, product: str | None) -> str | None:
    if runner == "product" and not product:
        return "no --product"
    if runner == "parallel" and not all(map(locate, ["parallel", "haproxy", "curl"])):
        return "needs parallel, haproxy and curl"
    if runner in ("dask", "ray") and not loopback_only():
        return "no loopback-only network namespace"
    if runner in PYTHON_PEERS:
        modules = PYTHON_PEERS[runner][1]
        probe = f"import importlib.util as u; raise SystemExit(not all(map(u.find_spec, {modules})))"
        if not locate(PEERS_PYTHON) or subprocess.run([PEERS_PYTHON, "-c", probe], check=False).returncode:
            return f"PEERS_PYTHON needs {', '.join(modules)}"
    return None


@dataclass
class Run:
    code: int | None
    wall: float
    cpu: float
    rss: int
    warm: float | None  # the runner's own figure, without cluster start-up
    sent: float  # records the workers received, per input record
    problems: list[str]
    log_tail: str


def run_once(runner: str, load: Workload, product: str | None = None, cap: float = 60) -> Run:
    source, expected = (dataset(load.records, load.poisoned, clean) for clean in (False, True))
    with source.open("rb") as file:
        while file.read(1 << 20):  # into the page cache
            pass
    with tempfile.TemporaryDirectory(dir=CACHE) as name, Pool(load.workers) as pool:
        folder, over = Path(name), threading.Event()
        output = folder / "out" / "output.jsonl"
        output.parent.mkdir()

        def strike() -> None:
            if load.fault and pool.wait_served(FAULT_AT * load.records, over, cap):
                pool.hit(0, load.fault)

        words = command(runner, product, source, output, load.chunk, pool.urls)
        striker = threading.Thread(target=strike)
        striker.start()
        try:
            code, wall, cpu, rss = measure(words, folder, cap)
        finally:
            over.set()
            striker.join()
        totals, wrong = pool.totals(), compare(output, expected)
        log = (folder / "log").read_text(errors="replace")
    problems = [f"{kind} {count}" for kind, count in wrong.items()]
    if (unseen := load.records - load.poisoned - wrong.get("lost", 0) - totals["records_out"]) > 0:
        problems.append(f"{unseen} never served by a worker")
    if load.fault and not pool.last_stats:
        problems.append("fault never injected")
    if code is None:
        problems.insert(0, "timed out")
    elif problems or code != (3 if runner == "product" and load.poisoned else 0):
        problems.append(f"exit {code}")
    warm = re.search(r"seconds without start-up: ([\d.]+)", log)
    sent = totals["records_in"] / load.records
    return Run(code, wall, cpu, rss, float(warm[1]) if warm else None, sent, problems, log[-2000:] if problems else "")


def race(name: str, runners: list[str], count: int, product: str | None, cap: float) -> dict[str, Any]:
    """Interleaved runs of one workload. Only runners that were right every time get ratios."""
    load = WORKLOADS[name]
    runs: dict[str, list[Run]] = {runner: [] for runner in runners if runner != "floor" or not load.ideal}
    for _ in range(count):
        for runner, done in runs.items():
            if all(run.code is not None for run in done):  # one timeout is enough
                done.append(run := run_once(runner, load, product, cap))
                print(f"  {name} {runner} {run.wall:.3f} s {', '.join(run.problems)}", file=sys.stderr)
    rows: dict[str, dict[str, Any]] = {}
    for runner, done in runs.items():
        row = rows[runner] = {"runs": [asdict(run) for run in done]}
        for key in ("wall", "cpu", "rss", "warm", "sent"):
            values = [value for run in done if (value := getattr(run, key)) is not None]
            row[key] = statistics.median(values) if values else None
        row["result"] = next((", ".join(run.problems) for run in done if run.problems), "ok")
    right = {runner: row["wall"] for runner, row in rows.items() if row["result"] == "ok"}
    best_peer = min((wall for runner, wall in right.items() if runner in PEERS), default=None)
    for runner, row in rows.items():
        for key, base in (("vs_best_peer", best_peer), ("vs_floor", load.ideal or right.get("floor"))):
            row[key] = row["wall"] / base if base and runner in right else None
    return {"ideal": load.ideal, "runners": rows}


def show(name: str, outcome: dict[str, Any]) -> None:
    def cell(value: float | None, digits: int = 2) -> str:
        return "-" if value is None else f"{value:.{digits}f}"

    ideal, line = outcome["ideal"], "{:9}{:>8}{:>16}{:>8}{:>8}{:>8}{:>8}{:>8}{:>8}  {}"
    print(f"\n{name}" + (f" (ideal {ideal:.2f} s)" if ideal else ""))
    titles = ["wall s", "min-max", "warm s", "cpu s", "rss MB", "x sent", "x peer", "x ideal" if ideal else "x floor"]
    print(line.format("runner", *titles, "result"))
    for runner, row in outcome["runners"].items():
        walls = [run["wall"] for run in row["runs"]]
        times = [cell(row["wall"], 3), f"{min(walls):.3f}-{max(walls):.3f}", cell(row["warm"]), cell(row["cpu"])]
        ratios = [cell(row[key]) for key in ("sent", "vs_best_peer", "vs_floor")]
        print(line.format(runner, *times, cell(row["rss"] / 1e6, 0), *ratios, row["result"]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", default=",".join(USUAL), help="default: %(default)s; also bulk-x10, poison-x10")
    parser.add_argument("--runners", default=",".join(RUNNERS), help="default: %(default)s")
    parser.add_argument("--runs", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--cap", type=float, default=60, help="seconds per run; default: %(default)s")
    parser.add_argument("--product", help="the chunkrelay binary")
    parser.add_argument("--json", action="store_true", help="print every run, with the log's end for wrong ones")
    args = parser.parse_args()
    names, runners = args.workloads.split(","), args.runners.split(",")
    if unknown := (set(names) - set(WORKLOADS)) | (set(runners) - set(RUNNERS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))}")
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if missing := [program for program in ("rustc", "time", args.product) if program and not locate(program)]:
        parser.error(f"cannot find {', '.join(missing)}")
    isolate()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the clean-up runs
    product = args.product and locate(args.product)
    skipped = {runner: why for runner in runners if (why := why_skipped(runner, product))}
    outcomes = {}
    for name in names:
        outcomes[name] = race(name, [r for r in runners if r not in skipped], args.runs, product, args.cap)
        if not args.json:
            show(name, outcomes[name])
    if args.json:
        print(json.dumps({"workloads": outcomes, "skipped": skipped}, indent=1))
    else:
        print("".join(f"\nskipped {runner}: {why}" for runner, why in skipped.items()))


if __name__ == "__main__":
    main()
