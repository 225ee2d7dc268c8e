-- One row for each task. Times are in microseconds since 1970, and the JSON is in blobs.
CREATE TABLE "{prefix}tasks" (
    n           INTEGER PRIMARY KEY,
    id          BLOB NOT NULL UNIQUE,
    version     INTEGER NOT NULL,
    state       INTEGER NOT NULL DEFAULT 1, -- queued, running, completed, failed, canceled, expired
    ready       INTEGER NOT NULL,
    queue       TEXT NOT NULL,
    kind        TEXT NOT NULL,
    priority    INTEGER NOT NULL,
    attempt     INTEGER NOT NULL DEFAULT 0,
    token       INTEGER NOT NULL DEFAULT 0,
    owner       TEXT NOT NULL DEFAULT '',
    created_at  INTEGER NOT NULL,
    run_at      INTEGER,
    deadline    INTEGER,
    started_at  INTEGER,
    finished_at INTEGER,
    expires_at  INTEGER,
    wake_at     INTEGER,
    key         BLOB,
    spec        BLOB NOT NULL,
    notes       BLOB,
    checkpoint  BLOB,
    result      BLOB
);

-- Payloads stand apart, because SQLite writes the whole of a row again when any of it changes.
CREATE TABLE "{prefix}task_payloads" (
    task    INTEGER PRIMARY KEY,
    payload BLOB
);

-- An ordinary task is in one of these while it waits, one while it runs, and two once it is finished.
CREATE INDEX "{prefix}tasks_ready" ON "{prefix}tasks" (queue, kind, priority DESC, id) WHERE ready;
CREATE INDEX "{prefix}tasks_wake" ON "{prefix}tasks" (state, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX "{prefix}tasks_finished" ON "{prefix}tasks" (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX "{prefix}tasks_list" ON "{prefix}tasks" (state, queue, kind, id) WHERE state <> 2 AND (NOT ready OR priority <> 0);
CREATE UNIQUE INDEX "{prefix}tasks_key" ON "{prefix}tasks" (kind, key) WHERE key IS NOT NULL;

-- The number of tasks in each queue, kind and state. Belfry adjusts it once for each batch.
CREATE TABLE "{prefix}task_counts" (
    queue TEXT,
    kind  TEXT,
    state INTEGER,
    tasks INTEGER NOT NULL,
    PRIMARY KEY (queue, kind, state)
) WITHOUT ROWID;

-- Deleting is left to a trigger, so that it can be done by hand too.
CREATE TRIGGER "{prefix}tasks_delete" AFTER DELETE ON "{prefix}tasks" BEGIN
    DELETE FROM "{prefix}task_payloads" WHERE task = old.n;
    UPDATE "{prefix}task_counts" SET tasks = tasks - 1 WHERE queue = old.queue AND kind = old.kind AND state = old.state;
END;
