#!/usr/bin/env python3
"""Times each way of running, on awkward inputs, beside a peer: survey.py PATH_TO_CHUNKRELAY [CASE...]

Run it with a Python that has peers/requirements.txt, and with the `library` example built. Each case runs
on 1 MB and on 100 MB, in turn with its peer, and the outputs must agree. Growth is the time per byte at
100 MB over that at 10 MB.
"""

import contextlib
import filecmp
import json
import shlex
import socket
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import hubs
import race
import shapes

REPEATS = 3
FILTER = ".id += 1"
# Records in a chunk, for the script. chunkrelay gets no flag.
SCRIPT_CHUNKS = {"tiny": 100_000, "1-mb": 4, "non-latin": 10_000, "wide-csv": 1000}


class Contest(NamedTuple):
    """Shell commands that write `ours` and `theirs`, and one that succeeds if those agree."""

    ours: str
    theirs: str
    check: str = "cmp ours theirs"
    # The process of ours that is being timed, if `ours` only calls it.
    server: int | None = None


Stage = Callable[[str, Path, Path], contextlib.AbstractContextManager[Contest]]


def script(source: Path, target: str, pool: race.Pool) -> str:
    chunk = SCRIPT_CHUNKS[source.stem.rsplit("-", 1)[0]]
    peer = [sys.executable, race.HERE / "peers/formats_script.py", "echo", source, target, chunk, *pool.urls]
    return shlex.join(map(str, peer))


def python(code: str) -> str:
    return shlex.join(
        [sys.executable, "-c", f"import pyarrow.csv as c, pyarrow.json as j, pyarrow.parquet as p; {code}"]
    )


@contextlib.contextmanager
def servers(run: str, source: Path, _: Path) -> Iterator[Contest]:
    with race.Pool([{}] * 3) as pool:
        yield Contest(f"{run} --server {' '.join(pool.urls)}", script(source, "theirs", pool))


@contextlib.contextmanager
def converting(kind: str, run: str, source: Path, _: Path) -> Iterator[Contest]:
    write, read = {"parquet": ("p.write_table", "p.read_table"), "csv": ("c.write_csv", "c.read_csv")}[kind]
    with race.Pool([{}] * 3) as pool:
        yield Contest(
            f"{run} --output-format {kind} --server {' '.join(pool.urls)}",
            script(source, "lines", pool) + " && " + python(f"{write}(j.read_json('lines'), 'theirs')"),
            python(f"assert {read}('ours').to_pydict() == {read}('theirs').to_pydict()"),
        )


@contextlib.contextmanager
def packing(kind: str, run: str, source: Path, _: Path) -> Iterator[Contest]:
    """The script's results go through a pipe to a packer that uses every core."""
    packer = {"gz": "pigz -4", "zst": "zstd -T0"}[kind]
    with race.Pool([{}] * 3) as pool:
        yield Contest(
            f"{run}.{kind} --server {' '.join(pool.urls)}",
            f"{script(source, '/dev/stdout', pool)} | {packer} >theirs",
            f"{packer} -d <ours.{kind} | cmp - {source} && {packer} -d <theirs | cmp - {source}",
        )


def example(run: str) -> Path:
    return Path(run.split()[0]).parent / "examples/library"


@contextlib.contextmanager
def library(call: str, run: str, source: Path, _: Path) -> Iterator[Contest]:
    with race.Pool([{}] * 3) as pool:
        yield Contest(f"{example(run)} {call} {source} ours {' '.join(pool.urls)}", script(source, "theirs", pool))


@contextlib.contextmanager
def hub(run: str, source: Path, _: Path) -> Iterator[Contest]:
    """One push over HTTP, until the child has it all. The peer only stores it. Order is not promised."""
    with hubs.serving(run.split()[0], "[[child]]\nname = 'a'\nkind = 'file'\npath = 'ours'") as served:
        post = f"curl -fsS -X POST {served.url}/v1/jobs --upload-file - <{source}"
        is_done = f"curl -fsS {served.url}/v1/jobs/$job | grep -q finished"
        yield Contest(
            f"job=$({post} | cut -d '\"' -f 4); until {is_done}; do sleep 0.01; done",
            f"{sys.executable} {race.HERE}/peers/sqlite_script.py {source} theirs",
            f"export LC_ALL=C; sort {source} >sorted; sort {served.folder}/ours | cmp - sorted",
            server=served.pid,
        )


@contextlib.contextmanager
def jq(run: str, source: Path, _: Path) -> Iterator[Contest]:
    yield Contest(f"{run} --jq '{FILTER}'", f"parallel -qk --pipepart --block -1 -a {source} jq -c '{FILTER}' >theirs")


@contextlib.contextmanager
def cat(flags: str, run: str, source: Path, _: Path) -> Iterator[Contest]:
    yield Contest(f"{run} --exec cat {flags}", f"parallel -k --pipe --block 10M cat <{source} >theirs")


def wait_for(port: int) -> None:
    for _ in range(20_000):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.001)
    sys.exit(f"nothing listens on port {port}")


