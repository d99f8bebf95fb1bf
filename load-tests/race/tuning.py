#!/usr/bin/env python3
"""Times a run with no flags against a grid of hand settings: tuning.py PATH_TO_CHUNKRELAY

Every setting runs once. The best two and the run with no flags are then repeated in turn, and the
medians are compared.
"""

import itertools
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import race

REPEATS = 3
CAP_SECONDS = 40


@dataclass(frozen=True)
class Kind:
    records: int
    worker: race.Flags
    sizes: list[int]
    concurrencies: list[int]


KINDS = {
    "instant": Kind(2_000_000, {}, [1000, 4000, 16_000], [1, 2, 4]),
    "fixed-cost": Kind(2_000_000, {"slots": 1, "chunk-us": 50_000, "record-us": 10}, [10_000, 20_000, 40_000], [1, 2]),
    "32-at-once": Kind(500_000, {"slots": 32, "chunk-us": 2000, "record-us": 2000}, [50, 200, 1000], [32, 64]),
}


def seconds(product: str, kind: Kind, flags: list[str]) -> float:
    source = race.dataset(kind.records)
    with tempfile.TemporaryDirectory(dir=race.CACHE) as name, race.Pool([kind.worker] * 3) as pool:
        output = Path(name, "output.jsonl")
        words = [product, "run", str(source), "-o", str(output), *flags, "--server", *pool.urls]
        code, wall, _, _ = race.measure(words, Path(name), CAP_SECONDS)
        if code != 0 or race.compare(output, source):
            sys.exit(f"wrong output or exit {code} with {flags}")
    return wall


def main(product: str, names: list[str]) -> None:
    for name in names or KINDS:
        kind = KINDS[name]
        grid = itertools.product(kind.sizes, kind.concurrencies)
        by_hand = [["--chunk-records", str(size), "--concurrency", str(slots)] for size, slots in grid]
        finalists = [[], *sorted(by_hand, key=lambda flags: seconds(product, kind, flags))[:2]]
        rounds = [[seconds(product, kind, flags) for flags in finalists] for _ in range(REPEATS)]
        tuned, *others = (statistics.median(times) for times in zip(*rounds, strict=True))
        best, flags = min(zip(others, finalists[1:], strict=True))
        print(f"{name:11} no flags {tuned:6.2f} s   best {best:6.2f} s   ratio {tuned / best:.2f}   {' '.join(flags)}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    race.isolate()
    main(str(Path(sys.argv[1]).resolve()), sys.argv[2:])
