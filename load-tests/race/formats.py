#!/usr/bin/env python3
"""Races other files and APIs against peers/formats_script.py: formats.py PATH_TO_CHUNKRELAY [WORKLOAD...]

Run it with a Python that has peers/requirements.txt. The workers answer at once, the runs take
turns, and the two outputs must hold the same records.
"""

import csv
import gzip
import shutil
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import orjson
import race

REPEATS = 5
CAP_SECONDS = 120


@dataclass(frozen=True)
class Workload:
    records: int
    extension: str
    chunk: int
    embeds: bool = False


WORKLOADS = {
    "embeddings": Workload(100_000, "jsonl", 64, embeds=True),
    "csv": Workload(1_000_000, "csv", 5000),
    "gzip": Workload(1_000_000, "jsonl.gz", 5000),
    "parquet": Workload(1_000_000, "parquet", 5000),
}


def convert(lines: Path, target: Path, extension: str) -> None:
    if extension == "parquet":
        import pyarrow.json
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.json.read_json(lines), target, row_group_size=100_000)
    elif extension == "csv":
        with lines.open("rb") as source, target.open("w", newline="", encoding="utf-8") as out:
            writer = csv.DictWriter(out, ["id", "sku", "title", "price", "in_stock", "tags", "description"])
            writer.writeheader()
            writer.writerows(record | {"tags": ", ".join(record["tags"])} for record in map(orjson.loads, source))
    else:
        with lines.open("rb") as source, gzip.open(target, "wb", 6) as packed:
            shutil.copyfileobj(source, packed)


def dataset(load: Workload) -> Path:
    lines = race.dataset(load.records)
    path = lines.with_suffix(f".{load.extension}")
    if not path.exists():
        with race.drafting(path) as draft:
            convert(lines, draft, load.extension)
    return path


def hold_the_same(one: Path, other: Path) -> bool:
    with one.open("rb") as ours, other.open("rb") as theirs:
        return all(a == b or orjson.loads(a) == orjson.loads(b) for a, b in zip(ours, theirs, strict=True))


def one_round(product: str, load: Workload, checks: bool) -> list[tuple[float, int]]:
    """Seconds and peak memory of chunkrelay, and then of the script."""
    source, size = str(dataset(load)), str(load.chunk)
    with tempfile.TemporaryDirectory(dir=race.CACHE) as name, race.Pool([{}] * 3) as pool:
        api = ["--api", "openai-embeddings", "--field", "description"] if load.embeds else []
        script = [sys.executable, str(race.HERE / "peers/formats_script.py"), "embed" if load.embeds else "echo"]
        runs = [
            race.measure(words, Path(name), CAP_SECONDS)
            for words in (
                [product, "run", source, "-o", "ours", "--chunk-records", size, *api, "--server", *pool.urls],
                [*script, source, "theirs", size, *pool.urls],
            )
        ]
        if any(code != 0 for code, *_ in runs) or (
            checks and not hold_the_same(Path(name, "ours"), Path(name, "theirs"))
        ):
            sys.exit(f"a run failed or the outputs differ:\n{Path(name, 'log').read_text()}")
    return [(wall, rss) for _, wall, _, rss in runs]


def main(product: str, names: list[str]) -> None:
    for name in names or WORKLOADS:
        rounds = [one_round(product, WORKLOADS[name], checks=index == 0) for index in range(REPEATS)]
        ours, theirs = (statistics.median(wall for wall, _ in runs) for runs in zip(*rounds, strict=True))
        memory = max(runs[0][1] for runs in rounds) / 1e6
        print(f"{name:11} chunkrelay {ours:5.2f} s {memory:4.0f} MB  script {theirs:5.2f} s  x{theirs / ours:.1f}")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    race.isolate()
    main(str(Path(sys.argv[1]).resolve()), sys.argv[2:])
