//! The write in one round trip, beside the write in two.

use std::time::Duration;

use anyhow::{Result, ensure};
use rollkeep::{
    ErrorKind, Key, Version,
    api::{Commit, Condition, Outcome, Registry, Write},
};
use rollkeep_test_servers::{Kind, Setup, Trial, USER};

use crate::{
    ALL, MYSQLS, POSTGRES, SERVERS,
    checks::{is_failure, works},
    routines::drop_routine,
    site::{Site, config, session},
};

const KEYS: [&str; 6] = ["/a", "/a/b", "/a/b/c", "/ab", "/A ", "/ÿ"];
const COMMITS: usize = 400;

pub fn tests() -> Vec<Trial> {
    crate::tests![
        one_round_trip_leaves_the_same_rows_as_two: ALL,
        a_write_after_a_pause_is_a_single_statement_too: ALL,
        an_ephemeral_ancestor_is_found_at_any_depth: ALL,
        a_session_outlives_its_routine: SERVERS,
        an_error_in_the_procedure_ends_its_transaction: MYSQLS,
        an_administrator_does_not_write_to_a_read_only_server: MYSQLS,
        an_account_that_may_not_call_the_function_still_writes: POSTGRES,
        a_renamed_schema_still_takes_writes: POSTGRES,
    ]
}

fn put() -> Result<Commit> {
    Ok(Commit::new([], [Write::Put(Key::parse("/key")?, "x".into())]))
}

/// Makes the log note which of its events come from a single statement.
async fn mark_single_statements(site: &Site, prefix: &str) -> Result<()> {
    let log = format!("{prefix}data_change_event");
    let mark = match site.server.kind() {
        Kind::Postgres => format!(
            "ALTER TABLE {log} ALTER is_single SET DEFAULT (current_query() LIKE '%write(%')::int"
        ),
        // Only the single statement advances the revision row before it logs.
        Kind::Sqlite => format!(
            "CREATE TRIGGER {prefix}mark AFTER INSERT ON {log} BEGIN \
               UPDATE {log} SET is_single = 1 WHERE log_position = NEW.log_position \
                 AND log_position = (SELECT log_position FROM {prefix}meta); \
             END"
        ),
        // Only a transaction in two round trips lowers this timeout.
        _ => format!(
            "CREATE TRIGGER {prefix}mark BEFORE INSERT ON {log} FOR EACH ROW \
             SET NEW.is_single = @@net_write_timeout > 2"
        ),
    };
    site.sql(&format!("ALTER TABLE {log} ADD is_single INTEGER; {mark}")).await.map(drop)
}

async fn single_statements(site: &Site, prefix: &str) -> Result<u64> {
    let query = format!("SELECT COUNT(*) FROM {prefix}data_change_event WHERE is_single = 1");
    Ok(site.number(&query).await?.cast_unsigned())
}

async fn one_round_trip_leaves_the_same_rows_as_two(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let open = async |prefix| {
        let config = site.config().set("table-prefix", prefix);
        let sessions = [session(config.clone()).await?, session(config).await?];
        mark_single_statements(&site, prefix).await?;
        anyhow::Ok(sessions)
    };
    let (quick, slow) = (open("quick_").await?, open("slow_").await?);

    let (mut random, mut last) = (fastrand::Rng::with_seed(7), Version::new(0));
    for _ in 0..COMMITS {
        let (who, mut commit) = (random.usize(..2), random_commit(&mut random, last)?);
        let outcome = quick[who].commit(commit.clone()).await?;
        // This write changes nothing, but a commit with two needs a transaction.
        commit.writes.push(Write::Delete(Key::parse("/absent")?));
        assert_eq!(outcome, slow[who].commit(commit.clone()).await?, "{commit:?}");
        if let Outcome::Committed(version) = outcome {
            last = version;
        }
        if random.usize(..20) == 0 {
            assert_eq!(rows(&site, "quick_", &quick).await?, rows(&site, "slow_", &slow).await?);
        }
    }
    assert_eq!(rows(&site, "quick_", &quick).await?, rows(&site, "slow_", &slow).await?);
    ensure!(last.get() > COMMITS as u64 / 8, "only {last} commits changed anything");
    assert_eq!(single_statements(&site, "quick_").await?, last.get());
    assert_eq!(single_statements(&site, "slow_").await?, 0);
    Ok(())
}

fn random_commit(random: &mut fastrand::Rng, last: Version) -> Result<Commit> {
    let mut key = || Key::parse(KEYS[random.usize(..KEYS.len())]);
    let (tested, written) = (key()?, key()?);
    let condition = match random.usize(..8) {
        0 => Some(Condition::Exists(tested)),
        1 => Some(Condition::Absent(tested)),
        2 => Some(Condition::Version(tested, last)),
        3 => Some(Condition::Owned(tested)),
        _ => None,
    };
    let value = vec![random.u8(..); random.usize(..3)].into();
    let write = match random.usize(..4) {
        0 => Write::Put(written, value),
        1 => Write::PutEphemeral(written, value),
        _ => Write::Delete(written),
    };
    Ok(Commit::new(condition, [write]))
}

