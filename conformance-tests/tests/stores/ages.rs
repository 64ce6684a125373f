//! Which ages each store can tell.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rollkeep::{Client, Key, SessionAges, SessionId};
use rollkeep_test_servers::{Kind, Trial, shared};

use crate::frame::{bare_session, case, config, until};

const SECOND: Duration = Duration::from_secs(1);

pub fn trials() -> Vec<Trial> {
    vec![
        case!(Kind::ZooKeeper, sessions_and_keys_have_ages_and_heartbeats_have_none),
        case!(Kind::Etcd, heartbeats_have_ages_and_sessions_have_none),
    ]
}

async fn sessions_and_keys_have_ages_and_heartbeats_have_none(kind: Kind) -> Result<()> {
    let settings = config(format!("{}/ages", shared(kind)?.url()));
    let began = Instant::now();
    let writer = Client::connect(settings.clone()).await?;
    writer.put("/directory/key", "1").await?;
    let stored = Instant::now();
    until("a second", async || Ok(stored.elapsed() > SECOND)).await?;
    writer.put("/directory/key", "2").await?;

    let keys = [Key::parse("/directory/key")?, Key::parse("/directory")?, Key::parse("/absent")?];
    for client in [&writer, &Client::connect_read_only(settings).await?] {
        let sessions = client.session_ages(&[writer.session().id, SessionId::new(1)]).await?;
        let of_keys = client.key_ages(&keys).await?;
        // The server's clock counts whole milliseconds.
        let error = Duration::from_millis(10);
        let possible = SECOND - error..began.elapsed() + error;
        for age in [sessions[0].session, of_keys[0]] {
            ensure!(age.is_some_and(|age| possible.contains(&age)), "{age:?} for {possible:?}");
        }
        assert_eq!((sessions[0].heartbeat, sessions[1]), (None, SessionAges::default()));
        assert_eq!(of_keys[1..], [None, None]);
    }
    Ok(())
}

async fn heartbeats_have_ages_and_sessions_have_none(kind: Kind) -> Result<()> {
    let registry = bare_session(config(shared(kind)?.url())).await?;
    let sessions = [registry.session().id, SessionId::new(1)];
    let age = async || {
        let ages = registry.session_ages(&sessions).await?;
        assert_eq!((ages[0].session, ages[1]), (None, SessionAges::default()));
        ages[0].heartbeat.context("the heartbeat has no age")
    };
    until("two silent seconds", async || Ok(age().await? >= 2 * SECOND)).await?;
    let sent = Instant::now();
    registry.heartbeat().await?;
    ensure!(age().await? <= sent.elapsed());
    Ok(registry.close().await?)
}
