#!/usr/bin/env python3
"""Times a hub that consolidates: consolidation.py PATH_TO_CHUNKRELAY [ordered | shuffled]...

A first load is raced against a script that joins in SQLite, and the two outputs are compared. Then
single changes are timed, each from its push to the end of a sync. PEERS_PYTHON names the peer's Python.
"""

import json
import random
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import hubs
import race

REPEATS = 3
CHANGES = 200
GENRES = 25
SETTINGS = """
[[child]]
name = "east"
kind = "file"
path = "albums.jsonl"

[consolidate.types.artist]
[consolidate.types.genre]
[consolidate.types.track]
links = { album = "album_id", genre = "genre_id" }

[consolidate.types.album]
links = { artist = "artist_id" }
gather = { artist = ["->artist"], tracks = ["<-track.album"], genres = ["<-track.album", "->genre"] }
aggregate = "{id, title, artist: .artist[0].name, tracks: [.tracks[].name], genres: [.genres[].name]}"
forward = ["east"]
"""


def catalogue(documents: int) -> Iterator[dict[str, str | int]]:
    """One in fifty is an artist and one in ten an album. Most of the rest are the albums' tracks."""
    rng, artists, albums = random.Random(1), documents // 50, documents // 10
    tracks = documents - artists - albums - GENRES
    words = "blue night river stone électrique fire sleep road 雨 golden paper winter".split()

    def named(kind: str, number: int, field: str = "name") -> dict[str, str | int]:
        return {"id": f"{kind}-{number}", "type": kind, field: " ".join(rng.choices(words, k=3))}

    yield from (named("genre", number) for number in range(GENRES))
    yield from (named("artist", number) for number in range(artists))
    for number in range(albums):
        yield named("album", number, "title") | {"artist_id": f"artist-{rng.randrange(artists)}"}
    for number in range(tracks):
        links = {"album_id": f"album-{number * albums // tracks}", "genre_id": f"genre-{rng.randrange(GENRES)}"}
        yield named("track", number) | links | {"ms": rng.randrange(60_000, 600_000)}


def dataset(documents: int, order: str) -> Path:
    path = race.CACHE / f"linked-{documents}-{order}.jsonl"
    if not path.exists():
        lines = [json.dumps(each, ensure_ascii=False, separators=(",", ":")) + "\n" for each in catalogue(documents)]
        if order == "shuffled":
            random.Random(2).shuffle(lines)
        with race.drafting(path) as draft:
            draft.write_text("".join(lines), encoding="utf-8")
    return path


def first_load(product: str, source: Path) -> tuple[hubs.Cost, hubs.Cost]:
    with hubs.serving(product, SETTINGS) as hub:
        ours, forwarded = hub.push(source), (hub.folder / "albums.jsonl").read_bytes()
    with hubs.scratch() as folder:
        theirs = hubs.run_peer("join_script.py", folder, source, "peer.db", "albums.jsonl")
        if sorted(forwarded.splitlines()) != sorted((folder / "albums.jsonl").read_bytes().splitlines()):
            sys.exit("the two outputs differ")
    return ours, theirs


def one_change(product: str, documents: int, order: str) -> None:
    rng, times = random.Random(3), []
    with hubs.serving(product, SETTINGS) as hub:
        hub.push(dataset(documents, order))
        api = hubs.Api(hub.url)
        with (hub.folder / "albums.jsonl").open("rb") as child:
            child.read()
            for nth in range(CHANGES):
                change = {"id": f"track-{rng.randrange(documents // 2)}", "_op": "update", "name": f"take {nth}"}
                start = time.perf_counter()
                api.call("POST", "/v1/jobs", json.dumps(change).encode())
                api.sync()
                times.append((time.perf_counter() - start) * 1000)
                if [f"take {nth}" in json.loads(line)["tracks"] for line in child] != [True]:
                    sys.exit("the change did not arrive, or not alone")
        middle, high = statistics.median(times), statistics.quantiles(times, n=100)[98]
        print(f"one change among {documents:9,}: median {middle:.1f} ms, 99th percentile {high:.1f} ms", end="")
        print(f"   {hubs.peak_megabytes(hub.pid):.0f} MB", flush=True)


def main(product: str, orders: list[str]) -> None:
    for order in orders:
        hubs.compare(order, [first_load(product, dataset(1_000_000, order)) for _ in range(REPEATS)])
    for documents in (100_000, 1_000_000):
        one_change(product, documents, orders[-1])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    race.isolate()
    main(str(Path(sys.argv[1]).resolve()), sys.argv[2:] or ["ordered", "shuffled"])
