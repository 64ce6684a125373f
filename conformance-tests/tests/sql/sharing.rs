//! Sharing a database that was set up for another application, or that application's pool.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rollkeep::{Client, Config, ErrorKind};
use rollkeep_test_servers::{Kind, Setup, Trial, USER};
use sqlx::{AssertSqlSafe, Executor, Row, mysql::MySqlPoolOptions, postgres::PgPoolOptions};

use crate::{
    MARIADB, MYSQLS, POSTGRES, SERVERS,
    checks::{until, works},
    site::{Site, session},
    warnings,
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        the_servers_defaults_do_not_matter: SERVERS,
        commits_are_durable_whatever_the_default: POSTGRES,
        commits_that_may_not_be_durable_get_a_warning: MARIADB,
        a_postgres_pool_is_borrowed_and_left_as_it_was: POSTGRES,
        a_mysql_pool_is_borrowed_and_left_as_it_was: MYSQLS,
    ]
}

async fn the_servers_defaults_do_not_matter(kind: Kind) -> Result<()> {
    let mut site = Site::on(Setup::new(kind)?)?;
    if site.is_postgres() {
        site.sql(&format!("CREATE DATABASE old OWNER {USER} ENCODING LATIN1 TEMPLATE template0"))
            .await?;
        site.database = "old".to_owned();
    }
    let defaults: &[&str] = match kind {
        Kind::Postgres => &[
            "default_transaction_isolation = serializable",
            "bytea_output = escape",
            "standard_conforming_strings = off",
            "backslash_quote = off",
            "timezone = 'Asia/Kathmandu'",
        ],
        Kind::MariaDb => {
            &["tx_isolation = 'SERIALIZABLE'", "sql_mode = 'ORACLE,EMPTY_STRING_IS_NULL'"]
        }
        _ => &[
            "transaction_isolation = 'READ-UNCOMMITTED'",
            "sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'",
        ],
    };
    let mut script: Vec<String> = match site.is_postgres() {
        true => defaults.iter().map(|it| format!("ALTER ROLE {USER} SET {it}")).collect(),
        false => defaults.iter().map(|it| format!("SET GLOBAL {it}")).collect(),
    };
    if !site.is_postgres() {
        script.push(
            "ALTER DATABASE CHARACTER SET utf16; \
             SET GLOBAL autocommit = 0, completion_type = 'CHAIN', sql_safe_updates = 1, \
               sql_select_limit = 1, time_zone = '+05:45', character_set_server = latin1, \
               default_storage_engine = MyISAM, innodb_default_row_format = compact"
                .to_owned(),
        );
    }
    site.sql(&script.join(";")).await?;

    let config = site.config().set("client-name", "主人");
    works(config.clone()).await?;
    increments_are_not_lost(config.clone()).await?;
    let sessions = try_join_all((0..8).map(|_| session(config.clone()))).await?;
    for _ in 0..50 {
        try_join_all(sessions.iter().map(|session| session.heartbeat())).await?;
    }
    let time =
        site.number("SELECT MAX(last_heartbeat_time) FROM registry_client_heartbeat").await?;
    let now = std::time::UNIX_EPOCH.elapsed()?.as_secs();
    ensure!(now.abs_diff(u64::try_from(time / 1000)?) < 600, "the clock has a time zone in it");
    Ok(())
}

async fn increments_are_not_lost(config: Config) -> Result<()> {
    let clients = try_join_all((0..4).map(|_| Client::connect(config.clone()))).await?;
    clients[0].put("/counter", "0").await?;
    let count = async |client: &Client| {
        let entry = client.get("/counter").await?.ok_or_else(|| anyhow::anyhow!("no counter"))?;
        anyhow::Ok((entry.json::<u32>()?, entry.version))
    };
    try_join_all(clients.iter().map(async |client| {
        let mut done = 0;
        while done < 20 {
            let (value, version) = count(client).await?;
            match client.compare_and_set("/counter", version, (value + 1).to_string()).await {
                Err(error) if error.kind() == ErrorKind::ConditionFailed => {}
                result => done += result.map(|_| 1)?,
            }
        }
        anyhow::Ok(())
    }))
    .await?;
    ensure!(count(&clients[0]).await?.0 == 80);
    Ok(())
}

