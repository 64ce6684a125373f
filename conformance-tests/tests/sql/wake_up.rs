//! Signals that wake the reader.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rollkeep::{Client, Config, Subscription};
use rollkeep_conformance::{
    Target,
    proxy::{Fault, Proxy},
};
use rollkeep_test_servers::{Kind, Trial, shared};

use crate::{
    MYSQLS, POSTGRES, SERVERS,
    checks::{follow, hears, until},
    site::Site,
    warnings,
};

/// How often, at most, a reader that expects signals looks at the log anyway.
const SHORTEST_POLL: Duration = Duration::from_secs(2);

/// The PostgreSQL connections that hold a listener slot.
pub const LISTENERS: &str = "SELECT DISTINCT pid FROM pg_locks \
    WHERE locktype = 'advisory' AND classid = hashtext('rollkeep listeners')::oid \
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

pub fn tests() -> Vec<Trial> {
    let mut tests = crate::tests![
        events_survive_the_loss_of_the_listening_connection: SERVERS,
        writers_that_do_not_signal_are_noticed: MYSQLS,
        a_sleeper_outlives_the_connection_that_it_waits_on: MYSQLS,
        a_client_whose_requests_never_pause_is_still_woken: POSTGRES,
        a_listener_that_falls_silent_is_replaced: POSTGRES,
    ];
    tests.extend(crate::whole_suite("mariadb-signal", &[Kind::MariaDb.need()], signalling));
    tests
}

fn signalling() -> Result<Target> {
    let server = shared(Kind::MariaDb)?;
    let address = server.setup().address();
    let url = move |via| format!("{}?wake-up=signal", server.url_at(via));
    Ok(Target::new(url(address)).with_address(address, url))
}

pub fn without_polling(config: Config) -> Config {
    config.set("wake-up", "signal").set("poll-interval", "1h")
}

/// Waits for the one connection that listens, and gives its id.
pub async fn listener(site: &Site) -> Result<String> {
    let mut found = Vec::new();
    until("a listener", async || {
        found = match site.is_postgres() {
            true => site.sql(LISTENERS).await?.concat(),
            false => site.connections("SELECT log_position, IS_USED_LOCK%").await?,
        };
        Ok(found.len() == 1)
    })
    .await?;
    found.pop().context("no listener")
}

/// Each change is made once the last has arrived, so without signals each would take a whole poll.
pub async fn changes_are_pushed(site: &Site, events: &mut Subscription, name: &str) -> Result<()> {
    let writer = Client::connect(without_polling(site.config())).await?;
    let (sleeper, start) = (listener(site).await?, Instant::now());
    for number in 0..10 {
        let key = format!("/{name}/{number}");
        writer.put(&key, "x").await?;
        hears(events, &format!("+{key}")).await?;
    }
    ensure!(start.elapsed() < 9 * SHORTEST_POLL, "the changes were found by polling");
    // A reader that hears nothing replaces its listener, or warns and polls quickly.
    ensure!(listener(site).await? == sleeper && warnings::saying("wake-ups") == 0);
    Ok(())
}

async fn events_survive_the_loss_of_the_listening_connection(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = Client::connect(without_polling(site.config())).await?;
    let (writer, mut events) = (site.client().await?, follow(&client, "/").await?);
    let first = listener(&site).await?;
    changes_are_pushed(&site, &mut events, "before").await?;

    let kill = if site.is_postgres() { "SELECT pg_terminate_backend" } else { "KILL " };
    site.sql(&format!("{kill}({first})")).await?;
    writer.put("/meanwhile", "x").await?;
    hears(&mut events, "+/meanwhile").await?;
    until("another listener", async || Ok(listener(&site).await? != first)).await?;
    changes_are_pushed(&site, &mut events, "after").await
}

async fn a_sleeper_outlives_the_connection_that_it_waits_on(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    // A heartbeat that finds its connection gone would have the listener replaced.
    let config = site.config().set("heartbeat-refresh-interval", "5m").set("session-timeout", "1h");
    let client = Client::connect(without_polling(config)).await?;
    let mut events = follow(&client, "/").await?;
    let sleeper = listener(&site).await?;
    for other in site.connections("%").await?.iter().filter(|&id| *id != sleeper) {
        // A spare connection may have closed meanwhile.
        let _ = site.sql(&format!("KILL {other}")).await;
    }
    changes_are_pushed(&site, &mut events, "after").await?;
    let asleep = "SELECT COUNT(*) FROM information_schema.processlist \
                  WHERE db = DATABASE() AND state = 'User lock' AND time >= 1";
    until("a real sleep", async || Ok(site.number(asleep).await? == 1)).await
}

async fn writers_that_do_not_signal_are_noticed(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = Client::connect(site.config().set("wake-up", "signal")).await?;
    let (writer, mut events) = (site.client().await?, follow(&client, "/").await?);
    listener(&site).await?;
    writer.put("/a", "x").await?;
    hears(&mut events, "+/a").await?;
    until("a warning", async || {
        writer.put("/a", "x").await?;
        hears(&mut events, "~/a").await?;
        Ok(warnings::saying("wake-ups do not arrive") == 1)
    })
    .await
}

/// The requests keep the listening connection in use.
async fn a_client_whose_requests_never_pause_is_still_woken(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = Client::connect(without_polling(site.config())).await?;
    let mut events = follow(&client, "/").await?;
    let read_without_end = async |_| -> Result<()> {
        loop {
            client.get("/busy").await?;
        }
    };
    tokio::select! {
        failed = try_join_all((0..8).map(read_without_end)) => failed.map(drop),
        pushed = changes_are_pushed(&site, &mut events, "meanwhile") => pushed,
    }
}

async fn a_listener_that_falls_silent_is_replaced(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let proxy = Proxy::start(site.server.setup().address().to_string()).await?;
    let through_proxy = site.in_database(site.server.url_at(proxy.address()));
    let config = without_polling(site.config()).set("listen-url", through_proxy);
    let (client, writer) = (Client::connect(config).await?, site.client().await?);
    let mut events = follow(&client, "/").await?;
    let first = listener(&site).await?;
    changes_are_pushed(&site, &mut events, "before").await?;

    proxy.link().set(Fault::BlackHole);
    for key in ["/unannounced", "/unannounced-too"] {
        writer.put(key, "x").await?;
        hears(&mut events, &format!("+{key}")).await?;
    }
    proxy.link().heal();
    until("another listener", async || Ok(listener(&site).await? != first)).await?;
    changes_are_pushed(&site, &mut events, "after").await
}
