//! Commits that an administrator cancels.

use std::{cell::Cell, convert::Infallible, time::Duration};

use anyhow::{Result, bail, ensure};
use rollkeep::{
    Client, ErrorKind, Key,
    api::{Commit, Write},
};
use rollkeep_test_servers::{Kind, Setup, Trial, USER};
use tracing::subscriber::{NoSubscriber, set_default};

use crate::{
    MYSQLS, POSTGRES,
    checks::{is_failure, soon, until},
    site::{Site, session},
};

/// A value of the first size is written in one round trip, and one of the second in two.
const VALUE_SIZES: [usize; 2] = [1, 5000];

pub fn tests() -> Vec<Trial> {
    crate::tests![
        a_cancelled_commit_is_applied_at_most_once: POSTGRES,
        an_unreplicated_write_is_not_acknowledged: POSTGRES,
        an_unreplicated_write_is_noticed_without_a_tracing_subscriber: POSTGRES,
        a_warning_before_the_commit_is_harmless: POSTGRES,
        a_killed_semi_synchronous_wait_is_not_acknowledged: MYSQLS,
    ]
}

/// Cancels the clients' statements that meet `condition`, again and again, and counts them.
async fn cancel(site: &Site, condition: &str, count: &Cell<usize>) -> Result<Infallible> {
    let mut admin = site.admin().await?;
    let query = format!(
        "SELECT pg_cancel_backend(pid) FROM pg_stat_activity \
         WHERE usename = '{USER}' AND state = 'active' AND {condition}"
    );
    loop {
        let cancelled = admin.run(&query).await?.len();
        count.set(count.get() + cancelled);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// Each commit sleeps for 100 ms. The server reports a cancel from that time when it logs the
/// statement's duration, which is after the commit.
async fn a_cancelled_commit_is_applied_at_most_once(kind: Kind) -> Result<()> {
    let setup = Setup::new(kind)?.option("fsync", "on").option("log_min_duration_statement", 50);
    let site = Site::on(setup.option("commit_delay", 100_000).option("commit_siblings", 0))?;
    let client = site.client().await?;
    let write = async {
        let mut number = 0;
        for value in VALUE_SIZES.map(|size| vec![7; size]) {
            let mut unknown = 0;
            while unknown < 4 {
                number += 1;
                let key = format!("/zzzz/{number}");
                let result = match number % 2 {
                    0 => client.create(&key, &value).await,
                    _ => client.put(&key, &value).await,
                };
                let events = format!(
                    "SELECT COUNT(*) FROM registry_data_change_event WHERE data_key = '{key}'"
                );
                match (result.map_err(|error| error.kind()), site.number(&events).await?) {
                    (Ok(_), 1) | (Err(ErrorKind::OutcomeUnknown | ErrorKind::Unavailable), 0) => {}
                    (Err(ErrorKind::OutcomeUnknown), 1) => unknown += 1,
                    (result, times) => {
                        bail!("{key} gave {result:?}, and was applied {times} times")
                    }
                }
            }
        }
        Ok(())
    };
    let is_committing = "query LIKE '%7a7a7a7a%' AND now() - query_start > '60 ms'";
    let count = Cell::new(0);
    tokio::select! {
        written = write => written,
        Err(error) = cancel(&site, is_committing, &count) => Err(error),
    }
}

async fn an_unreplicated_write_is_not_acknowledged(kind: Kind) -> Result<()> {
    // The server's only sign of a cancelled wait is a warning, which this setting would hide.
    let site = Site::on(Setup::new(kind)?.option("client_min_messages", "error"))?;
    let config = site.config().set("request-timeout", "4s").set("session-timeout", "10m");
    let mut clients = Vec::new();
    for _ in 0..4 {
        clients.push(Client::connect(config.clone()).await?);
    }
    let bare = session(config).await?;
    let set_standby = async |name: &str| {
        site.sql(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'")).await?;
        site.sql("SELECT pg_reload_conf()").await
    };
    set_standby("absent").await?;

    let count = Cell::new(0);
    let write = async {
        until("a heartbeat that waits for the standby", async || Ok(count.get() > 0)).await?;
        for (client, size) in clients.iter().zip(VALUE_SIZES) {
            is_failure(
                client.put("/key", vec![7; size]).await,
                ErrorKind::OutcomeUnknown,
                "standby",
            )?;
        }
        ensure!(clients[2].lock("/lock").try_acquire().await.is_err(), "the lock was granted");
        ensure!(clients[3].register("/member", "up").await.is_err(), "the key was registered");
        ensure!(bare.heartbeat().await.is_err(), "a heartbeat was confirmed");
        Ok(())
    };
    tokio::select! {
        written = write => written?,
        Err(error) = cancel(&site, "wait_event = 'SyncRep'", &count) => return Err(error),
    }

    set_standby("").await?;
    until("a write", async || Ok(clients[0].put("/key", "x").await.is_ok())).await?;
    let _guard = soon("the lock", clients[0].lock("/lock").acquire()).await??;
    Ok(())
}

/// The test binary has a logger of the `log` crate, and this thread has no subscriber.
async fn an_unreplicated_write_is_noticed_without_a_tracing_subscriber(kind: Kind) -> Result<()> {
    let on_one_thread = move || {
        let _none = set_default(NoSubscriber::new());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(an_unreplicated_write_is_not_acknowledged(kind))
    };
    tokio::task::spawn_blocking(on_one_thread).await?
}

async fn a_warning_before_the_commit_is_harmless(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let (client, bare) = (site.client().await?, session(site.config()).await?);
    site.sql(
        "CREATE FUNCTION complain() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           RAISE WARNING 'audited'; RETURN NEW;
         END $$;
         CREATE TRIGGER audit BEFORE UPDATE ON registry_meta
         FOR EACH ROW EXECUTE FUNCTION complain();
         CREATE TRIGGER audit BEFORE UPDATE ON registry_client_heartbeat
         FOR EACH ROW EXECUTE FUNCTION complain()",
    )
    .await?;
    for size in VALUE_SIZES {
        client.put("/key", vec![7; size]).await?;
    }
    Ok(bare.heartbeat().await?)
}

/// MySQL goes on waiting after `KILL QUERY`. MariaDB would report success, with no sign.
async fn a_killed_semi_synchronous_wait_is_not_acknowledged(kind: Kind) -> Result<()> {
    let setup = Setup::new(kind)?.option("log-bin", "binlog").option("server-id", 1);
    let (setup, variables, kill) = match kind {
        Kind::MySql => {
            let setup = setup.option("plugin-load-add", "semisync_source.so");
            (setup, "rpl_semi_sync_source", "KILL QUERY")
        }
        _ => (setup, "rpl_semi_sync_master", "KILL CONNECTION"),
    };
    let site = Site::on(setup)?;
    let bare = session(site.config()).await?;
    site.sql(&format!("SET GLOBAL {variables}_timeout = 600000, GLOBAL {variables}_enabled = ON"))
        .await?;

    let kill = async {
        let query = "SELECT id FROM information_schema.processlist WHERE state LIKE '%semi-sync%'";
        until("a wait for the replica", async || Ok(!site.sql(query).await?.is_empty())).await?;
        site.sql(&format!("{kill} {}", site.number(query).await?)).await
    };
    let write = Commit::new([], [Write::Put(Key::parse("/key")?, "x".into())]);
    let (killed, outcome) = tokio::join!(kill, bare.commit(write));
    killed?;
    is_failure(outcome, ErrorKind::OutcomeUnknown, "")
}
