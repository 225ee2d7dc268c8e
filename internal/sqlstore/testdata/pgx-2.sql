CREATE FUNCTION fixture_schema.belfry_count_tasks() RETURNS trigger
    LANGUAGE plpgsql
    SET search_path TO 'fixture_schema'
    AS $$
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
CREATE TABLE fixture_schema.belfry_fences (
    name text NOT NULL COLLATE pg_catalog."C",
    token bigint NOT NULL
);
CREATE TABLE fixture_schema.belfry_guard (
    name text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    data bytea,
    CONSTRAINT belfry_guard_version_check CHECK ((version > 0))
)
WITH (fillfactor='30');
CREATE TABLE fixture_schema.belfry_marks (
    name text NOT NULL COLLATE pg_catalog."C",
    manual boolean NOT NULL,
    due_seconds bigint NOT NULL,
    due_nanos integer NOT NULL,
    token bigint NOT NULL,
    repeated boolean DEFAULT false NOT NULL,
    marked_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL
);
CREATE TABLE fixture_schema.belfry_migrations (
    version integer NOT NULL
);
CREATE TABLE fixture_schema.belfry_task_counts (
    tasks bigint NOT NULL,
    state smallint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE ONLY fixture_schema.belfry_task_counts REPLICA IDENTITY FULL;
CREATE TABLE fixture_schema.belfry_tasks (
    id uuid NOT NULL,
    version bigint NOT NULL,
    priority bigint NOT NULL,
    attempt bigint DEFAULT 0 NOT NULL,
    token bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone NOT NULL,
    run_at timestamp with time zone,
    deadline timestamp with time zone,
    started_at timestamp with time zone,
    finished_at timestamp with time zone,
    expires_at timestamp with time zone,
    wake_at timestamp with time zone,
    state smallint DEFAULT 1 NOT NULL,
    ready boolean NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    owner text DEFAULT ''::text NOT NULL,
    key bytea,
    spec bytea NOT NULL,
    notes bytea,
    payload bytea,
    checkpoint bytea,
    result bytea
)
WITH (autovacuum_vacuum_scale_factor='0.02', vacuum_index_cleanup='true');
ALTER TABLE ONLY fixture_schema.belfry_tasks ALTER COLUMN payload SET STORAGE EXTERNAL;
ALTER TABLE ONLY fixture_schema.belfry_tasks ALTER COLUMN checkpoint SET STORAGE EXTERNAL;
ALTER TABLE ONLY fixture_schema.belfry_tasks ALTER COLUMN result SET STORAGE EXTERNAL;
INSERT INTO fixture_schema.belfry_fences VALUES ('launch é', 1798781519716574);
INSERT INTO fixture_schema.belfry_guard VALUES ('launch é', 7828018271377954616, '\x62656c66727920310a73657269616c20330a74726967676572202240617420323032362d30312d30325430333a30343a30352e3030303030303030365a220a626567616e20323032372d30312d30315430353a33313a35392e3731313935323530395a0a73696e636520323032372d30312d30315430353a33313a35392e3731313935323530395a0a64756520323032362d30312d30325430333a30343a30352e3030303030303030365a0a636f6d706c6574656420323032372d30312d30315430353a33313a35392e3731383833373033325a0a746f6b656e20313739383738313531393731363537340a6c6173742e64756520323032362d30312d30325430333a30343a30352e3030303030303030365a0a6c6173742e7374617274656420323032372d30312d30315430353a33313a35392e3731363537343433365a0a6c6173742e636f6d706c6574656420323032372d30312d30315430353a33313a35392e3731383833373033325a0a6c6173742e617474656d707420310a6c6173742e6f7574636f6d6520310a6c6173742e696e7374616e6365202266697874757265220a6372632037323437346138340a');
INSERT INTO fixture_schema.belfry_marks VALUES ('launch é', false, 1767323045, 6, 1798781519716574, false, '2027-01-01 05:31:59.722372+00');
INSERT INTO fixture_schema.belfry_migrations VALUES (1);
INSERT INTO fixture_schema.belfry_migrations VALUES (2);
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (-1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 2, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (-1, 2, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (-1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 2, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 1, 'other', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 2, 'other', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (-1, 1, 'other', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (-1, 2, 'other', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 3, 'other', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (-1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 2, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (-1, 2, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 4, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (-1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 5, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (1, 6, 'default', 'kind');
INSERT INTO fixture_schema.belfry_task_counts VALUES (-1, 1, 'default', 'kind');
INSERT INTO fixture_schema.belfry_tasks VALUES ('18f68e43-07d7-b12d-75cb-878b65db55c5', 4684057457799340207, -3, 0, 1, '2027-01-01 05:31:59.72662+00', '2027-01-01 05:31:59.737432+00', '2126-12-08 05:31:59.72662+00', '2027-01-01 05:31:59.730953+00', NULL, NULL, '2126-12-08 05:31:59.72662+00', 1, true, 'default', 'kind', '', '\x726573756d61626c65', '\x7b22617474656d707473223a31302c22646561646c696e65223a333135333630303030303030303030303030302c226d65746164617461223a7b2274656e616e74223a22c3a9227d7d', '\x7b2270726f6772657373223a302e32352c226d657373616765223a22612071756172746572227d', '\x37', '\x313030', NULL);
INSERT INTO fixture_schema.belfry_tasks VALUES ('18f68e43-0889-4262-75cb-878b65db55c5', 3872240002649700659, 0, 1, 1, '2027-01-01 05:31:59.738258+00', NULL, NULL, '2027-01-01 05:31:59.739496+00', NULL, '2126-12-08 05:31:59.739496+00', '2126-12-08 05:31:59.739496+00', 2, false, 'default', 'kind', 'wörker', NULL, '\x7b226f6e6365223a747275652c22617474656d707473223a312c2274696d656f7574223a333630303030303030303030307d', '\x7b2263616e63656c223a747275657d', '\x31', NULL, NULL);
INSERT INTO fixture_schema.belfry_tasks VALUES ('18f68e43-08bd-a40a-75cb-878b65db55c5', 1735779227298188991, 0, 1, 1, '2027-01-01 05:31:59.74169+00', NULL, NULL, '2027-01-01 05:31:59.742647+00', '2027-01-01 05:31:59.743717+00', NULL, NULL, 3, false, 'other', 'kind', 'wörker', NULL, '\x7b22617474656d707473223a31307d', NULL, '\x32', NULL, '\x2d32');
INSERT INTO fixture_schema.belfry_tasks VALUES ('18f68e43-08f0-d7b7-75cb-878b65db55c5', 735464494705384837, 0, 1, 1, '2027-01-01 05:31:59.745046+00', NULL, NULL, '2027-01-01 05:31:59.746091+00', '2027-01-01 05:31:59.74746+00', NULL, NULL, 4, false, 'default', 'kind', 'wörker', NULL, '\x7b22617474656d707473223a31307d', '\x7b226572726f7273223a5b7b22617474656d7074223a312c226174223a22323032372d30312d30315430353a33313a35392e37343734365a222c226d657373616765223a226e6f2073756368206163636f756e74227d5d7d', '\x33', NULL, NULL);
INSERT INTO fixture_schema.belfry_tasks VALUES ('18f68e43-0929-e83d-75cb-878b65db55c5', 4323085356180646236, 0, 0, 0, '2027-01-01 05:31:59.748786+00', NULL, NULL, NULL, '2027-01-01 05:31:59.750207+00', NULL, NULL, 5, false, 'default', 'kind', '', NULL, '\x7b22617474656d707473223a31307d', NULL, '\x34', NULL, NULL);
INSERT INTO fixture_schema.belfry_tasks VALUES ('18f68e43-0957-8adf-75cb-878b65db55c5', 3580276473143231349, 0, 0, 0, '2027-01-01 05:31:59.751776+00', '2126-12-08 05:31:59.751742+00', NULL, NULL, NULL, NULL, '2126-12-08 05:31:59.751742+00', 1, false, 'default', 'kind', '', NULL, '\x7b22617474656d707473223a31307d', NULL, '\x35', NULL, NULL);
INSERT INTO fixture_schema.belfry_tasks VALUES ('18f68e43-0966-d6bf-75cb-878b65db55c5', 8304301674217213655, 0, 0, 0, '2027-01-01 05:31:59.752779+00', NULL, '2027-01-01 05:31:59.753779+00', NULL, '2027-01-01 05:31:59.76003+00', NULL, NULL, 6, false, 'default', 'kind', '', NULL, '\x7b22617474656d707473223a31302c22646561646c696e65223a313030303030307d', NULL, '\x36', NULL, NULL);
ALTER TABLE ONLY fixture_schema.belfry_fences
    ADD CONSTRAINT belfry_fences_pkey PRIMARY KEY (name);
ALTER TABLE ONLY fixture_schema.belfry_guard
    ADD CONSTRAINT belfry_guard_pkey PRIMARY KEY (name);
ALTER TABLE ONLY fixture_schema.belfry_marks
    ADD CONSTRAINT belfry_marks_pkey PRIMARY KEY (name, manual, due_seconds, due_nanos);
ALTER TABLE ONLY fixture_schema.belfry_migrations
    ADD CONSTRAINT belfry_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY fixture_schema.belfry_tasks
    ADD CONSTRAINT belfry_tasks_pkey PRIMARY KEY (id);
CREATE INDEX belfry_marks_age ON fixture_schema.belfry_marks USING btree (marked_at);
CREATE INDEX belfry_tasks_finished ON fixture_schema.belfry_tasks USING btree (finished_at) WHERE (finished_at IS NOT NULL);
CREATE UNIQUE INDEX belfry_tasks_key ON fixture_schema.belfry_tasks USING btree (kind, key) WHERE (key IS NOT NULL);
CREATE INDEX belfry_tasks_list ON fixture_schema.belfry_tasks USING btree (state, queue, kind, id) WHERE ((state <> 2) AND ((NOT ready) OR (priority <> 0)));
CREATE INDEX belfry_tasks_ready ON fixture_schema.belfry_tasks USING btree (queue, kind, priority DESC, id) WHERE ready;
CREATE INDEX belfry_tasks_wake ON fixture_schema.belfry_tasks USING btree (state, wake_at) WHERE (wake_at IS NOT NULL);
CREATE TRIGGER count_deletes AFTER DELETE ON fixture_schema.belfry_tasks REFERENCING OLD TABLE AS removed FOR EACH STATEMENT EXECUTE FUNCTION fixture_schema.belfry_count_tasks();
CREATE TRIGGER count_inserts AFTER INSERT ON fixture_schema.belfry_tasks REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION fixture_schema.belfry_count_tasks();
CREATE TRIGGER count_truncates AFTER TRUNCATE ON fixture_schema.belfry_tasks FOR EACH STATEMENT EXECUTE FUNCTION fixture_schema.belfry_count_tasks();
CREATE TRIGGER count_updates AFTER UPDATE ON fixture_schema.belfry_tasks REFERENCING OLD TABLE AS removed NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION fixture_schema.belfry_count_tasks();
