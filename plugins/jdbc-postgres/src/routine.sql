-- An optional function that makes writes quicker. Running this again changes nothing.
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL lock_timeout = '5s';
SELECT pg_advisory_xact_lock(hashtext('rollkeep {p}'));

DO $unless_current$ BEGIN
IF ({find}) = 1 THEN
    RETURN;
END IF;
-- The function belongs beside the tables, which may not be in the search path's first schema.
PERFORM set_config('search_path', relnamespace::regnamespace::text, true)
FROM pg_class WHERE oid = '{t}meta'::regclass;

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
-- Edition {edition}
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
    {announce};
    RETURN NEXT;
END $$;

END $unless_current$;
COMMIT;
