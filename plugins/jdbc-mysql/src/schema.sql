-- Rollkeep's tables. Running this again changes nothing. Times are milliseconds since 1970.

-- One row. Every commit locks it, which puts all commits in one order.
CREATE TABLE IF NOT EXISTS {t}meta (
    id             INT    NOT NULL PRIMARY KEY,
    schema_version INT    NOT NULL,
    revision       BIGINT NOT NULL,
    log_position   BIGINT NOT NULL,
    commit_id      BIGINT NOT NULL
) ENGINE = InnoDB;

-- Keys are bytes, since the collations ignore case, accents or trailing spaces.
CREATE TABLE IF NOT EXISTS {t}data (
    data_key         VARBINARY(1280) NOT NULL PRIMARY KEY,
    data_value       MEDIUMBLOB      NOT NULL,
    data_type        VARCHAR(10)     NOT NULL,
    client_id        BIGINT,
    revision         BIGINT          NOT NULL,
    create_revision  BIGINT          NOT NULL,
    create_time      BIGINT          NOT NULL,
    last_update_time BIGINT          NOT NULL,
    INDEX by_client (client_id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC CHARACTER SET = ascii;

-- One row for each session.
CREATE TABLE IF NOT EXISTS {t}client_heartbeat (
    id                  BIGINT       NOT NULL PRIMARY KEY,
    client_name         VARCHAR(255) NOT NULL,
    session_timeout     BIGINT       NOT NULL,
    create_time         BIGINT       NOT NULL,
    last_heartbeat_time BIGINT       NOT NULL,
    expire_time         BIGINT       NOT NULL,
    INDEX by_expiry (expire_time)
) ENGINE = InnoDB CHARACTER SET = ascii;

-- The recent changes, in commit order. A delete has no value.
CREATE TABLE IF NOT EXISTS {t}data_change_event (
    log_position    BIGINT          NOT NULL PRIMARY KEY,
    data_key        VARBINARY(1280) NOT NULL,
    data_value      MEDIUMBLOB,
    revision        BIGINT          NOT NULL,
    create_revision BIGINT          NOT NULL,
    client_id       BIGINT,
    commit_id       BIGINT          NOT NULL,
    writer_id       BIGINT          NOT NULL,
    create_time     BIGINT          NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- An optional view for people: who holds and who waits for each lock. It is not made by default,
-- because a dump names the account that made a view, and other accounts cannot restore that part.
/*
CREATE SQL SECURITY INVOKER VIEW {t}lock AS
SELECT CONVERT(ticket.lock_key USING utf8mb4) AS lock_key,
       client_name AS lock_owner,
       client_id,
       CASE WHEN ROW_NUMBER() OVER (PARTITION BY ticket.lock_key ORDER BY create_revision) = 1
              OR MIN(is_shared) OVER (PARTITION BY ticket.lock_key ORDER BY create_revision) = 1
            THEN 'holder' ELSE 'waiter' END AS state,
       FROM_UNIXTIME(ticket.create_time / 1000) AS since
FROM (
    SELECT client_id, create_revision, create_time,
           data_key LIKE '%-shared-lock' AS is_shared,
           LEFT(data_key, LENGTH(data_key) - IF(data_key LIKE '%-shared-lock', 49, 42)) AS lock_key
    FROM {t}data
    WHERE client_id IS NOT NULL AND data_key LIKE '%/________-____-____-____-____________-%lock'
) ticket
JOIN {t}client_heartbeat client ON client.id = ticket.client_id;
*/

INSERT IGNORE INTO {t}data_change_event
SELECT 0, '/', NULL, 0, 0, NULL, 0, 0, 0 FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM {t}meta);
INSERT IGNORE INTO {t}meta VALUES (1, {v}, 0, 0, 0);
COMMIT;
