-- Version 3 adds reasons, ranks, partitions, retention, logs, marks and entries. It rewrites no task
-- but those that are backing off.
--
-- Processes of the release that knew version 2 may still be running. They can go on reading and
-- submitting, so every column that they name keeps its meaning, and each new one has a default that
-- suits their tasks. Triggers refuse their claims, updates and prunes.

-- At a stricter level, the statements after LOCK TABLE would miss what others wrote before the lock was granted.
DO $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'version 3 cannot be applied at the isolation level %: use BEGIN ISOLATION LEVEL READ COMMITTED',
            current_setting('transaction_isolation');
    END IF;
END
$$;

-- While this waits for a lock, everyone else who needs that table waits behind it. So the server must
-- notice if the client has gone, which by default it does only when it next answers.
DO $$
BEGIN
    SET LOCAL client_connection_check_interval = '1s';
EXCEPTION WHEN invalid_parameter_value THEN
    NULL; -- a server on Windows refuses the setting, and must still migrate
END
$$;

ALTER TABLE {schema}.belfry_migrations ADD COLUMN compatible_from integer;

-- A search by partition, parent or metadata goes through this table, which has a hash of each. An
-- index on belfry_tasks would need a new entry at every claim and every completion.
CREATE TABLE {schema}.belfry_task_tags (
    tag  bigint NOT NULL,
    task uuid NOT NULL
);
ALTER TABLE {schema}.belfry_task_tags REPLICA IDENTITY FULL; -- or a publication would forbid deletes

-- These two functions give the same tags as tags.go does.
CREATE FUNCTION {schema}.belfry_tag(name text, value text) RETURNS bigint LANGUAGE sql STABLE STRICT
RETURN ('x' || encode(substr(sha256(convert_to(name, 'UTF8') || decode('00', 'hex') || convert_to(value, 'UTF8')), 1, 8), 'hex'))::bit(64)::bigint;

CREATE FUNCTION {schema}.belfry_metadata_tags(spec bytea) RETURNS bigint[] LANGUAGE plpgsql STABLE SET search_path = {schema} AS $$
DECLARE
    encoded text;
BEGIN
    encoded := convert_from(spec, 'UTF8');
    IF strpos(encoded, E'\\u') > 0 THEN
        -- Text cannot hold a NUL, so the characters 0 and 1 become the pairs 1 1 and 1 2.
        encoded := replace(replace(replace(encoded, E'\\\\', E'\\u005c'), E'\\u0001', E'\\u0001\\u0002'), E'\\u0000', E'\\u0001\\u0001');
        -- A database in SQL_ASCII cannot read escapes beyond ASCII, of which Go writes these three.
        encoded := replace(replace(replace(encoded, E'\\u2028', E'\xe2\x80\xa8'), E'\\u2029', E'\xe2\x80\xa9'), E'\\ufffd', E'\xef\xbf\xbd');
    END IF;
    RETURN ARRAY(SELECT belfry_tag('metadata ' || key, value) FROM json_each_text(encoded::json -> 'metadata'));
EXCEPTION WHEN data_exception OR feature_not_supported THEN
    RETURN NULL; -- a damaged spec must not stop a migration or a prune
END
$$;

-- Parsing the metadata takes longer than all the rest, so it is done while others can still write.
INSERT INTO {schema}.belfry_task_tags
SELECT unnest({schema}.belfry_metadata_tags(spec)), id FROM {schema}.belfry_tasks WHERE position('"metadata"' IN spec) > 0;
CREATE INDEX belfry_task_tags_tag ON {schema}.belfry_task_tags (tag, task);
ANALYZE {schema}.belfry_task_tags;

LOCK TABLE {schema}.belfry_tasks;

