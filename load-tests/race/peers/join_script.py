"""A first load of linked documents by hand: insert, index, join and write JSON.

join_script.py INPUT DATABASE OUTPUT. It loads in one synced transaction, and keeps nothing with
which to follow a later change.
"""

import itertools
import os
import sqlite3
import sys
from collections.abc import Iterator
from operator import itemgetter

import orjson

JOIN = """
    SELECT album.id, album.body, artist.body, track.body, genre.id, genre.body
    FROM documents album
    LEFT JOIN documents artist ON artist.id = album.artist_id
    LEFT JOIN documents track ON track.album_id = album.id
    LEFT JOIN documents genre ON genre.id = track.genre_id
    WHERE album.type = 'album' ORDER BY album.id, track.id
"""


def rows(source: str) -> Iterator[tuple[str | bytes | None, ...]]:
    with open(source, "rb") as lines:
        for line in lines:
            document = orjson.loads(line)
            links = document.get("artist_id"), document.get("album_id"), document.get("genre_id")
            yield document["id"], document["type"], *links, line


def main(source: str, path: str, output: str) -> None:
    database = sqlite3.connect(path)
    database.executescript("""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;
        CREATE TABLE documents (id TEXT, type TEXT, artist_id TEXT, album_id TEXT, genre_id TEXT, body BLOB);
    """)
    with database:
        database.executemany("INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?)", rows(source))
        database.execute("CREATE UNIQUE INDEX by_id ON documents (id)")
        database.execute("CREATE INDEX by_album ON documents (album_id)")
    with open(output, "wb") as out:
        for _, group in itertools.groupby(database.execute(JOIN), itemgetter(0)):
            joined = list(group)
            album, artist = orjson.loads(joined[0][1]), orjson.loads(joined[0][2])
            genres = {row[4]: row[5] for row in joined if row[4]}
            whole = {
                "id": album["id"],
                "title": album["title"],
                "artist": artist["name"],
                "tracks": [orjson.loads(row[3])["name"] for row in joined if row[3]],
                "genres": [orjson.loads(genres[genre])["name"] for genre in sorted(genres)],
            }
            out.write(orjson.dumps(whole, option=orjson.OPT_APPEND_NEWLINE))
        out.flush()
        os.fsync(out.fileno())


if __name__ == "__main__":
    main(*sys.argv[1:])
