ALTER TABLE "{prefix}migrations" ADD COLUMN compatible_from INTEGER;

-- These go first, so that the update below need not maintain them. The claims and prunes of schema 2
-- name them, and so fail from here on.
DROP INDEX "{prefix}tasks_ready";
DROP INDEX "{prefix}tasks_wake";
DROP INDEX "{prefix}tasks_finished";
DROP INDEX "{prefix}tasks_list";
DROP TRIGGER "{prefix}tasks_delete";

-- Why a queued task waits: ready, scheduled, backing off, held, suspended. It is 0 in other states.
-- The older column ready goes on saying whether this is 1.
ALTER TABLE "{prefix}tasks" ADD COLUMN reason INTEGER NOT NULL DEFAULT 0;
ALTER TABLE "{prefix}tasks" ADD COLUMN rank INTEGER NOT NULL DEFAULT 0;
-- Set for a ready task of priority 0 whose rank is the time in its ID, as most are. The index for
-- claims has those in the order of their IDs, so they need no entry in the index for lists.
ALTER TABLE "{prefix}tasks" ADD COLUMN in_id_order INTEGER NOT NULL DEFAULT 0;
ALTER TABLE "{prefix}tasks" ADD COLUMN format INTEGER NOT NULL DEFAULT 0;
ALTER TABLE "{prefix}tasks" ADD COLUMN keep INTEGER NOT NULL DEFAULT 0;
ALTER TABLE "{prefix}tasks" ADD COLUMN prune_at INTEGER;
-- A task's key is in the column key while the task holds it, and in freed_key afterwards.
ALTER TABLE "{prefix}tasks" ADD COLUMN freed_key BLOB;
ALTER TABLE "{prefix}tasks" ADD COLUMN key_until_claim INTEGER NOT NULL DEFAULT 0;
ALTER TABLE "{prefix}tasks" ADD COLUMN partition TEXT;
ALTER TABLE "{prefix}tasks" ADD COLUMN position INTEGER NOT NULL DEFAULT 0;
ALTER TABLE "{prefix}tasks" ADD COLUMN parent BLOB;
-- Any other payload stands apart, because SQLite writes the whole of a row again when it changes.
ALTER TABLE "{prefix}tasks" ADD COLUMN short_payload BLOB;
-- Rises with each checkpoint that is stored. See the last trigger.
ALTER TABLE "{prefix}tasks" ADD COLUMN checkpoints INTEGER NOT NULL DEFAULT 0;

-- The pragma keeps SQLite from checking and rewriting the application's own views and triggers.
PRAGMA legacy_alter_table = ON;
ALTER TABLE "{prefix}task_payloads" RENAME TO "{prefix}task_long_payloads";
PRAGMA legacy_alter_table = OFF;

UPDATE "{prefix}tasks" SET
    reason = CASE WHEN ready THEN 1 WHEN attempt > 0 THEN 3 ELSE 2 END,
    rank = CASE WHEN ready THEN max(created_at, coalesce(run_at, 0)) * 1000 ELSE 0 END
WHERE state = 1;

-- A plain task is in one of these while it waits, one while it runs, and two once it is finished.
CREATE INDEX "{prefix}tasks_by_rank" ON "{prefix}tasks" (reason, queue, kind, in_id_order, priority DESC, rank, id)
    WHERE reason = 1 OR reason = 4;
CREATE INDEX "{prefix}tasks_running" ON "{prefix}tasks" (wake_at, queue) WHERE state = 2;
CREATE INDEX "{prefix}tasks_by_group" ON "{prefix}tasks" (state, reason, queue, kind, id) WHERE state <> 2 AND in_id_order = 0;
CREATE INDEX "{prefix}tasks_by_prune_time" ON "{prefix}tasks" (keep, CASE keep WHEN 0 THEN finished_at ELSE prune_at END)
    WHERE state > 2;

