//! The suite, unchanged, on every back end.

use std::{error::Error, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use rollkeep::{Client, Config, Event, Scope};
use rollkeep_conformance::{CASES_AT_ONCE, Target, cases, trials};
use rollkeep_test_servers::{Kind, Need, Server, Trial, run_at_once, shared, trial};
use tokio::time::timeout;

fn main() -> ExitCode {
    let mut all = trials("memory::", || Ok(Target::new("memory:suite")));
    all.extend(Kind::ALL.into_iter().flat_map(on_server));
    run_at_once(CASES_AT_ONCE, all)
}

fn on_server(kind: Kind) -> Vec<Trial> {
    let needs = [kind.linked(), kind.need()];
    let names = cases().into_iter().map(|case| format!("{kind}::{}", case.name()));
    let stand_ins: Option<_> = names.map(|name| Need::stand_in(&name, needs.clone())).collect();
    let mut all: Vec<_> =
        stand_ins.unwrap_or_else(|| trials(&format!("{kind}::"), move || target(kind)));
    all.push(trial(format!("{kind}::without_a_namespace"), needs, move || {
        at_the_root(&Server::start(kind)?)
    }));
    all
}

fn target(kind: Kind) -> Result<Target, Box<dyn Error + Send + Sync>> {
    let server = shared(kind).map_err(|why| format!("{why:#}"))?;
    let target = Target::new(config(server.url()));
    Ok(match server.address() {
        Some(address) => target.with_address(address, move |via| config(server.url_at(via))),
        None => target,
    })
}

fn config(url: String) -> Config {
    Config::from(url).without_environment()
}

/// What no case can show from its scratch namespace: a new store has no keys, the store's own
/// included, and the top level is like any other.
#[tokio::main]
async fn at_the_root(server: &Server) -> Result<()> {
    let client = Client::connect(config(server.url())).await?;
    let mut events = client.subscribe("/", Scope::Tree).await?;
    let _member = client.register("/member", "up").await?;
    for expected in [None, client.get("/member").await?] {
        let event = timeout(Duration::from_secs(30), events.try_next()).await??;
        ensure!(event.as_ref().map(Event::entry) == Some(expected.as_ref()), "{event:?}");
    }
    let _guard = client.lock("/lock").acquire().await?;
    let children = client.children("/").await?;
    ensure!(children == ["lock", "member"], "{children:?}");
    ensure!(client.delete_tree("/").await? == 2 && client.list("/").await?.is_empty());
    Ok(client.close().await?)
}