-- Catch up with the tasks that were inserted or deleted meanwhile. A full join is never a nested loop,
-- whatever the statistics say.
WITH unmatched AS MATERIALIZED (
    SELECT id, tag, task FROM (SELECT id FROM {schema}.belfry_tasks WHERE position('"metadata"' IN spec) > 0) tasks
    FULL JOIN {schema}.belfry_task_tags ON task = id WHERE id IS NULL OR task IS NULL
), of_deleted_tasks AS (
    DELETE FROM {schema}.belfry_task_tags WHERE ctid = ANY (ARRAY(
        SELECT tags.ctid FROM unmatched u, LATERAL (SELECT ctid FROM {schema}.belfry_task_tags WHERE tag = u.tag AND task = u.task OFFSET 0) tags))
)
INSERT INTO {schema}.belfry_task_tags
SELECT unnest({schema}.belfry_metadata_tags((SELECT spec FROM {schema}.belfry_tasks WHERE id = u.id))), id FROM unmatched u WHERE task IS NULL;

DROP FUNCTION {schema}.belfry_count_tasks() CASCADE;
DROP TABLE {schema}.belfry_task_counts;
DROP INDEX {schema}.belfry_tasks_ready, {schema}.belfry_tasks_finished, {schema}.belfry_tasks_list;

-- A claim and a completion each add an entry beside the task's first. Room on its page makes a worker
-- about 7% faster. More room would gain nothing, and slow a bulk insert.
ALTER INDEX {schema}.belfry_tasks_pkey SET (fillfactor = 50);

-- These are NULL where they do not apply, which costs an update less than any value does.
ALTER TABLE {schema}.belfry_tasks
    ADD rank            bigint NOT NULL DEFAULT 0,
    ADD prune_at        timestamptz,
    ADD position        bigint,
    ADD payload_size    integer,            -- of a payload that is in belfry_task_payloads
    ADD format          smallint DEFAULT 0, -- NULL if the older release has inserted the row since this migration
    ADD keep            smallint,
    ADD reason          smallint,           -- for a queued task that is not ready; NULL is then 2, scheduled
    ADD key_until_claim boolean,
    ADD listed_by_rank  boolean,            -- see belfry_tasks_list
    ADD parent          uuid,
    ADD partition       text COLLATE "C",
    ADD released_key    bytea;              -- the key moves here when the task stops holding it
ALTER TABLE {schema}.belfry_tasks ALTER format DROP DEFAULT, ALTER priority SET DEFAULT 0;

UPDATE {schema}.belfry_tasks SET reason = 3 WHERE state = 1 AND NOT ready AND attempt > 0;

-- Besides the primary key, an ordinary task is in one index while it waits, in one while it runs,
-- and in two once it is finished.
--
-- A hash stands for the names, since keys of fixed width make a bulk insert a tenth quicker.
CREATE INDEX belfry_tasks_ready ON {schema}.belfry_tasks (hashtextextended(kind, hashtextextended(queue, 0)), priority DESC, rank, id)
    INCLUDE (queue, kind) WHERE ready;
CREATE INDEX belfry_tasks_due ON {schema}.belfry_tasks (queue, priority DESC, wake_at) WHERE wake_at IS NOT NULL AND state <> 2;
CREATE INDEX belfry_tasks_prune ON {schema}.belfry_tasks (coalesce(keep, 0), (CASE WHEN keep > 0 THEN prune_at ELSE finished_at END)) WHERE state > 2;
CREATE INDEX belfry_tasks_released_key ON {schema}.belfry_tasks (released_key, id) WHERE released_key IS NOT NULL;

