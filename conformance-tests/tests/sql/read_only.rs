//! Sessions that only read: accounts that may not write, stores that are full or were never set up,
//! and SQLite files that must not change.

use std::{fs, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use rollkeep::{
    Config, ErrorKind, Key, Scope,
    api::{Change, Changes, Commit, Depth, Registry, Watch, Write},
};
use rollkeep_test_servers::{Kind, PASSWORD, Setup, Trial, USER};
use sqlx::{MySqlPool, PgPool};

use crate::{
    ALL, MARIADB, POSTGRES, SERVERS, SQLITE,
    accounts::identified,
    checks::{is_failure, soon, until},
    site::{Site, config, read_only_session, session},
    ttl, warnings,
};

const SESSIONS: &str = "SELECT COUNT(*) FROM registry_client_heartbeat";

pub fn tests() -> Vec<Trial> {
    crate::tests![
        an_account_that_may_only_select_reads_and_warns_once: ALL,
        a_database_whose_transactions_are_read_only_is_read: POSTGRES,
        a_server_whose_transactions_are_read_only_is_read: MARIADB,
        a_demoted_primary_is_not_read: POSTGRES,
        a_dead_session_is_ended_before_the_first_read: ALL,
        a_full_store_is_read: ALL,
        sessions_are_spared_after_writes_were_held_up: SQLITE,
        a_store_that_was_never_set_up_is_empty_until_it_is: ALL,
        an_applications_pool_is_read_before_and_after_set_up: SERVERS,
        wrong_settings_and_unknown_tables_still_fail: ALL,
        a_read_only_url_makes_no_side_files_and_sees_later_writers: SQLITE,
        a_backup_is_read_and_left_unchanged: SQLITE,
    ]
}

/// The configuration of a client that cannot write. The tables must exist.
async fn select_only(site: &Site) -> Result<Config> {
    let name = &site.database;
    if site.server.kind() == Kind::Sqlite {
        return Ok(config(format!("{}?mode=ro", site.url())));
    }
    site.sql(&format!("CREATE USER {name} {}", identified(site, PASSWORD))).await?;
    for table in ["meta", "data", "client_heartbeat", "data_change_event"] {
        site.sql(&format!("GRANT SELECT ON registry_{table} TO {name}")).await?;
    }
    Ok(site.config().set("user", name))
}

/// Leaves an overdue session that owns `/member`, and no client.
async fn site_with_dead_member(site: Site) -> Result<Site> {
    let dead = session(site.config()).await?;
    dead.commit(Commit::new([], [Write::PutEphemeral(Key::parse("/member")?, "up".into())]))
        .await?;
    drop(dead);
    site.sql("UPDATE registry_client_heartbeat SET expire_time = 1, session_timeout = 0").await?;
    Ok(site)
}

async fn has_member(reader: &dyn Registry) -> Result<bool> {
    Ok(reader.get(&Key::parse("/member")?).await?.is_some())
}

/// Stores a key with a session that is closed afterwards.
async fn put_once(site: &Site, key: &str) -> Result<()> {
    let writer = session(site.config()).await?;
    writer.commit(Commit::new([], [Write::Put(Key::parse(key)?, "x".into())])).await?;
    Ok(writer.close().await?)
}

/// A watch of `/new`, which must be empty, past its `Synced`.
async fn watch_new_keys(reader: &dyn Registry) -> Result<Changes> {
    let mut changes = reader.watch(Watch::new(Key::parse("/new")?, Scope::Descendants)).await?;
    let first = soon("a snapshot", changes.try_next()).await??;
    ensure!(first == Some(Change::Synced), "{first:?}");
    Ok(changes)
}

async fn sees_put(changes: &mut Changes, key: &str) -> Result<()> {
    let change = soon("a change", changes.try_next()).await??;
    ensure!(matches!(&change, Some(Change::Put(entry)) if entry.key == key), "{change:?}");
    Ok(())
}

async fn warns_once(words: &str) -> Result<()> {
    until(words, async || Ok(warnings::saying(words) > 0)).await?;
    ensure!(
        warnings::saying("still show, because") + warnings::saying("still shows, because") == 1
    );
    Ok(())
}

/// The overdue sessions are ones that a newcomer would spare, and it warns of them all the same.
async fn an_account_that_may_only_select_reads_and_warns_once(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let dead = [session(site.config()).await?, session(site.config()).await?];
    dead[0]
        .commit(Commit::new([], [Write::PutEphemeral(Key::parse("/member")?, "".into())]))
        .await?;
    ttl::put(&*dead[0], "/flag", "on", Duration::from_secs(3600)).await?;
    drop(dead);
    site.sql("UPDATE registry_client_heartbeat SET expire_time = create_time - 1").await?;

    let reader = read_only_session(select_only(&site).await?).await?;
    warns_once("2 sessions are overdue and their keys still show, and 1 key is past").await?;
    reader.heartbeat().await?;
    ensure!(has_member(&*reader).await? && site.number(SESSIONS).await? == 3);
    ensure!(reader.time_to_live(&Key::parse("/flag")?).await? == Some(Duration::ZERO));
    is_failure(reader.commit(Commit::default()).await, ErrorKind::Denied, "read-only")?;

    let mut changes = watch_new_keys(&*reader).await?;
    if site.is_postgres() {
        let announced = "SELECT COUNT(*) FROM pg_locks JOIN pg_stat_activity USING (pid) \
                         WHERE locktype = 'advisory' AND mode = 'ShareLock' \
                           AND usename = current_database()";
        until("the reader to listen", async || Ok(site.number(announced).await? > 0)).await?;
    }
    put_once(&site, "/new/a").await?;
    sees_put(&mut changes, "/new/a").await?;
    warns_once("overdue").await?;
    Ok(reader.close().await?)
}

async fn a_database_whose_transactions_are_read_only_is_read(kind: Kind) -> Result<()> {
    let site = site_with_dead_member(Site::new(kind).await?).await?;
    let name = &site.database;
    site.sql(&format!("ALTER DATABASE {name} SET default_transaction_read_only = on")).await?;
    reads_without_expiring(site.config()).await
}

async fn a_server_whose_transactions_are_read_only_is_read(kind: Kind) -> Result<()> {
    let site = site_with_dead_member(Site::on(Setup::new(kind)?)?).await?;
    site.sql("SET GLOBAL TRANSACTION READ ONLY").await?;
    reads_without_expiring(site.config()).await
}

async fn reads_without_expiring(config: Config) -> Result<()> {
    let reader = read_only_session(config).await?;
    warns_once("1 session is overdue and its keys still show").await?;
    reader.heartbeat().await?;
    ensure!(has_member(&*reader).await?);
    watch_new_keys(&*reader).await.map(drop)
}

/// Only with another host in the URL can a database that is read-only have been replaced.
async fn a_demoted_primary_is_not_read(kind: Kind) -> Result<()> {
    let site = site_with_dead_member(Site::new(kind).await?).await?;
    let (name, address) = (&site.database, site.server.setup().address());
    let two_hosts = config(site.in_database(site.server.url_at(format!("{address},{address}"))));
    let read_only = "SET default_transaction_read_only = on";
    let mut admin = site.admin().await?;
    admin.run(&format!("ALTER ROLE {USER} IN DATABASE {name} {read_only}")).await?;
    reads_without_expiring(two_hosts.clone()).await?;

    admin.run(&format!("ALTER ROLE {USER} IN DATABASE {name} RESET ALL")).await?;
    admin.run(&format!("ALTER DATABASE {name} {read_only}")).await?;
    let resolved = two_hosts.resolve()?;
    let opened = resolved.plugin().open_read_only(resolved.settings()).await;
    is_failure(opened, ErrorKind::Unavailable, "read-only")
}

async fn a_dead_session_is_ended_before_the_first_read(kind: Kind) -> Result<()> {
    let site = site_with_dead_member(Site::new(kind).await?).await?;
    let reader = read_only_session(site.config().set("heartbeat-refresh-interval", "20s")).await?;
    ensure!(!has_member(&*reader).await?, "a dead member was shown");
    reader.heartbeat().await?;
    ensure!(site.number(SESSIONS).await? == 0, "the reader has a row");
    ensure!(warnings::saying("overdue") == 0);
    Ok(())
}

/// A trigger makes the log refuse new rows, with the error of a full disk where it can.
async fn a_full_store_is_read(kind: Kind) -> Result<()> {
    let site = site_with_dead_member(Site::new(kind).await?).await?;
    let trigger = "CREATE TRIGGER no_room BEFORE INSERT ON registry_data_change_event FOR EACH ROW";
    site.sql(&match kind {
        Kind::Postgres => format!(
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql \
             AS 'BEGIN RAISE disk_full USING MESSAGE = ''no room''; END'; \
             {trigger} EXECUTE FUNCTION no_room()"
        ),
        Kind::Sqlite => format!("{trigger} BEGIN SELECT RAISE(ABORT, 'no room'); END"),
        _ => format!(
            "{trigger} SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1114, MESSAGE_TEXT = 'no room'"
        ),
    })
    .await?;
    reads_without_expiring(site.config().set("heartbeat-refresh-interval", "20s")).await?;
    ensure!(warnings::saying("no room") == 1, "the warning does not give the cause");
    Ok(())
}

/// While nobody can write, a reader's own heartbeats still succeed. On SQLite no server's recent
/// start can be the reason to wait.
async fn sessions_are_spared_after_writes_were_held_up(kind: Kind) -> Result<()> {
    let site = site_with_dead_member(Site::new(kind).await?).await?;
    site.sql("UPDATE registry_client_heartbeat SET session_timeout = 3600000").await?;
    let mut admin = site.admin().await?;
    admin.run("BEGIN IMMEDIATE").await?;
    let reader = read_only_session(site.config().set("heartbeat-refresh-interval", "20s")).await?;
    warns_once("1 session is overdue").await?;
    // A key that has expired shows when the reader has made its next pass.
    admin.run("INSERT INTO registry_client_heartbeat VALUES (-7, '', 0, 0, 0, 2); COMMIT").await?;
    until("another pass", async || Ok(site.number(SESSIONS).await? < 2)).await?;
    ensure!(has_member(&*reader).await?, "a session was ended for the database's stall");
    Ok(())
}

async fn a_store_that_was_never_set_up_is_empty_until_it_is(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    is_empty_until_set_up(&site, site.config()).await
}

async fn an_applications_pool_is_read_before_and_after_set_up(kind: Kind) -> Result<()> {
    let (site, config) = (Site::new(kind).await?, Config::new().without_environment());
    let config = match site.is_postgres() {
        true => config.plugin(rollkeep_jdbc_postgres::on_pool(PgPool::connect(&site.url()).await?)),
        false => {
            config.plugin(rollkeep_jdbc_mysql::on_pool(MySqlPool::connect(&site.url()).await?))
        }
    };
    is_failure(
        config.clone().set("own-thread", "true").resolve(),
        ErrorKind::Config,
        "own-thread",
    )?;
    is_empty_until_set_up(&site, config).await
}

async fn is_empty_until_set_up(site: &Site, config: Config) -> Result<()> {
    let (reader, root) = (read_only_session(config).await?, Key::root());
    let mut changes = watch_new_keys(&*reader).await?;
    reader.heartbeat().await?;
    ensure!(!has_member(&*reader).await? && reader.children(&root).await?.is_empty());
    ensure!(reader.list(&root, Depth::All).next().await.is_none());
    let is_untouched = match site.server.kind() {
        Kind::Sqlite => fs::read_dir(site.server.setup().data())?.next().is_none(),
        _ => site.sql("SELECT 1 FROM registry_meta").await.is_err(),
    };
    ensure!(is_untouched, "the reader has set the store up");

    put_once(site, "/new/a").await?;
    ensure!(reader.children(&root).await?.contains("new"));
    sees_put(&mut changes, "/new/a").await?;
    put_once(site, "/new/b").await?;
    sees_put(&mut changes, "/new/b").await?;
    reader.heartbeat().await?;
    Ok(reader.close().await?)
}

async fn wrong_settings_and_unknown_tables_still_fail(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let refuses = async |config: Config, error_kind, cause| {
        let resolved = config.resolve()?;
        is_failure(resolved.plugin().open_read_only(resolved.settings()).await, error_kind, cause)
    };
    if kind == Kind::Sqlite {
        for suffix in ["?mode=rw", "?mode=ro", "/registry.db"] {
            refuses(config(site.url() + suffix), ErrorKind::Config, "does not exist").await?;
        }
    } else {
        refuses(site.config().set("password", "wrong"), ErrorKind::Denied, USER).await?;
        let elsewhere = config(format!("{}_absent", site.server.admin_url()));
        refuses(elsewhere, ErrorKind::Config, "rollkeep_absent").await?;
    }
    if site.is_postgres() {
        refuses(site.config().set("current-schema", "absent"), ErrorKind::Config, "absent").await?;
    }
    put_once(&site, "/a").await?;
    site.sql("UPDATE registry_meta SET schema_version = 2").await?;
    refuses(site.config(), ErrorKind::Incompatible, "schema version 2").await?;
    site.sql("DELETE FROM registry_meta").await?;
    refuses(site.config(), ErrorKind::Config, "finish restoring").await
}

async fn a_read_only_url_makes_no_side_files_and_sees_later_writers(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    put_once(&site, "/member").await?;
    let files = || anyhow::Ok(fs::read_dir(site.server.setup().data())?.count());
    // A writer that does not close in an orderly way may leave its side files.
    until("the side files to go", async || {
        site.sql("SELECT 1 FROM registry_meta").await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(files()? == 1)
    })
    .await?;

    let reader = read_only_session(select_only(&site).await?).await?;
    let mut changes = watch_new_keys(&*reader).await?;
    ensure!(has_member(&*reader).await? && files()? == 1, "the reader has made side files");
    for key in ["/new/a", "/new/b"] {
        put_once(&site, key).await?;
        sees_put(&mut changes, key).await?;
    }
    Ok(())
}

/// `VACUUM INTO` makes a file that is not in WAL mode, until a writer opens it.
async fn a_backup_is_read_and_left_unchanged(kind: Kind) -> Result<()> {
    let (site, folder) = (Site::new(kind).await?, tempfile::tempdir()?);
    put_once(&site, "/member").await?;
    let path = folder.path().join("backup.db");
    site.sql(&format!("VACUUM INTO '{}'", path.display())).await?;
    let (backup, before) = (config(format!("sqlite:{}", path.display())), fs::read(&path)?);

    let reader = read_only_session(backup.clone()).await?;
    ensure!(has_member(&*reader).await?);
    reader.close().await?;
    ensure!(fs::read(&path)? == before, "the file was changed");

    let reader = read_only_session(backup.clone()).await?;
    let mut changes = watch_new_keys(&*reader).await?;
    let put = Write::Put(Key::parse("/new/a")?, "x".into());
    session(backup).await?.commit(Commit::new([], [put])).await?;
    sees_put(&mut changes, "/new/a").await?;
    reader.heartbeat().await.context("the writer's side files were taken for replacements")
}
