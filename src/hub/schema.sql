-- Version 1 of a hub's data. Times are microseconds since 1970, and "packed" is postcard's format.
--
-- An operation's sequence is (turn << 16) + its place in that turn, where a turn is one block's
-- passage through routing. It orders all operations.

CREATE TABLE hub (
    id TEXT NOT NULL,
    reference_field TEXT NOT NULL,
    is_tracked INTEGER NOT NULL DEFAULT 0,
    spooled TEXT, -- the segment that last took notes from `trail`
    turn INTEGER NOT NULL DEFAULT 0,
    rotation INTEGER NOT NULL DEFAULT 0, -- whose turn it is in round-robin mode
    marked INTEGER NOT NULL DEFAULT 0, -- when `turn` was `marked_turn`
    marked_turn INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE children (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    documents INTEGER NOT NULL DEFAULT 0 -- how many placements name it
) STRICT;

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    batch TEXT,
    connector TEXT,
    documents INTEGER NOT NULL,
    received INTEGER NOT NULL,
    changed INTEGER NOT NULL,
    key TEXT,
    digest INTEGER, -- of the body that came with the key
    is_cancelled INTEGER NOT NULL DEFAULT 0,
    is_dismissed INTEGER NOT NULL DEFAULT 0 -- its rejects no longer keep it from being trimmed
) STRICT;
CREATE UNIQUE INDEX jobs_by_key ON jobs (key) WHERE key IS NOT NULL;
CREATE INDEX jobs_by_batch ON jobs (batch) WHERE batch IS NOT NULL;

-- Lines of JSON. A large block is the file payloads/ID.jsonl, and has no text here.
CREATE TABLE blocks (
    id INTEGER PRIMARY KEY,
    lines INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    hash INTEGER NOT NULL,
    text BLOB
) STRICT;

-- What is still to be routed, in order. A row with no block is a sync.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
    block INTEGER,
    retried BLOB -- packed: for each line, the reject that it tries again
) STRICT;
CREATE INDEX inbox_by_job ON inbox (job);
CREATE INDEX inbox_by_block ON inbox (block);

-- Syncs that have been routed, and wait for earlier jobs to be aggregated.
CREATE TABLE syncs (job INTEGER PRIMARY KEY, last_awaited INTEGER NOT NULL) STRICT;

-- The children's queues. No reference is twice in one parcel. One with no block is a sync.
CREATE TABLE parcels (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    child INTEGER NOT NULL,
    block INTEGER,
    operations INTEGER NOT NULL,
    nonce INTEGER NOT NULL DEFAULT (random()), -- for its requests' keys: ids repeat after a restore
    first_sequence INTEGER,
    batch TEXT,
    result_turn INTEGER, -- set if consolidation made it
    entries BLOB NOT NULL -- packed
) STRICT;
CREATE INDEX parcels_by_child ON parcels (child);
CREATE INDEX parcels_by_block ON parcels (block, child);
CREATE INDEX parcels_by_turn ON parcels (result_turn) WHERE result_turn IS NOT NULL;

-- Parcels that a child has accepted, and not yet finished.
CREATE TABLE acceptances (
    parcel INTEGER PRIMARY KEY,
    status TEXT NOT NULL,
    progress BLOB NOT NULL -- packed
) STRICT;

-- The parcels that each job waits for.
CREATE TABLE waits (
    job INTEGER NOT NULL,
    parcel INTEGER NOT NULL,
    only BLOB, -- packed: the hashes of the references that concern the job, unless all do
    PRIMARY KEY (job, parcel)
) STRICT, WITHOUT ROWID;
CREATE INDEX waits_by_parcel ON waits (parcel);

-- What each child was given of each job.
CREATE TABLE deliveries (
    job INTEGER NOT NULL,
    child INTEGER NOT NULL,
    documents INTEGER NOT NULL DEFAULT 0,
    is_cancelled INTEGER NOT NULL DEFAULT 0,
    child_job TEXT,
    PRIMARY KEY (job, child)
) STRICT, WITHOUT ROWID;