/// A deferred trigger runs as its transaction commits, so it sees the setting that counts.
async fn commits_are_durable_whatever_the_default(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.client().await?.close().await?;
    let watch = |table| {
        format!(
            "CREATE CONSTRAINT TRIGGER note AFTER INSERT OR UPDATE ON {table} \
             INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();"
        )
    };
    site.sql(&format!(
        "ALTER DATABASE {} SET synchronous_commit = off;
         CREATE TABLE seen (what text, setting text);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN
           INSERT INTO seen VALUES (TG_TABLE_NAME || TG_OP, current_setting('synchronous_commit'));
           RETURN NULL;
         END $$; {} {}",
        site.database,
        watch("registry_meta"),
        watch("registry_client_heartbeat")
    ))
    .await?;
    let _client = site.client().await?;
    let kinds = "SELECT COUNT(DISTINCT what) FROM seen";
    until("a start, a commit and a heartbeat", async || Ok(site.number(kinds).await? == 3)).await?;
    ensure!(site.sql("SELECT DISTINCT setting FROM seen").await? == [["on"]]);
    Ok(())
}

async fn commits_that_may_not_be_durable_get_a_warning(kind: Kind) -> Result<()> {
    Site::new(kind).await?.client().await?;
    ensure!(warnings::saying("innodb_flush_log_at_trx_commit") == 0);
    let site = Site::on(Setup::new(kind)?.option("innodb-flush-log-at-trx-commit", 2))?;
    site.client().await?;
    ensure!(warnings::saying("innodb_flush_log_at_trx_commit") == 1);
    Ok(())
}

/// Runs the registry on a pool of one connection that has been set up in its own way, and checks
/// that the very same connection is afterwards as it was.
macro_rules! borrow {
    ($site:expr, $options:ty, $on_pool:path, set_up = $set_up:expr, state = $state:expr) => {{
        let pool = <$options>::new().max_connections(1).after_connect(|connection, _| {
            Box::pin(async move { connection.execute($set_up).await.map(drop) })
        });
        let pool = pool.connect(&$site.url()).await?;
        let state = async || {
            let row = sqlx::raw_sql(AssertSqlSafe($state)).fetch_one(&pool).await?;
            anyhow::Ok(row.try_get_unchecked::<String, _>(0)?)
        };
        let config = Config::new().without_environment().plugin($on_pool(pool.clone()));
        let registry = session(config.clone()).await?;
        let held = pool.acquire().await?;
        registry.heartbeat().await?;
        drop(held);

        let before = state().await?;
        let key = rollkeep::Key::parse("/a")?;
        let put = rollkeep::api::Write::Put(key.clone(), "x".into());
        registry.commit(rollkeep::api::Commit::new([], [put])).await?;
        ensure!(registry.get(&key).await?.is_some());
        let after = state().await?;
        ensure!(after == before, "the connection was {before}, and is {after}");

        let held = pool.acquire().await?;
        let get = tokio::time::timeout(std::time::Duration::from_millis(200), registry.get(&key));
        ensure!(get.await.is_err(), "a read went past the pool");
        drop(held);
        works(config.clone()).await?;
        increments_are_not_lost(config).await
    }};
}

async fn a_postgres_pool_is_borrowed_and_left_as_it_was(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.sql(&format!("CREATE SCHEMA app AUTHORIZATION {USER}")).await?;
    borrow!(
        site,
        PgPoolOptions,
        rollkeep_jdbc_postgres::on_pool,
        // A connection's first use of PL/pgSQL adds that language's settings to `pg_settings`.
        set_up = "SET search_path = app; SET default_transaction_isolation = serializable; \
                  DO 'BEGIN END'",
        state = "SELECT pg_backend_pid() || md5(string_agg(setting, ',')) FROM pg_settings"
    )?;
    ensure!(site.number("SELECT revision FROM app.registry_meta").await? > 0);
    Ok(())
}

async fn a_mysql_pool_is_borrowed_and_left_as_it_was(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let isolation = if kind == Kind::MariaDb { "tx_isolation" } else { "transaction_isolation" };
    borrow!(
        site,
        MySqlPoolOptions,
        rollkeep_jdbc_mysql::on_pool,
        set_up = "SET autocommit = 0, sql_mode = 'ANSI', wait_timeout = 77, net_write_timeout = 78, \
                    completion_type = 'CHAIN'; \
                  SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE",
        state = format!(
            "SELECT CONCAT_WS(' ', CONNECTION_ID(), @@autocommit, @@sql_mode, @@wait_timeout, \
               @@net_write_timeout, @@completion_type, @@{isolation}, @@lock_wait_timeout, \
               @@innodb_lock_wait_timeout, @@sql_select_limit, @@sql_big_selects, @@max_join_size)"
        )
    )
}