-- This leaves out the tasks that another index can list. A ready task is listed_by_rank if its
-- priority is 0 and its rank is the first half of its ID, since belfry_tasks_ready then has it in the
-- order of IDs. Running tasks are in belfry_tasks_wake, and few enough to sort. A hash stands for
-- the names because every completion adds an entry here, and numbers are quicker to compare.
CREATE INDEX belfry_tasks_list ON {schema}.belfry_tasks
    ((CASE WHEN ready THEN 11 WHEN state = 1 THEN 10 + coalesce(reason, 2) ELSE 10 * state END), (hashtext(queue) # hashtext(kind)), id)
    WHERE (ready AND listed_by_rank) IS NOT TRUE AND (state <> 2 OR wake_at IS NULL);

-- The tasks of a partition that are ready or running come first, at 0.
CREATE INDEX belfry_tasks_partition ON {schema}.belfry_tasks (partition, queue, (CASE WHEN ready OR state = 2 THEN 0 ELSE position END))
    WHERE partition IS NOT NULL AND state < 3;
CREATE INDEX belfry_tasks_held_by_rank ON {schema}.belfry_tasks (queue, kind, priority DESC, rank) WHERE reason = 4 AND NOT ready;
CREATE INDEX belfry_tasks_held ON {schema}.belfry_tasks (partition, queue, kind, priority DESC, position)
    WHERE partition IS NOT NULL AND reason = 4;

-- The payloads that would make up most of a task's row, which is written anew at every change.
CREATE TABLE {schema}.belfry_task_payloads (
    task uuid PRIMARY KEY,
    data bytea NOT NULL
);
ALTER TABLE {schema}.belfry_task_payloads ALTER data SET STORAGE EXTERNAL;

CREATE TABLE {schema}.belfry_task_logs (
    task       uuid,
    item       bigint,
    attempt    bigint NOT NULL,
    written_at timestamptz,
    log        text COLLATE "C",
    data       bytea,
    PRIMARY KEY (task, log, item)
);
ALTER TABLE {schema}.belfry_task_logs ALTER data SET STORAGE EXTERNAL;

CREATE TABLE {schema}.belfry_task_marks (
    id   bigint PRIMARY KEY,
    data bytea
) WITH (vacuum_index_cleanup = true);

-- One row for each queue, partition or stored schedule that has state of its own. A row with
-- version 0 stands for an entry that does not exist, so that there is something to lock.
CREATE TABLE {schema}.belfry_entries (
    version       bigint NOT NULL DEFAULT 0,
    wake_at       timestamptz,
    concurrency   bigint NOT NULL DEFAULT 0,
    rate_interval bigint NOT NULL DEFAULT 0, -- in nanoseconds
    rate_burst    bigint NOT NULL DEFAULT 0,
    paid_until    bigint NOT NULL DEFAULT 0, -- in nanoseconds since 1970
    closed        boolean NOT NULL DEFAULT false,
    space         text COLLATE "C",
    name          text COLLATE "C",
    group_name    text COLLATE "C" NOT NULL DEFAULT '',
    data          bytea,
    PRIMARY KEY (space, name)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02, vacuum_index_cleanup = true);
CREATE INDEX belfry_entries_wake ON {schema}.belfry_entries (space, wake_at, name) WHERE wake_at IS NOT NULL;
CREATE INDEX belfry_entries_group ON {schema}.belfry_entries (space, group_name, name) WHERE group_name <> '';

-- Every statement that writes tasks adds a few rows here, which stay for about a minute. They say how
-- the counts have changed, and where in the indexes there is something new. Writers only insert, so
-- they never wait for each other. With xid, a reader finds exactly the rows that an earlier snapshot
-- of its own could not see, in whatever order their transactions committed.
CREATE TABLE {schema}.belfry_task_changes (
    xid              xid8 NOT NULL DEFAULT pg_current_xact_id(),
    tasks            bigint NOT NULL DEFAULT 0, -- how many more there are of this state, reason, queue and kind
    highest_priority bigint,                    -- these three bound the tasks that were written as ready
    lowest_priority  bigint,
    first_rank       bigint,
    first_wake       timestamptz,               -- the earliest wake_at written in this state, or this space
    first_mark       bigint,
    state            smallint,
    reason           smallint,
    left_phase       smallint,                  -- the state and reason that has as many fewer, as 10 * state + reason
    unknown          boolean,                   -- anything may have changed
    queue            text COLLATE "C",
    kind             text COLLATE "C",
    space            text COLLATE "C"
) WITH (vacuum_index_cleanup = true);
ALTER TABLE {schema}.belfry_task_changes REPLICA IDENTITY FULL;
CREATE INDEX belfry_task_changes_xid ON {schema}.belfry_task_changes (xid);

-- The sums of the changes that the snapshot belfry_task_folds.folded can see.
CREATE TABLE {schema}.belfry_task_totals (
    tasks  bigint NOT NULL,
    state  smallint,
    reason smallint,
    queue  text COLLATE "C",
    kind   text COLLATE "C",
    PRIMARY KEY (queue, kind, state, reason)
) WITH (fillfactor = 50);

-- The totals can be trusted while this has one row, and written_by is that row's xmin. A restore
-- breaks the second condition, and a write by hand the first. The tasks are then counted afresh.
CREATE TABLE {schema}.belfry_task_folds (
    written_by xid8,
    folded     pg_snapshot,
    expiring   pg_snapshot, -- the changes that this can see are deleted at expires_at
    expires_at timestamptz,
    deleted    pg_snapshot  -- and those that this can see have been
);
ALTER TABLE {schema}.belfry_task_folds REPLICA IDENTITY FULL;

INSERT INTO {schema}.belfry_task_totals
SELECT count(*), state, CASE WHEN ready THEN 1 WHEN state = 1 THEN coalesce(reason, 2) ELSE 0 END, queue, kind FROM {schema}.belfry_tasks GROUP BY 2, 3, 4, 5;
INSERT INTO {schema}.belfry_task_folds VALUES (pg_current_xact_id(), '1:1:', '1:1:', now(), '1:1:');

-- The number of tasks in a queue, kind and state is the sum of its rows here.
CREATE VIEW {schema}.belfry_task_counts AS
SELECT tasks, state, queue, kind, reason FROM {schema}.belfry_task_totals
UNION ALL
SELECT moves.tasks, moves.state::smallint, queue, kind, moves.reason::smallint FROM {schema}.belfry_task_folds, LATERAL (
    SELECT * FROM {schema}.belfry_task_changes WHERE xid >= pg_snapshot_xmax(folded)
    UNION ALL
    SELECT * FROM {schema}.belfry_task_changes WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(folded)))
    OFFSET 0
) unfolded, LATERAL (VALUES (tasks, state, reason), (-tasks, left_phase / 10, left_phase % 10)) moves (tasks, state, reason)
WHERE moves.tasks <> 0 AND moves.state IS NOT NULL;