-- These hold only the tasks that have a timer, a freed key, a parent or a partition.
CREATE INDEX "{prefix}tasks_by_wake" ON "{prefix}tasks" (wake_at) WHERE wake_at IS NOT NULL AND state <> 2;
CREATE INDEX "{prefix}tasks_by_queue_wake" ON "{prefix}tasks" (queue, priority, wake_at) WHERE wake_at IS NOT NULL AND state <> 2;
CREATE INDEX "{prefix}tasks_by_freed_key" ON "{prefix}tasks" (freed_key, id) WHERE freed_key IS NOT NULL;
CREATE INDEX "{prefix}tasks_by_parent" ON "{prefix}tasks" (parent, id) WHERE parent IS NOT NULL;
CREATE INDEX "{prefix}tasks_by_partition" ON "{prefix}tasks" (partition, id) WHERE partition IS NOT NULL;
CREATE INDEX "{prefix}tasks_held" ON "{prefix}tasks" (partition, queue, kind, priority DESC, position) WHERE partition IS NOT NULL AND reason = 4;
-- This leaves out the held tasks of priority 0, which tasks_held has by position. It then stays small, and a
-- commit writes one page for each partition in the place of two.
CREATE INDEX "{prefix}tasks_by_position" ON "{prefix}tasks" (partition, queue, reason > 1, position)
    WHERE partition IS NOT NULL AND state <= 2 AND (reason <> 4 OR priority <> 0);

-- How many of the queued tasks in task_counts wait for each reason. The rest are ready.
CREATE TABLE "{prefix}task_reason_counts" (
    queue  TEXT,
    kind   TEXT,
    reason INTEGER,
    tasks  INTEGER NOT NULL,
    PRIMARY KEY (queue, kind, reason)
) WITHOUT ROWID;

INSERT INTO "{prefix}task_reason_counts"
SELECT queue, kind, reason, count(*) FROM "{prefix}tasks"
WHERE state = 1 AND reason > 1 AND state <> 2 AND in_id_order = 0 GROUP BY reason, queue, kind;

-- The number of tasks in each queue, kind, state and reason. It may be 0.
CREATE VIEW "{prefix}task_groups" (queue, kind, state, reason, tasks) AS
SELECT queue, kind, state, state = 1, CASE state
    WHEN 1 THEN tasks - (SELECT coalesce(sum(r.tasks), 0) FROM "{prefix}task_reason_counts" r WHERE r.queue = c.queue AND r.kind = c.kind)
    ELSE tasks END
FROM "{prefix}task_counts" c
UNION ALL
SELECT queue, kind, 1, reason, tasks FROM "{prefix}task_reason_counts";

-- The metadata in each task's spec, and a copy of it that can be searched.
CREATE VIEW "{prefix}task_spec_metadata" (name, value, id, task) AS
SELECT m.key, m.value, t.id, t.n FROM "{prefix}tasks" t, json_each(CAST(t.spec AS TEXT), '$.metadata') m
WHERE instr(t.spec, CAST('"metadata"' AS BLOB)) AND json_valid(CAST(t.spec AS TEXT));

CREATE TABLE "{prefix}task_metadata" (
    name  TEXT,
    value TEXT,
    id    BLOB,
    task  INTEGER NOT NULL,
    PRIMARY KEY (name, value, id)
) WITHOUT ROWID;

INSERT OR IGNORE INTO "{prefix}task_metadata" SELECT * FROM "{prefix}task_spec_metadata";

-- Steps, output and signals.
CREATE TABLE "{prefix}task_logs" (
    task    BLOB NOT NULL, -- its ID
    log     TEXT NOT NULL,
    item    INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    at      INTEGER,
    data    BLOB,
    UNIQUE (task, log, item)
);

-- Reminders to look at something again.
CREATE TABLE "{prefix}task_marks" (
    id   INTEGER PRIMARY KEY,
    data BLOB
);

-- One row, with the last number that was given to a position, a log item or a mark.
CREATE TABLE "{prefix}task_sequence" (
    last INTEGER NOT NULL
);

INSERT INTO "{prefix}task_sequence" VALUES (0);

