-- An optional procedure that makes writes quicker. Creating it needs CREATE ROUTINE, and calling it
-- EXECUTE. It keeps the SQL mode in which it is created.
SET @rollkeep_sql_mode = @@session.sql_mode, SESSION sql_mode = {sql_mode};

-- One write in one call. Before it commits, it gives the revision and the log's end from before the
-- write, or no row if anything stands in its way. The checks are pairs of a key and a test, each
-- followed by the byte FF, which no key contains. A test is a word, or the key's revision.
--
-- Servers skip the two comments for version 999999. The mysql client takes what is between their
-- quotes for a string, and sends it in one piece. So this needs no DELIMITER, which drivers lack.
CREATE /*!999999 " */ PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ {t}write_1(
    _schema INT, _session BIGINT, _commit BIGINT, _key VARBINARY(1280), _value MEDIUMBLOB,
    _is_ephemeral BOOLEAN, _checks MEDIUMBLOB, _vacant_from VARBINARY(1281),
    _vacant_to VARBINARY(1281), _width BIGINT
) MODIFIES SQL DATA SQL SECURITY INVOKER
BEGIN
    DECLARE _revision, _position, _now BIGINT;
    DECLARE _is_free BOOLEAN;
    DECLARE _tested VARBINARY(1280);
    DECLARE _test VARBINARY(20);
    DECLARE _wait_timeout BIGINT DEFAULT @@session.wait_timeout;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
        ROLLBACK;
        SET SESSION wait_timeout = _wait_timeout;
        RESIGNAL;
    END;

    -- No handler runs after KILL QUERY. Then this ends the transaction if the client does not.
    SET SESSION wait_timeout = 2;
    START TRANSACTION;
    SELECT revision, log_position INTO _revision, _position
    FROM {t}meta WHERE id = 1 AND schema_version = _schema FOR UPDATE;

    -- Tables are read only by SELECT, because a subquery in SET or IF would lock their rows.
    SELECT EXISTS (SELECT 1 FROM {t}client_heartbeat WHERE id = _session)
           AND (SELECT MAX(log_position) FROM {t}data_change_event) <= _position
           AND NOT ({is_read_only}),
           {now}
    INTO _is_free, _now;
    IF _is_free AND _vacant_from IS NOT NULL THEN
        SELECT NOT EXISTS (SELECT 1 FROM {t}data FORCE INDEX (PRIMARY)
                           WHERE data_key >= _vacant_from AND data_key < _vacant_to)
        INTO _is_free;
    END IF;
    WHILE _is_free AND LENGTH(_checks) > 0 DO
        SET _tested = SUBSTRING_INDEX(_checks, X'FF', 1),
            _test = SUBSTRING(SUBSTRING_INDEX(_checks, X'FF', 2), LENGTH(_tested) + 2),
            _checks = SUBSTRING(_checks, LENGTH(_tested) + LENGTH(_test) + 3);
        SELECT CASE _test
            WHEN 'exists'  THEN COUNT(*) = 1
            WHEN 'absent'  THEN COUNT(*) = 0
            WHEN 'owned'   THEN MAX(client_id) = _session
            WHEN 'unowned' THEN MAX(client_id) IS NULL
            ELSE MAX(revision) = CAST(_test AS SIGNED) END
        INTO _is_free FROM {t}data WHERE data_key = _tested;
    END WHILE;

    IF _is_free THEN
        IF _value IS NULL THEN
            DELETE FROM {t}data WHERE data_key = _key;
            INSERT INTO {t}data_change_event (log_position, data_key, revision, create_revision,
                                              commit_id, writer_id, create_time)
            VALUES (_position + _width, _key, _revision + 1, 0, _commit, _session, _now);
        ELSE
            INSERT INTO {t}data (data_key, data_value, data_type, client_id, revision,
                                 create_revision, create_time, last_update_time)
            VALUES (_key, _value, IF(_is_ephemeral, 'EPHEMERAL', 'PERSISTENT'),
                    IF(_is_ephemeral, _session, NULL), _revision + 1, _revision + 1, _now, _now)
            ON DUPLICATE KEY UPDATE
                data_value = _value, revision = _revision + 1, last_update_time = _now,
                data_type = IF(_is_ephemeral, 'EPHEMERAL', data_type),
                client_id = IF(_is_ephemeral, _session, client_id);
            INSERT INTO {t}data_change_event (log_position, data_key, data_value, revision,
                                              create_revision, client_id, commit_id, writer_id,
                                              create_time)
            SELECT _position + _width, data_key, data_value, revision,
                   create_revision, client_id, _commit, _session, _now
            FROM {t}data WHERE data_key = _key;
        END IF;
        UPDATE {t}meta
        SET revision = _revision + 1, log_position = _position + _width, commit_id = _commit
        WHERE id = 1;
    END IF;
    SELECT _revision, _position FROM DUAL WHERE _is_free;
    COMMIT;
    SET SESSION wait_timeout = _wait_timeout;
END /*!999999 " */;

SET SESSION sql_mode = @rollkeep_sql_mode, @rollkeep_sql_mode = NULL;
