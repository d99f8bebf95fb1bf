"""Inputs of awkward shapes, which no setting was chosen for."""

import json
import os
import random
from collections.abc import Callable
from pathlib import Path

import race

WORDS = "東京 서울 москва القاهرة दिल्ली αθήνα กรุงเทพ ירושלים 🌏".split()
COLUMNS = 200


def text(rng: random.Random, words: int) -> str:
    return json.dumps(" ".join(rng.choices(WORDS, k=words)), ensure_ascii=False)


def cells(rng: random.Random) -> str:
    return ",".join(rng.choice(["", "yes", str(rng.randrange(10**6)), '"a, b"']) for _ in range(COLUMNS - 1))


# What follows a record's id, and how many different ones there are.
TAILS: dict[str, tuple[Callable[[random.Random], str], int]] = {
    "tiny": (lambda _: "}", 1),
    "1-mb": (lambda rng: f',"text":"{rng.randbytes(500_000).hex()}"}}', 5),
    "non-latin": (lambda rng: f',"title":{text(rng, 4)},"text":{text(rng, rng.randint(5, 60))}}}', 2000),
    "wide-csv": (lambda rng: f",{cells(rng)}", 500),
}


def dataset(shape: str, megabytes: int) -> Path:
    is_csv = shape == "wide-csv"
    path = race.CACHE / f"{shape}-{megabytes}.{'csv' if is_csv else 'jsonl'}"
    if not path.exists():
        rng, (tail, count) = random.Random(7), TAILS[shape]
        tails = [tail(rng).encode() for _ in range(count)]
        line = b"%d%s\n" if is_csv else b'{"id":%d%s\n'
        records = (
            megabytes * 10**6 // len(line % (10**5, tails[0] if count == 1 else sorted(tails, key=len)[count // 2]))
        )
        with race.drafting(path) as draft, draft.open("wb") as out:
            if is_csv:
                out.write(",".join(["id", *(f"column_{n}" for n in range(1, COLUMNS))]).encode() + b"\n")
            out.writelines(line % (index, tails[index % count]) for index in range(max(records, 1)))
            out.flush()
            os.fsync(out.fileno())  # or the write-back would land in a timed run
    return path
