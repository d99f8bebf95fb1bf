"""The least that a hub must do: parse each document, and commit it and its placement to SQLite.

sqlite_script.py INPUT DATABASE. It delivers nothing. Each commit is synced, as the hub's are.
"""

import itertools
import sqlite3
import sys
import zlib

import orjson

DOCUMENTS_IN_A_COMMIT = 10_000
CHILDREN = 3


def main(source: str, path: str) -> None:
    database = sqlite3.connect(path)
    database.executescript("""
        PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;
        CREATE TABLE payloads (id INTEGER PRIMARY KEY, child INTEGER, line BLOB);
        CREATE TABLE placements (reference TEXT PRIMARY KEY, child INTEGER) WITHOUT ROWID;
    """)
    with open(source, "rb") as lines:
        while batch := list(itertools.islice(lines, DOCUMENTS_IN_A_COMMIT)):
            references = [str(orjson.loads(line)["id"]) for line in batch]
            children = [zlib.crc32(reference.encode()) % CHILDREN for reference in references]
            with database:
                database.executemany("INSERT INTO payloads VALUES (NULL, ?, ?)", zip(children, batch, strict=True))
                database.executemany(
                    "INSERT OR REPLACE INTO placements VALUES (?, ?)", zip(references, children, strict=True)
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