/// The keys and the log, without what differs between two runs: times and random numbers.
async fn rows(
    site: &Site,
    prefix: &str,
    sessions: &[Box<dyn Registry>; 2],
) -> Result<Vec<Vec<String>>> {
    let first = sessions[0].session().id.get();
    let value = if site.is_postgres() { "data_value" } else { "HEX(data_value)" };
    let entry = format!(
        "concat_ws(' ', data_key, {value}, data_value IS NULL, revision, create_revision, \
           client_id = {first}, create_time > 0"
    );
    site.sql(&format!(
        "SELECT {entry}, data_type) FROM {prefix}data ORDER BY data_key; \
         SELECT {entry}, log_position, writer_id = {first}) \
         FROM {prefix}data_change_event ORDER BY log_position; \
         SELECT concat_ws(' ', revision, log_position) FROM {prefix}meta"
    ))
    .await
}

async fn a_write_after_a_pause_is_a_single_statement_too(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let bare = session(site.config()).await?;
    mark_single_statements(&site, "registry_").await?;
    tokio::time::sleep(Duration::from_millis(300)).await;
    bare.commit(put()?).await?;
    ensure!(single_statements(&site, "registry_").await? == 1);
    Ok(())
}

async fn an_ephemeral_ancestor_is_found_at_any_depth(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let bare = session(site.config()).await?;
    let is_applied = async |write| {
        anyhow::Ok(matches!(bare.commit(Commit::new([], [write])).await?, Outcome::Committed(_)))
    };
    let deep = Key::parse(&"/d".repeat(10))?;
    for depth in 1..10 {
        let ancestor = Key::parse(&"/d".repeat(depth))?;
        ensure!(is_applied(Write::PutEphemeral(ancestor.clone(), "x".into())).await?);
        ensure!(!is_applied(Write::Put(deep.clone(), "x".into())).await?, "below {ancestor}");
        ensure!(is_applied(Write::Delete(ancestor)).await?);
    }
    Ok(())
}

async fn a_session_outlives_its_routine(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let bare = session(site.config()).await?;
    bare.commit(put()?).await?;
    drop_routine(&site).await?;
    ensure!(bare.commit(put()?).await? == Outcome::Committed(Version::new(2)));
    Ok(())
}

/// The caller keeps its connection and says nothing more, like a client that froze.
async fn an_error_in_the_procedure_ends_its_transaction(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let bare = session(site.config()).await?;
    site.sql(
        "CREATE TRIGGER refuse BEFORE INSERT ON registry_data_change_event FOR EACH ROW \
         SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'not today'",
    )
    .await?;
    let (mut caller, id) = (site.admin().await?, bare.session().id.get());
    let call = format!(
        "SET SESSION wait_timeout = 777; \
         CALL registry_write_1(1, {id}, 1, '/key', 'x', FALSE, 10, {}'')",
        "NULL, ".repeat(9)
    );
    let error = caller.run(&call).await.err().map(|error| format!("{error:#}"));
    ensure!(error.as_ref().is_some_and(|it| it.contains("not today")), "{error:?}");
    site.sql("SELECT revision FROM registry_meta FOR UPDATE NOWAIT").await?;
    let left = caller.run("SELECT @@wait_timeout, COUNT(*) FROM registry_data").await?;
    ensure!(left == [["777", "0"]], "{left:?}");

    // The error came before the commit, so the outcome is known.
    is_failure(bare.commit(put()?).await, ErrorKind::Store, "not today")
}

async fn an_administrator_does_not_write_to_a_read_only_server(kind: Kind) -> Result<()> {
    let site = Site::on(Setup::new(kind)?)?;
    let bare = session(config(site.server.admin_url())).await?;
    for _ in 0..3 {
        bare.commit(put()?).await?;
    }
    site.sql("SET GLOBAL read_only = ON").await?;
    is_failure(bare.commit(put()?).await, ErrorKind::Unavailable, "read-only")?;
    ensure!(site.number("SELECT revision FROM registry_meta").await? == 3);
    Ok(())
}

async fn an_account_that_may_not_call_the_function_still_writes(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.client().await?.close().await?;
    site.sql(&format!("REVOKE ALL ON FUNCTION registry_write FROM PUBLIC, {USER}")).await?;
    works(site.config()).await
}

async fn a_renamed_schema_still_takes_writes(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.sql(&format!("CREATE SCHEMA before AUTHORIZATION {USER}")).await?;
    session(site.config().set("current-schema", "before")).await?.close().await?;
    site.sql("ALTER SCHEMA before RENAME TO after").await?;
    works(site.config().set("current-schema", "after")).await
}
