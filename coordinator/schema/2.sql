-- What format 2 adds. docs/state.md describes it.

-- The module that owns a kind says what its keys and records are.
CREATE TABLE records (kind TEXT, key BLOB, record BLOB NOT NULL, PRIMARY KEY (kind, key)) WITHOUT ROWID;
