-- What format 2 adds. docs/reference/formats.md describes it.

-- The module that owns a kind says what its keys and records are.
CREATE TABLE records (kind TEXT, key BLOB, record BLOB NOT NULL, PRIMARY KEY (kind, key)) WITHOUT ROWID;

-- The digest of what the writer meant to replace. `ccsfs replay --check` compares it with the entry before.
ALTER TABLE journal ADD COLUMN basis BLOB;

-- Provenance: the spec's digest in hexadecimal with its name, and `trails.Inputs`.
ALTER TABLE journal ADD COLUMN spec TEXT;
ALTER TABLE journal ADD COLUMN inputs BLOB;

-- An agent that has read something, or whose descendants have. `TrailRow` has the columns.
CREATE TABLE trails (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL,
    label TEXT NOT NULL,
    role TEXT NOT NULL,
    parent INTEGER,
    launcher INTEGER,
    tick INTEGER NOT NULL,
    total INTEGER NOT NULL,
    wide INTEGER NOT NULL,
    ended INTEGER,
    unlisted_from INTEGER NOT NULL,
    unlisted_to INTEGER NOT NULL,
    lost INTEGER NOT NULL
);
CREATE INDEX trails_by_parent ON trails (parent);
CREATE INDEX trails_by_launcher ON trails (launcher) WHERE launcher IS NOT NULL;
CREATE INDEX running_trails ON trails (key) WHERE ended IS NULL;

-- A run of one trail's reads, under the tick of the last.
CREATE TABLE reads (tick INTEGER PRIMARY KEY, trail INTEGER NOT NULL, data BLOB NOT NULL);
CREATE INDEX reads_by_trail ON reads (trail);
