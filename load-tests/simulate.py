#!/usr/bin/env python3
"""Runs the schedule's simulation at length, or shows that it catches planted bugs."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TEST = ["cargo", "test", "--release", "-q", "-p", "chunkrelay-actors", "--lib", "every_record_settles_once"]


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug("failures during an outage count against a record", "evidence.rs", "success > self.failed_as_of", "true"),
    Bug("no memory is set aside for replies", "lanes.rs", "<= window_bytes\n", "<= usize::MAX\n"),
    Bug(
        "the chunks of a worker actor that panicked are forgotten",
        "attempts.rs",
        "attempt.server == server",
        "attempt.server != server",
    ),
]


def simulate(root: Path, first: int, end: int) -> subprocess.CompletedProcess[str]:
    env = os.environ | {"SIMULATION_SEEDS": f"{first}..{end}"}
    return subprocess.run([*TEST, "--", "--nocapture"], cwd=root, env=env, capture_output=True, text=True, check=False)


def run_seeds(seeds: int) -> bool:
    subprocess.run([*TEST, "--no-run"], cwd=ROOT, check=True)
    cores = os.cpu_count() or 1
    shares = list(pairwise(seeds * core // cores for core in range(cores + 1)))
    with ThreadPoolExecutor(cores) as threads:
        results = list(threads.map(lambda share: simulate(ROOT, *share), shares))
    for result in results:
        print(result.stderr if result.returncode else "\n".join(re.findall(r"\d+ of \d+ runs.*", result.stdout)))
    return not any(result.returncode for result in results)


def is_caught(bug: Bug, copy: Path) -> bool:
    path = copy / "actors/src/schedule" / bug.file
    source = path.read_text()
    if source.count(bug.right) != 1:
        sys.exit(f"{bug.file} no longer holds {bug.right!r} once; update the bug")
    path.write_text(source.replace(bug.right, bug.wrong))
    result = simulate(copy, 0, 2000)
    path.write_text(source)
    caught = re.search(r"seed \d+: .{0,100}", result.stderr)
    print(f"{bug.name}\n  {caught[0] if caught else 'NOT CAUGHT ' + result.stderr}")
    return caught is not None


def plant_bugs() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(ROOT, Path(folder, "copy"), ignore=shutil.ignore_patterns("target", ".git")))
        caught = [is_caught(bug, copy) for bug in BUGS]
    return all(caught)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1_000_000, help="default: %(default)s")
    parser.add_argument("--plant-bugs", action="store_true", help="plant each bug in turn, in a copy of the source")
    args = parser.parse_args()
    sys.exit(0 if (plant_bugs() if args.plant_bugs else run_seeds(args.seeds)) else 1)


if __name__ == "__main__":
    main()
