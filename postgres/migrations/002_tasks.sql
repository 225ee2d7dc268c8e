-- One row for each task. The JSON is in bytea, which takes any text and is not parsed on the way in.
CREATE TABLE {schema}.belfry_tasks (
    id          uuid PRIMARY KEY,
    version     bigint NOT NULL,
    priority    bigint NOT NULL,
    attempt     bigint NOT NULL DEFAULT 0,
    token       bigint NOT NULL DEFAULT 0,
    created_at  timestamptz NOT NULL,
    run_at      timestamptz,
    deadline    timestamptz,
    started_at  timestamptz,
    finished_at timestamptz,
    expires_at  timestamptz,
    wake_at     timestamptz,
    state       smallint NOT NULL DEFAULT 1, -- queued, running, completed, failed, canceled, expired
    ready       boolean NOT NULL,
    queue       text COLLATE "C" NOT NULL,
    kind        text COLLATE "C" NOT NULL,
    owner       text NOT NULL DEFAULT '',
    key         bytea,
    spec        bytea NOT NULL,
    notes       bytea,
    payload     bytea,
    checkpoint  bytea,
    result      bytea
) WITH (
    -- Claims step over the index entries of tasks that are gone until a vacuum removes them.
    autovacuum_vacuum_scale_factor = 0.02,
    vacuum_index_cleanup = true
);

-- The default compression would take longer than all the rest of a large task's submission.
ALTER TABLE {schema}.belfry_tasks
    ALTER payload SET STORAGE EXTERNAL,
    ALTER checkpoint SET STORAGE EXTERNAL,
    ALTER result SET STORAGE EXTERNAL;

-- An ordinary task is in one of these while it waits, one while it runs, and two once it is finished.
CREATE INDEX belfry_tasks_ready ON {schema}.belfry_tasks (queue, kind, priority DESC, id) WHERE ready;
CREATE INDEX belfry_tasks_wake ON {schema}.belfry_tasks (state, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX belfry_tasks_finished ON {schema}.belfry_tasks (finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX belfry_tasks_list ON {schema}.belfry_tasks (state, queue, kind, id) WHERE state <> 2 AND (NOT ready OR priority <> 0);
CREATE UNIQUE INDEX belfry_tasks_key ON {schema}.belfry_tasks (kind, key) WHERE key IS NOT NULL;

-- The number of tasks in a queue, kind and state is the sum of its rows here. Writers only add rows,
-- so they never wait for each other, and readers fold them together.
CREATE TABLE {schema}.belfry_task_counts (
    tasks bigint NOT NULL,
    state smallint NOT NULL,
    queue text COLLATE "C" NOT NULL,
    kind  text COLLATE "C" NOT NULL
);
ALTER TABLE {schema}.belfry_task_counts REPLICA IDENTITY FULL; -- or a publication would forbid deletes

-- Triggers keep the counts right even when tasks are deleted by hand.
CREATE FUNCTION {schema}.belfry_count_tasks() RETURNS trigger LANGUAGE plpgsql SET search_path = {schema} AS $$
BEGIN
    CASE TG_OP
    WHEN 'INSERT' THEN
        INSERT INTO belfry_task_counts SELECT count(*), state, queue, kind FROM added GROUP BY 2, 3, 4;
    WHEN 'DELETE' THEN
        INSERT INTO belfry_task_counts SELECT -count(*), state, queue, kind FROM removed GROUP BY 2, 3, 4;
    WHEN 'UPDATE' THEN
        INSERT INTO belfry_task_counts SELECT sum(n), state, queue, kind
        FROM (SELECT 1 AS n, state, queue, kind FROM added UNION ALL SELECT -1, state, queue, kind FROM removed) changes
        GROUP BY 2, 3, 4 HAVING sum(n) <> 0;
    WHEN 'TRUNCATE' THEN
        DELETE FROM belfry_task_counts;
    END CASE;
    RETURN NULL;
END
$$;
CREATE TRIGGER count_inserts AFTER INSERT ON {schema}.belfry_tasks REFERENCING NEW TABLE AS added
    EXECUTE FUNCTION {schema}.belfry_count_tasks();
CREATE TRIGGER count_updates AFTER UPDATE ON {schema}.belfry_tasks REFERENCING NEW TABLE AS added OLD TABLE AS removed
    EXECUTE FUNCTION {schema}.belfry_count_tasks();
CREATE TRIGGER count_deletes AFTER DELETE ON {schema}.belfry_tasks REFERENCING OLD TABLE AS removed
    EXECUTE FUNCTION {schema}.belfry_count_tasks();
CREATE TRIGGER count_truncates AFTER TRUNCATE ON {schema}.belfry_tasks
    EXECUTE FUNCTION {schema}.belfry_count_tasks();
