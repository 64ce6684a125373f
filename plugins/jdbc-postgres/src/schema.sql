-- Rollkeep's tables. Running this again changes nothing. Times are milliseconds since 1970.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '5s';
SET LOCAL client_min_messages = warning;

-- Clients that start together take turns.
SELECT pg_advisory_xact_lock(hashtext('rollkeep {p}'));

-- One row. Every commit locks it, which puts all commits in one order.
CREATE TABLE IF NOT EXISTS {t}meta (
    id             integer PRIMARY KEY,
    schema_version integer NOT NULL,
    revision       bigint  NOT NULL,
    log_position   bigint  NOT NULL,
    commit_id      bigint  NOT NULL
);
-- Writers lock this table before any other, so set-up cannot deadlock with them.
LOCK TABLE {t}meta IN EXCLUSIVE MODE;

-- Keys are bytes, so that neither the encoding nor the collation of the database matters.
CREATE TABLE IF NOT EXISTS {t}data (
    data_key         bytea       PRIMARY KEY,
    data_value       bytea       NOT NULL,
    data_type        varchar(10) NOT NULL,
    client_id        bigint,
    revision         bigint      NOT NULL,
    create_revision  bigint      NOT NULL,
    create_time      bigint      NOT NULL,
    last_update_time bigint      NOT NULL
);
CREATE INDEX IF NOT EXISTS {p}data_by_client ON {t}data (client_id) WHERE client_id IS NOT NULL;

-- One row for each session.
CREATE TABLE IF NOT EXISTS {t}client_heartbeat (
    id                  bigint       PRIMARY KEY,
    client_name         varchar(255) NOT NULL,
    session_timeout     bigint       NOT NULL,
    create_time         bigint       NOT NULL,
    last_heartbeat_time bigint       NOT NULL,
    expire_time         bigint       NOT NULL
);
CREATE INDEX IF NOT EXISTS {p}client_by_expiry ON {t}client_heartbeat (expire_time);

-- The recent changes, in commit order. A delete has no value.
CREATE TABLE IF NOT EXISTS {t}data_change_event (
    log_position    bigint PRIMARY KEY,
    data_key        bytea  NOT NULL,
    data_value      bytea,
    revision        bigint NOT NULL,
    create_revision bigint NOT NULL,
    client_id       bigint,
    commit_id       bigint NOT NULL,
    writer_id       bigint NOT NULL,
    create_time     bigint NOT NULL
);

-- For people: who holds and who waits for each lock.
CREATE OR REPLACE VIEW {t}lock AS
SELECT encode(lock_key, 'escape') AS lock_key,
       client_name AS lock_owner,
       client_id,
       CASE WHEN ROW_NUMBER() OVER queue = 1 OR MIN(is_shared) OVER queue = 1
            THEN 'holder' ELSE 'waiter' END AS state,
       to_timestamp(ticket.create_time / 1000.0) AS since
FROM (
    SELECT client_id, create_revision, create_time,
           CASE WHEN data_key LIKE '%-shared-lock' THEN 1 ELSE 0 END AS is_shared,
           substr(data_key, 1, length(data_key)
                  - CASE WHEN data_key LIKE '%-shared-lock' THEN 49 ELSE 42 END) AS lock_key
    FROM {t}data
    WHERE client_id IS NOT NULL AND data_key LIKE '%/________-____-____-____-____________-%lock'
) ticket
JOIN {t}client_heartbeat client ON client.id = ticket.client_id
WINDOW queue AS (PARTITION BY lock_key ORDER BY create_revision);

-- One write in one call. Gives the revision and the log's end from before it, or no row if anything
-- stands in its way. A test is a word, or the revision that its key must have. The caller names its
-- schema version, since a later release may replace the function under it.
CREATE OR REPLACE FUNCTION {t}write(
    _schema integer, _session bigint, _commit bigint, _key bytea, _value bytea, _is_ephemeral boolean,
    _tested bytea[], _tests text[], _vacant_from bytea, _vacant_to bytea,
    _width bigint, _hint text, _milestone bigint
) RETURNS TABLE (_revision bigint, _position bigint)
LANGUAGE plpgsql
-- A plan is kept, so one that was made while a table was small must not scan it.
SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off
AS $$
DECLARE
    _is_free boolean;
    _now     bigint;
    _version bigint;
    _created bigint := 0;
    _owner   bigint;
