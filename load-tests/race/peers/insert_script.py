"""Stores events by hand, in batched inserts into an indexed table: insert_script.py BACKEND RECORDS

It makes the three events that a run gives each record, and commits 100,000 at a time.
"""

import itertools
import sqlite3
import sys
from collections.abc import Iterator
from datetime import UTC, datetime

import psycopg2
from psycopg2.extras import execute_values

CHUNK = 1000
EVENTS_IN_A_COMMIT = 100_000
TABLE = """
    CREATE TABLE events (time {time} NOT NULL, reference text {collation} NOT NULL, event text NOT NULL,
                         source text NOT NULL, batch text, job text, detail text);
    CREATE INDEX events_by_reference ON events (reference);
"""

Row = tuple[str | None, ...]


def batches(records: int) -> Iterator[list[Row]]:
    def rows() -> Iterator[Row]:
        for first in range(0, records, CHUNK):
            references = [str(number) for number in range(first, first + CHUNK)]
            for event, detail in (("added", None), ("sent", "server 1"), ("processed", None)):
                time = datetime.now(UTC).isoformat()
                for reference in references:
                    yield time, reference, event, "run_machine_12345", None, "chunkrelay-0123456789abcdef", detail

    remaining = rows()
    while batch := list(itertools.islice(remaining, EVENTS_IN_A_COMMIT)):
        yield batch


def main(backend: str, records: int) -> None:
    if backend.startswith("sqlite:"):
        database = sqlite3.connect(backend.removeprefix("sqlite:"))
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -32768;")
        database.executescript(TABLE.format(time="text", collation=""))
        for batch in batches(records):
            with database:
                database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?)", batch)
    else:
        server = psycopg2.connect(backend)
        server.cursor().execute(TABLE.format(time="timestamptz", collation='COLLATE "C"'))
        for batch in batches(records):
            execute_values(server.cursor(), "INSERT INTO events VALUES %s", batch, page_size=1000)
            server.commit()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
