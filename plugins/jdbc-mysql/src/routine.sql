-- An optional procedure that makes writes quicker. Creating it needs CREATE ROUTINE, and calling it
-- EXECUTE. It keeps the SQL mode in which it is created.
SET @rollkeep_sql_mode = @@session.sql_mode, SESSION sql_mode = {sql_mode};

-- One write in one call. Before it commits, it gives the revision and the log's end from before the
-- write, or no row if anything stands in its way.
--
-- Each statement costs more than a lookup, so the usual checks share one: a key that must exist, and
-- six that no session may own. Any of them may be NULL. The other checks are pairs of a key and a
-- test, each followed by the byte FF, which no key contains. A test is a word, or a revision.
--
-- Servers skip the two comments for version 999999. The mysql client takes what is between their
-- quotes for a string, and sends it in one piece. So this needs no DELIMITER, which drivers lack.
CREATE /*!999999 " */ PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ {t}write_1(
    _schema INT, _session BIGINT, _commit BIGINT, _key VARBINARY(1280), _value MEDIUMBLOB,
    _is_ephemeral BOOLEAN, _width BIGINT, _vacant_from VARBINARY(1281), _vacant_to VARBINARY(1281),
    _required VARBINARY(1280),
    _unowned_1 VARBINARY(1280), _unowned_2 VARBINARY(1280), _unowned_3 VARBINARY(1280),
    _unowned_4 VARBINARY(1280), _unowned_5 VARBINARY(1280), _unowned_6 VARBINARY(1280),
    _checks MEDIUMBLOB
) MODIFIES SQL DATA SQL SECURITY INVOKER
BEGIN
    DECLARE _revision, _position, _now, _created, _owner BIGINT;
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
    UPDATE {t}meta
    SET revision = revision + 1, log_position = log_position + _width, commit_id = _commit
    WHERE id = 1 AND schema_version = _schema;

    -- Tables are read only by SELECT, because a subquery in SET or IF would lock their rows.
    SELECT TRUE, meta.revision, meta.log_position, {now},
           COALESCE(written.create_revision, meta.revision),
           IF(_is_ephemeral, _session, written.client_id)
    INTO _is_free, _revision, _position, _now, _created, _owner
    FROM {t}meta meta
    JOIN {t}client_heartbeat writer ON writer.id = _session
    LEFT JOIN {t}data written ON written.data_key = _key
    LEFT JOIN {t}data needed ON needed.data_key = _required
    LEFT JOIN {t}data u1 ON u1.data_key = _unowned_1
    LEFT JOIN {t}data u2 ON u2.data_key = _unowned_2
    LEFT JOIN {t}data u3 ON u3.data_key = _unowned_3
    LEFT JOIN {t}data u4 ON u4.data_key = _unowned_4
    LEFT JOIN {t}data u5 ON u5.data_key = _unowned_5
    LEFT JOIN {t}data u6 ON u6.data_key = _unowned_6
    WHERE meta.id = 1 AND meta.commit_id = _commit AND meta.schema_version = _schema
      AND (_required IS NULL OR needed.revision IS NOT NULL)
      AND COALESCE(u1.client_id, u2.client_id, u3.client_id,
                   u4.client_id, u5.client_id, u6.client_id) IS NULL
      AND (SELECT MAX(log_position) FROM {t}data_change_event) <= meta.log_position - _width
      AND NOT ({is_read_only});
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
            SET _created = 0, _owner = NULL;
        ELSE
            INSERT INTO {t}data (data_key, data_value, data_type, client_id, revision,
                                 create_revision, create_time, last_update_time)
            VALUES (_key, _value, IF(_owner IS NULL, 'PERSISTENT', 'EPHEMERAL'), _owner, _revision,
                    _revision, _now, _now)
            ON DUPLICATE KEY UPDATE
                data_value = _value, data_type = IF(_owner IS NULL, 'PERSISTENT', 'EPHEMERAL'),
                client_id = _owner, revision = _revision, last_update_time = _now;
        END IF;
        INSERT INTO {t}data_change_event (log_position, data_key, data_value, revision,
                                          create_revision, client_id, commit_id, writer_id,
                                          create_time)
        VALUES (_position, _key, _value, _revision, _created, _owner, _commit, _session, _now);
        SELECT _revision - 1, _position - _width;
        COMMIT;
    ELSE
        ROLLBACK;
    END IF;
    SET SESSION wait_timeout = _wait_timeout;
END /*!999999 " */;

SET SESSION sql_mode = @rollkeep_sql_mode, @rollkeep_sql_mode = NULL;
