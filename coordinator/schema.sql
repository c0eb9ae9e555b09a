-- Format 1. docs/state.md describes it.

CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- One history. Its path follows a renamed folder, and is NULL once such a folder has brought another history there.
CREATE TABLE files (
    id INTEGER PRIMARY KEY,
    path BLOB UNIQUE,
    continued_by INTEGER
);

-- The entries of one commit share a sequence, which is the id of the first.
CREATE TABLE journal (
    id INTEGER PRIMARY KEY,
    sequence INTEGER NOT NULL,
    file INTEGER,
    path BLOB NOT NULL,
    number INTEGER NOT NULL,
    part INTEGER NOT NULL,
    cause TEXT NOT NULL,
    digest BLOB NOT NULL,
    size INTEGER NOT NULL,
    mode INTEGER NOT NULL,
    time REAL NOT NULL,
    agent TEXT NOT NULL,
    authors BLOB NOT NULL,
    other_path BLOB,
    command TEXT NOT NULL,
    reason TEXT,
    forced INTEGER NOT NULL,
    UNIQUE (file, number, part)
);

CREATE TABLE contents (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    base BLOB,
    data BLOB NOT NULL
);

CREATE TABLE views (path BLOB PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;

CREATE TABLE agents (key TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;

CREATE TABLE refusals (id INTEGER PRIMARY KEY, time REAL NOT NULL, draft BLOB, record BLOB NOT NULL);
