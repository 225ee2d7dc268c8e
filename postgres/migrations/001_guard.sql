CREATE TABLE {schema}.belfry_migrations (
    version integer PRIMARY KEY
);

-- One row for each exclusive schedule. Every row is often rewritten at the same moment, and the
-- spare room lets that happen within its page.
CREATE TABLE {schema}.belfry_guard (
    name    text COLLATE "C" PRIMARY KEY,
    version bigint NOT NULL CHECK (version > 0),
    data    bytea
) WITH (fillfactor = 30);

-- The highest token that MarkRun has seen for each schedule.
CREATE TABLE {schema}.belfry_fences (
    name  text COLLATE "C" PRIMARY KEY,
    token bigint NOT NULL
);

-- The occurrences that MarkRun has recorded. A timestamptz would drop the due time's nanoseconds.
CREATE TABLE {schema}.belfry_marks (
    name        text COLLATE "C",
    manual      boolean,
    due_seconds bigint,
    due_nanos   integer,
    token       bigint NOT NULL,
    repeated    boolean NOT NULL DEFAULT false,
    marked_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (name, manual, due_seconds, due_nanos)
);
CREATE INDEX belfry_marks_age ON {schema}.belfry_marks (marked_at);