-- The state of queues, partitions and stored schedules. Only a queue has a gate.
CREATE TABLE "{prefix}entries" (
    space            TEXT NOT NULL,
    name             TEXT NOT NULL,
    version          INTEGER NOT NULL,
    group_name       TEXT,
    wake_at          INTEGER,
    closed           INTEGER NOT NULL,
    concurrency      INTEGER NOT NULL,
    rate_interval_ns INTEGER NOT NULL,
    rate_burst       INTEGER NOT NULL,
    paid_until_ns    INTEGER,
    data             BLOB,
    UNIQUE (space, name)
);

CREATE INDEX "{prefix}entries_by_group" ON "{prefix}entries" (space, group_name, name) WHERE group_name IS NOT NULL;
CREATE INDEX "{prefix}entries_by_wake" ON "{prefix}entries" (space, wake_at, name) WHERE wake_at IS NOT NULL;

-- What belongs to a task is deleted by a trigger, so that tasks can be deleted by hand too.
CREATE TRIGGER "{prefix}tasks_delete" BEFORE DELETE ON "{prefix}tasks" BEGIN
    DELETE FROM "{prefix}task_long_payloads" WHERE old.short_payload IS NULL AND task = old.n;
    DELETE FROM "{prefix}task_logs" WHERE task = old.id;
    UPDATE "{prefix}task_counts" SET tasks = tasks - 1 WHERE queue = old.queue AND kind = old.kind AND state = old.state;
END;

CREATE TRIGGER "{prefix}tasks_delete_reason" BEFORE DELETE ON "{prefix}tasks" WHEN old.reason > 1 BEGIN
    UPDATE "{prefix}task_reason_counts" SET tasks = tasks - 1 WHERE queue = old.queue AND kind = old.kind AND reason = old.reason;
END;

CREATE TRIGGER "{prefix}tasks_delete_metadata" BEFORE DELETE ON "{prefix}tasks" WHEN instr(old.spec, CAST('"metadata"' AS BLOB)) BEGIN
    DELETE FROM "{prefix}task_metadata"
    WHERE (name, value, id) IN (SELECT name, value, id FROM "{prefix}task_spec_metadata" WHERE task = old.n);
END;

-- Each task's payload, wherever it is kept.
CREATE VIEW "{prefix}task_payloads" (task, payload) AS
SELECT n, coalesce(short_payload, (SELECT payload FROM "{prefix}task_long_payloads" WHERE task = n)) FROM "{prefix}tasks";

-- A process of schema 2 that is still running may submit tasks. It inserts each task, and then
-- its payload. Nothing else inserts into the view, so completing the task there costs other writers nothing.
CREATE TRIGGER "{prefix}schema_2_submit" INSTEAD OF INSERT ON "{prefix}task_payloads" BEGIN
    INSERT INTO "{prefix}task_long_payloads" VALUES (new.task, new.payload);
    UPDATE "{prefix}tasks" SET reason = CASE WHEN ready THEN 1 ELSE 2 END, rank = created_at * 1000 WHERE n = new.task;
    INSERT INTO "{prefix}task_reason_counts" SELECT queue, kind, reason, 1 FROM "{prefix}tasks" WHERE n = new.task AND reason > 1
        ON CONFLICT (queue, kind, reason) DO UPDATE SET tasks = tasks + 1;
    INSERT INTO "{prefix}task_metadata" SELECT * FROM "{prefix}task_spec_metadata" WHERE task = new.task;
END;

-- Its updates must fail. Each of them names the column checkpoint, and none counts that in checkpoints.
-- Later releases name the column only to store a checkpoint, so their other updates run no trigger.
CREATE TRIGGER "{prefix}schema_2_update" BEFORE UPDATE OF checkpoint ON "{prefix}tasks" WHEN new.checkpoints = old.checkpoints BEGIN
    SELECT RAISE(FAIL, 'the tables are at version 3, in which this release of Belfry can only read and submit tasks: upgrade Belfry');
END;