-- Belfry's own inserts and updates keep the tables above in step. These triggers do so for all others.
CREATE FUNCTION {schema}.belfry_task_inserted() RETURNS trigger LANGUAGE plpgsql SET search_path = {schema} AS $$
BEGIN
    INSERT INTO belfry_task_changes (tasks, state, reason, queue, kind, highest_priority, lowest_priority, first_rank, first_wake)
    VALUES (1, NEW.state, CASE WHEN NEW.ready THEN 1 WHEN NEW.state = 1 THEN coalesce(NEW.reason, 2) ELSE 0 END, NEW.queue, NEW.kind,
        NEW.priority, NEW.priority, CASE WHEN NEW.ready THEN NEW.rank END, NEW.wake_at);
    IF position('"metadata"' IN NEW.spec) > 0 THEN
        INSERT INTO belfry_task_tags SELECT unnest(belfry_metadata_tags(NEW.spec)), NEW.id;
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER inserted AFTER INSERT ON {schema}.belfry_tasks FOR EACH ROW WHEN (NEW.format IS NULL)
    EXECUTE FUNCTION {schema}.belfry_task_inserted();

-- Only their text tells the older release's statements from a person's.
CREATE FUNCTION {schema}.belfry_refuse_older_release() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_query() LIKE ANY (ARRAY[
        'UPDATE %belfry_tasks SET %expires_at = statement_timestamp() + $4::interval%',
        'WITH updated AS (%belfry_tasks t SET version = w.version, state = w.state, ready = w.ready, attempt%',
        'WITH deleted AS (%belfry_tasks WHERE finished_at < $1 ORDER BY finished_at LIMIT $2 FOR UPDATE SKIP LOCKED%'
    ]) THEN
        RAISE 'the tables are at version 3, in which this release of Belfry can only read and submit tasks: upgrade Belfry';
    END IF;
END
$$;

CREATE FUNCTION {schema}.belfry_tasks_updated() RETURNS trigger LANGUAGE plpgsql SET search_path = {schema} AS $$
BEGIN
    PERFORM belfry_refuse_older_release();
    INSERT INTO belfry_task_folds DEFAULT VALUES;
    INSERT INTO belfry_task_changes (unknown) VALUES (true);
    RETURN NULL;
END
$$;
CREATE TRIGGER updated BEFORE UPDATE ON {schema}.belfry_tasks
    WHEN (current_setting('belfry.writing', true) IS DISTINCT FROM 'on')
    EXECUTE FUNCTION {schema}.belfry_tasks_updated();

