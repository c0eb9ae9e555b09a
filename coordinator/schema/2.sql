-- What format 2 adds. docs/state.md describes it.

-- The module that owns a kind says what its keys and records are.
CREATE TABLE records (kind TEXT, key BLOB, record BLOB NOT NULL, PRIMARY KEY (kind, key)) WITHOUT ROWID;

-- The digest of what the writer meant to replace. `ccsfs replay --check` compares it with the entry before.
ALTER TABLE journal ADD COLUMN basis BLOB;