BEGIN
    -- Those who wait for a row all wake when it changes. For this lock they wait in line.
    PERFORM pg_advisory_xact_lock(hashtext('rollkeep'), '{t}meta'::regclass::oid::integer);
    SELECT revision, log_position INTO _revision, _position
    FROM {t}meta WHERE id = 1 AND schema_version = _schema FOR UPDATE;

    _is_free := _revision IS NOT NULL
        AND EXISTS (SELECT FROM {t}client_heartbeat WHERE id = _session)
        AND NOT EXISTS (SELECT FROM {t}data_change_event WHERE log_position > _position)
        AND NOT EXISTS (SELECT FROM {t}data WHERE data_key >= _vacant_from AND data_key < _vacant_to);
    FOR i IN 1 .. cardinality(_tested) LOOP
        SELECT revision, client_id INTO _version, _owner FROM {t}data WHERE data_key = _tested[i];
        _is_free := _is_free AND CASE _tests[i]
            WHEN 'exists'  THEN FOUND
            WHEN 'absent'  THEN NOT FOUND
            WHEN 'owned'   THEN _owner = _session
            WHEN 'unowned' THEN _owner IS NULL
            ELSE _version::text = _tests[i] END;
    END LOOP;
    IF _is_free IS NOT TRUE THEN
        -- Nothing is written, so the row need not be held through a flush.
        PERFORM set_config('synchronous_commit', 'off', true);
        RETURN;
    END IF;

    _now := date_part('epoch', clock_timestamp()) * 1000;
    IF _value IS NULL THEN
        DELETE FROM {t}data WHERE data_key = _key;
        _owner := NULL;
    ELSE
        INSERT INTO {t}data AS d (data_key, data_value, data_type, client_id, revision,
                                  create_revision, create_time, last_update_time)
        VALUES (_key, _value, CASE WHEN _is_ephemeral THEN 'EPHEMERAL' ELSE 'PERSISTENT' END,
                CASE WHEN _is_ephemeral THEN _session END, _revision + 1, _revision + 1, _now, _now)
        ON CONFLICT (data_key) DO UPDATE SET
            data_value = _value, revision = _revision + 1, last_update_time = _now,
            data_type = CASE WHEN _is_ephemeral THEN 'EPHEMERAL' ELSE d.data_type END,
            client_id = COALESCE(excluded.client_id, d.client_id)
        RETURNING create_revision, client_id INTO _created, _owner;
    END IF;
    INSERT INTO {t}data_change_event (log_position, data_key, data_value, revision, create_revision,
                                      client_id, commit_id, writer_id, create_time)
    VALUES (_position + _width, _key, _value, _revision + 1, _created, _owner, _commit, _session, _now);
    UPDATE {t}meta SET revision = _revision + 1, log_position = _position + _width, commit_id = _commit
    WHERE id = 1;
    IF _position / _milestone <> (_position + _width) / _milestone THEN
        _hint := '*';
    END IF;
    PERFORM pg_notify('{p}changes', hint) FROM (SELECT _hint::text) AS given (hint)
    WHERE CASE
        WHEN hint = '*' OR cardinality(string_to_array(hint, ' ')) > 128 THEN true
        WHEN (SELECT max(id) FROM {t}client_heartbeat) >= 70368744177664 THEN true
        ELSE EXISTS (
            SELECT FROM unnest(string_to_array(hint, ' ')) AS digest
            WHERE NOT pg_try_advisory_xact_lock(
                hashtext('{p}changes'), ('x' || lpad(digest, 8, '0'))::bit(32)::integer))
        END;
    RETURN NEXT;
END $$;

INSERT INTO {t}data_change_event
SELECT 0, '/', NULL, 0, 0, NULL, 0, 0, 0 WHERE NOT EXISTS (SELECT 1 FROM {t}meta);
INSERT INTO {t}meta VALUES (1, {v}, 0, 0, 0) ON CONFLICT DO NOTHING;
COMMIT;
