-- Format 1. docs/reference/formats.md describes it.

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

-- Content as a commit left it, until it is packed. With a base, `data` is what was appended to that content.
CREATE TABLE raw (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    base BLOB,
    sequence INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX raw_by_base ON raw (base) WHERE base IS NOT NULL;

-- A base is always packed too, and has a lower id. chains.py has the forms.
CREATE TABLE packed (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    form INTEGER NOT NULL,
    base BLOB,
    appends INTEGER NOT NULL,
    data BLOB NOT NULL
);
CREATE INDEX packed_by_base ON packed (base) WHERE base IS NOT NULL;

CREATE VIEW contents AS
SELECT digest, form, base, appends, data FROM packed UNION ALL SELECT digest, 0, base, 0, data FROM raw;

-- Purged content that a file may still hold. Reading that file does not store it again.
CREATE TABLE purged (digest BLOB PRIMARY KEY) WITHOUT ROWID;

-- Content that a purge had to leave for another path's sake. It goes when that path is purged too.
CREATE TABLE released (digest BLOB, path BLOB, PRIMARY KEY (digest, path)) WITHOUT ROWID;

CREATE TABLE views (path BLOB PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;

CREATE TABLE agents (key TEXT PRIMARY KEY, record BLOB NOT NULL) WITHOUT ROWID;

CREATE TABLE refusals (id INTEGER PRIMARY KEY, time REAL NOT NULL, draft BLOB, record BLOB NOT NULL);