@contextlib.contextmanager
def worker(kind: str, run: str, _: Path, folder: Path) -> Iterator[Contest]:
    """The same run calls one of our workers, and then gunicorn with a process for each core."""
    ours = {
        "jq": [run.split()[0], "worker", "--listen", "127.0.0.1:19301", "--jq", FILTER],
        "closure": [str(example(run)), "serve", "127.0.0.1:19301"],
    }[kind]
    theirs = [
        sys.executable,
        "-m",
        "gunicorn",
        "-w2",
        "-b127.0.0.1:19302",
        f"--chdir={race.HERE}/peers",
        "gunicorn_app:app",
    ]
    with race.launch(ours, folder) as served, race.launch(theirs, folder):
        wait_for(19301)
        wait_for(19302)
        time.sleep(0.5)  # gunicorn listens before its processes have started
        yield Contest(
            f"{run} --server 127.0.0.1:19301",
            f"{run.replace('ours', 'theirs')} --server 127.0.0.1:19302",
            server=served.pid,
        )


def contest(product: str, stage: Stage, source: Path, has_peer: bool = True) -> list[hubs.Cost]:
    rounds = []
    for index in range(REPEATS):
        with hubs.scratch() as folder, stage(f"{product} run {source} -o ours", source, folder) as sides:
            costs = [hubs.run(["sh", "-c", side], folder) for side in [sides.ours, sides.theirs][: 1 + has_peer]]
            if sides.server:
                costs[0] = replace(costs[0], megabytes=hubs.peak_megabytes(sides.server))
            rounds.append(costs)
            if index == 0 and has_peer:
                hubs.run(["sh", "-c", sides.check], folder)
    return [hubs.median(list(costs)) for costs in zip(*rounds, strict=True)]


def survey(name: str, stage: Stage, shape: str, product: str) -> None:
    small, small_peer = contest(product, stage, shapes.dataset(shape, 1))
    (middle,) = contest(product, stage, shapes.dataset(shape, 10), has_peer=False)
    large, peer = contest(product, stage, shapes.dataset(shape, 100))
    print(
        f"{name:25} 1 MB: {small_peer.seconds / small.seconds:4.1f}x   100 MB: {large.seconds:5.2f} s, peer"
        f" {peer.seconds:5.2f} s, {peer.seconds / large.seconds:4.1f}x, {large.megabytes:3.0f} MB,"
        f" growth {large.seconds / middle.seconds / 10:.2f}",
        flush=True,
    )


def resume(product: str) -> None:
    """A server refuses the record at 90%, which stops the run. The baseline is a whole run."""
    source, times = race.dataset(2_000_000), []
    with race.Pool([{"poison": '{"id":1800000,'}]) as picky, race.Pool([{}] * 3) as pool:
        for _ in range(REPEATS):
            with hubs.scratch() as folder:
                run = [product, "run", str(source), "-o", "ours"]
                race.measure([*run, "--max-rejects", "0", "--server", *picky.urls], folder, hubs.CAP_SECONDS)
                resumed = hubs.run([*run, "--report", "report", "--server", *pool.urls], folder)
                skipped = json.loads((folder / "report").read_text())["records_resumed"]
                if skipped != 1_800_000 or not filecmp.cmp(source, folder / "ours", shallow=False):
                    sys.exit(f"it resumed after {skipped} records, or its output is wrong")
                times.append((resumed, hubs.run([*run[:-1], "whole", "--server", *pool.urls], folder)))
    resumed, whole = (hubs.median(list(costs)) for costs in zip(*times, strict=True))
    print(f"resume at 90%: {resumed.seconds:.2f} s, {resumed.megabytes:.0f} MB; a whole run {whole.seconds:.2f} s")


def hub_start(product: str) -> None:
    """From starting a hub that was killed to its answer about its children. The baseline is an empty one."""
    for documents in (0, 2_000_000):
        with hubs.scratch() as data:
            settings = f"[hub]\ndata_dir = '{data}'\n[[child]]\nname = 'down'\nservers = ['127.0.0.1:1']"
            with hubs.serving(product, settings) as hub:
                if documents:
                    hubs.run([product, "push", str(race.dataset(documents)), "--hub", hub.url], hub.folder)
                    time.sleep(5)  # for it to be sorted into the child's queue
            started = time.perf_counter()
            with hubs.serving(product, settings) as hub:
                hubs.Api(hub.url).call("GET", "/v1/status")
                print(f"hub start with {documents:9,} queued: {time.perf_counter() - started:.3f} s")


STAGES: dict[str, tuple[Stage, list[str]]] = {
    "servers": (servers, list(shapes.TAILS)),
    "jq": (jq, ["tiny", "1-mb", "non-latin"]),
    "cat": (partial(cat, ""), ["tiny", "1-mb", "non-latin"]),
    "persistent-cat": (partial(cat, "--persistent"), ["tiny", "non-latin"]),
    "worker": (partial(worker, "jq"), ["tiny", "non-latin"]),
    "to-parquet": (partial(converting, "parquet"), ["tiny", "non-latin"]),
    "to-csv": (partial(converting, "csv"), ["tiny", "non-latin"]),
    "to-gzip": (partial(packing, "gz"), ["non-latin"]),
    "to-zstd": (partial(packing, "zst"), ["non-latin"]),
    "library-iter": (partial(library, "iter"), ["tiny", "1-mb", "non-latin"]),
    "library-stream": (partial(library, "stream"), ["tiny", "1-mb", "non-latin"]),
    "library-worker": (partial(worker, "closure"), ["tiny", "non-latin"]),
    "hub-http": (hub, ["tiny", "1-mb", "non-latin"]),
}
CASES: dict[str, Callable[[str], None]] = {
    f"{name}/{shape}": partial(survey, f"{name}/{shape}", stage, shape)
    for name, (stage, its_shapes) in STAGES.items()
    for shape in its_shapes
}

if __name__ == "__main__":
    hubs.main(CASES | {"resume": resume, "hub-start": hub_start}, __doc__)