CREATE TABLE rejects (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
    child INTEGER, -- NULL if the hub itself rejected it
    stage TEXT NOT NULL,
    status TEXT NOT NULL,
    is_superseded INTEGER NOT NULL DEFAULT 0, -- only with no child: 1 by an add or a delete, 2 by an update
    is_result INTEGER NOT NULL, -- consolidation made the operation
    is_skipped INTEGER NOT NULL DEFAULT 0,
    sequence INTEGER NOT NULL,
    reference TEXT,
    error TEXT NOT NULL,
    line BLOB
) STRICT;
CREATE INDEX rejects_by_job ON rejects (job);
CREATE INDEX rejects_by_child ON rejects (job, is_skipped, child, status);
CREATE INDEX rejects_at_hub ON rejects (reference) WHERE child IS NULL AND NOT is_superseded;

-- Which children hold each reference. A deleted one has none.
CREATE TABLE placements (
    reference TEXT PRIMARY KEY,
    holders BLOB NOT NULL, -- packed
    route BLOB NOT NULL, -- packed: the hash of each routing field
    latest INTEGER NOT NULL, -- the sequence of its last operation
    digest INTEGER, -- of the aggregate last sent; 0 if that did not arrive
    updates BLOB -- packed, if the last operations were updates: how many, and the sequence before them
) STRICT, WITHOUT ROWID;

-- Children that may still hold a reference, since its delete has not yet succeeded there.
CREATE TABLE leftovers (
    reference TEXT NOT NULL,
    child INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    PRIMARY KEY (reference, child)
) STRICT, WITHOUT ROWID;

-- Events on their way to the tracking spool.
CREATE TABLE trail (
    id INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    event TEXT NOT NULL,
    job INTEGER,
    batch TEXT,
    block INTEGER,
    events INTEGER NOT NULL,
    detail TEXT,
    subject BLOB NOT NULL -- packed
) STRICT;
CREATE INDEX trail_by_block ON trail (block);

-- Consolidation.

CREATE TABLE types (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    documents INTEGER NOT NULL DEFAULT 0,
    stored_by TEXT NOT NULL,
    aggregated_by TEXT NOT NULL
) STRICT;

CREATE TABLE documents (
    id INTEGER PRIMARY KEY,
    reference TEXT NOT NULL UNIQUE,
    type INTEGER NOT NULL,
    sequence INTEGER NOT NULL,
    was_updated INTEGER NOT NULL,
    links BLOB NOT NULL, -- packed
    raw BLOB NOT NULL,
    transformed BLOB
) STRICT;

CREATE TABLE graph (
    last_document INTEGER NOT NULL,
    last_indexed INTEGER NOT NULL -- documents after this one are not yet in `links`
) STRICT;
INSERT INTO graph VALUES (0, 0);

CREATE TABLE links (
    link INTEGER NOT NULL,
    target TEXT NOT NULL,
    source INTEGER NOT NULL,
    PRIMARY KEY (link, target, source)
) STRICT, WITHOUT ROWID;

-- Stored changes whose impact is not yet known.
CREATE TABLE changes (
    id INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    documents INTEGER NOT NULL,
    stored INTEGER NOT NULL,
    seeds BLOB NOT NULL -- packed
) STRICT;
CREATE INDEX changes_by_job ON changes (job, documents, stored);

-- The documents still to be aggregated, and for whom.
CREATE TABLE stale (
    job INTEGER NOT NULL,
    document INTEGER NOT NULL,
    PRIMARY KEY (job, document)
) STRICT, WITHOUT ROWID;
CREATE INDEX stale_by_document ON stale (document);

-- Jobs that have no stale documents of their own, and wait for another's.
CREATE TABLE followers (
    job INTEGER NOT NULL,
    leader INTEGER NOT NULL,
    PRIMARY KEY (job, leader)
) STRICT, WITHOUT ROWID;
