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

INSERT INTO {t}data_change_event
SELECT 0, '/', NULL, 0, 0, NULL, 0, 0, 0 WHERE NOT EXISTS (SELECT 1 FROM {t}meta);
INSERT INTO {t}meta VALUES (1, {v}, 0, 0, 0) ON CONFLICT DO NOTHING;
COMMIT;
