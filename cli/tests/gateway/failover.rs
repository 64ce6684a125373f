//! Curator, kazoo and C clients work on while gateways with the default settings, or their store,
//! go away.

use std::time::Instant;

use anyhow::{Context, Result};
use rollkeep_test_servers::{Kind, Trial};
use rustix::process::Signal;

use crate::{
    case::case,
    cluster::Cluster,
    members::Members,
    process::{Process, rollkeep},
    site::Site,
};

pub fn trials() -> Vec<Trial> {
    let failures = case!(clients_lose_nothing_when_gateways_and_the_store_fail);
    let migration = case!(clients_lose_nothing_in_a_migration).needs([Kind::Sqlite.linked()]);
    let trials = [
        failures.needs(Members::needs()).with_own_server().on(&[Kind::MySql, Kind::Postgres]),
        migration.needs(Members::needs()).with_own_server().on(&[Kind::Postgres]),
    ];
    trials.into_iter().flatten().collect()
}

async fn clients_lose_nothing_when_gateways_and_the_store_fail(site: &Site) -> Result<()> {
    let mut cluster = Cluster::start(site, 2, &[]).await?;
    let mut members = Members::start(site, &mut cluster).await?;

    let serving = cluster.settle().await?;
    let start = Instant::now();
    cluster.gateways[serving].process.kill()?;
    cluster.successor_of(serving).await?;
    site.note(format_args!("the standby served {:.2?} after SIGKILL", start.elapsed()));
    cluster.gateways[serving].process.start_again()?;
    members.check(&mut cluster).await.context("after SIGKILL")?;

    let serving = cluster.settle().await?;
    let start = Instant::now();
    cluster.gateways[serving].process.signal(Signal::TERM)?;
    cluster.successor_of(serving).await?;
    site.note(format_args!("the standby served {:.2?} after SIGTERM", start.elapsed()));
    cluster.gateways[serving].process.finish().await?;
    cluster.gateways[serving].process.start_again()?;
    members.check(&mut cluster).await.context("after SIGTERM")?;

    cluster.settle().await?;
    site.server.restart()?;
    members.check(&mut cluster).await.context("after a restart of the store")?;

    let serving = cluster.settle().await?;
    site.server.kill()?;
    cluster.gateways[serving].process.kill()?;
    site.server.restart()?;
    cluster.gateways[serving].process.start_again()?;
    members.check(&mut cluster).await.context("after a crash of the store and the gateway")?;

    members.finish().await
}

async fn clients_lose_nothing_in_a_migration(site: &Site) -> Result<()> {
    let target = format!("sqlite:{}", site.sandbox.path("target.db").display());
    let mut cluster = Cluster::start(site, 2, &[["--set", &format!("next={target}")]]).await?;
    let mut members = Members::start(site, &mut cluster).await?;

    let mut migrate = rollkeep(site);
    migrate.args(["--url", &site.url(), "migrate", "--to", &target]);
    Process::start(site, "migrate", migrate)?.finish().await?;
    members.check(&mut cluster).await.context("after the migration")?;

    site.server.stop()?;
    members.check(&mut cluster).await.context("without the old store")?;
    members.finish().await
}