CREATE FUNCTION {schema}.belfry_tasks_deleted() RETURNS trigger LANGUAGE plpgsql
SET search_path = {schema} SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
    PERFORM belfry_refuse_older_release();
    INSERT INTO belfry_task_changes (tasks, state, reason, queue, kind)
    SELECT -count(*), state, CASE WHEN ready THEN 1 WHEN state = 1 THEN coalesce(reason, 2) ELSE 0 END, queue, kind FROM removed GROUP BY 2, 3, 4, 5;

    DELETE FROM belfry_task_logs WHERE ctid = ANY (ARRAY(
        SELECT items.ctid FROM removed, LATERAL (SELECT ctid FROM belfry_task_logs WHERE task = removed.id OFFSET 0) items));

    DELETE FROM belfry_task_payloads WHERE task = ANY (ARRAY(SELECT id FROM removed WHERE payload_size IS NOT NULL));

    DELETE FROM belfry_task_tags WHERE ctid = ANY (ARRAY(
        SELECT tags.ctid FROM removed,
            unnest(ARRAY[belfry_tag('partition', partition), belfry_tag('parent', replace(parent::text, '-', ''))]
                || CASE WHEN position('"metadata"' IN spec) > 0 THEN belfry_metadata_tags(spec) END) own (tag),
            LATERAL (SELECT ctid FROM belfry_task_tags WHERE tag = own.tag AND task = removed.id OFFSET 0) tags
        WHERE own.tag IS NOT NULL AND (partition IS NOT NULL OR parent IS NOT NULL OR position('"metadata"' IN spec) > 0)));
    RETURN NULL;
END
$$;
CREATE TRIGGER deleted AFTER DELETE ON {schema}.belfry_tasks REFERENCING OLD TABLE AS removed
    EXECUTE FUNCTION {schema}.belfry_tasks_deleted();

CREATE FUNCTION {schema}.belfry_tasks_truncated() RETURNS trigger LANGUAGE plpgsql SET search_path = {schema} AS $$
BEGIN
    DELETE FROM belfry_task_logs;
    DELETE FROM belfry_task_tags;
    DELETE FROM belfry_task_payloads;
    DELETE FROM belfry_task_totals;
    DELETE FROM belfry_task_changes WHERE state IS NOT NULL;
    INSERT INTO belfry_task_folds DEFAULT VALUES;
    RETURN NULL;
END
$$;
CREATE TRIGGER truncated AFTER TRUNCATE ON {schema}.belfry_tasks
    EXECUTE FUNCTION {schema}.belfry_tasks_truncated();

-- Numbers the marks, the positions in partitions, and the items of logs. It tells nothing about the
-- tasks, and is open to all so that privileges on the tables are enough.
CREATE SEQUENCE {schema}.belfry_task_numbers;
GRANT USAGE ON SEQUENCE {schema}.belfry_task_numbers TO PUBLIC;

-- The rest names things in strings, so it needs the search path that a function can set.
CREATE FUNCTION {schema}.belfry_finish_migration() RETURNS void LANGUAGE plpgsql SET search_path = {schema} AS $$
DECLARE
    granted record;
BEGIN
    CREATE FUNCTION belfry_next_number() RETURNS bigint LANGUAGE sql RETURN nextval('belfry_task_numbers');

    -- Some databases take this default away.
    GRANT EXECUTE ON FUNCTION belfry_next_number, belfry_tag, belfry_metadata_tags, belfry_refuse_older_release TO PUBLIC;

    -- Roles that use the tasks today must be able to use the new tables from the moment of the commit.
    FOR granted IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS role
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = 'belfry_tasks'::regclass
    LOOP
        EXECUTE format('GRANT %s ON belfry_task_tags, belfry_task_logs, belfry_task_marks, belfry_entries, belfry_task_changes,
            belfry_task_totals, belfry_task_folds, belfry_task_counts, belfry_task_payloads TO %s', granted.privilege_type, granted.role);
    END LOOP;
END
$$;
SELECT {schema}.belfry_finish_migration();
DROP FUNCTION {schema}.belfry_finish_migration();
