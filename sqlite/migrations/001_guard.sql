CREATE TABLE "{prefix}migrations" (
    version INTEGER PRIMARY KEY
);

-- One row for each exclusive schedule.
CREATE TABLE "{prefix}guard" (
    name    TEXT PRIMARY KEY,
    version INTEGER NOT NULL CHECK (typeof(version) = 'integer' AND version > 0),
    data    BLOB
) WITHOUT ROWID;
