//! The tests of a store's format, alike on every store. Loading and dumping go past Rollkeep.

use anyhow::{Context, Result};
use rollkeep::{Client, ErrorKind};
use rollkeep_test_servers::{Kind, Setup};

use crate::{
    checks::{refuses, until, works},
    etcd, record, sample,
    site::Site,
    sql, zookeeper,
};

pub fn is_sql(kind: Kind) -> bool {
    !matches!(kind, Kind::ZooKeeper | Kind::Etcd)
}

/// A dump of the sample, as its maker would leave it by dying.
pub async fn make(kind: Kind) -> Result<String> {
    let site = empty(kind).await?;
    sample::move_away(&site).await?;
    let maker = sample::write(&site).await?;
    site.create_optional_view().await?;
    let as_read = if is_sql(kind) { sql::as_read(&maker.client).await? } else { String::new() };
    Ok(as_read + &dump(&site).await?)
}

pub async fn is_read_and_written(kind: Kind, version: u32, fixture: &str) -> Result<()> {
    let site = loaded(kind, fixture).await?;
    if is_sql(kind) {
        sql::has_the_versions_and_the_dead_session(&site, fixture).await?;
        sql::has_the_routine_and_the_version(&site, version).await?;
    }
    let client = Client::connect(sample::config(&site)).await?;
    sample::is_usable(&client).await?;
    client.close().await?;
    sample::the_moved_namespace_stays_closed(&site).await?;
    works(sample::config(&site)).await
}

/// Fails when the format has changed without a new version and its fixtures.
pub async fn is_made_like(kind: Kind, fixture: &str) -> Result<()> {
    let made = make(kind).await?;
    if is_sql(kind) {
        // Each release of a server spells a schema in its own way, so this one spells both.
        let released = loaded(kind, fixture).await?;
        let pinned = dump(&released).await?;
        let made = dump(&loaded(kind, &made).await?).await?;
        assert_eq!(sql::format(&made), sql::format(&pinned));

        // A client replaces an earlier release's function, and then nothing may differ.
        Client::connect(sample::config(&released)).await?.close().await?;
        assert_eq!(sql::schema(&made), sql::schema(&dump(&released).await?));
    } else {
        assert_eq!(record::layout(&made)?, record::layout(fixture)?);
    }
    Ok(())
}

pub async fn a_newer_namespace_is_refused_untouched(kind: Kind, format: u32) -> Result<()> {
    let site = empty(kind).await?;
    // To a client with no namespace, another's record is an ordinary key.
    let outer = Client::connect(site.config().set("connection-timeout", "30s")).await?;
    let record = format!(r#"{{"format":{format},"offset":"of another type"}}"#);
    outer.put("/newer/.registry/namespace", record).await?;
    outer.put("/newer/a/b", "kept").await?;
    outer.close().await?;

    let before = dump(&site).await?;
    let config = site.config().set("namespace", "/newer");
    refuses(config, ErrorKind::Incompatible, &format!("the namespace has format {format}")).await?;
    let mut after = String::new();
    let unchanged = until("the refused session's end", async || {
        after = dump(&site).await?;
        Ok(after == before)
    });
    unchanged.await.with_context(|| format!("before:\n{before}after:\n{after}"))
}

async fn empty(kind: Kind) -> Result<Site> {
    if is_sql(kind) { Site::new(kind).await } else { Site::on(Setup::new(kind)?) }
}

async fn loaded(kind: Kind, fixture: &str) -> Result<Site> {
    let site = empty(kind).await?;
    match kind {
        Kind::ZooKeeper => zookeeper::load(&site.server, record::parse(fixture)?).await?,
        Kind::Etcd => etcd::load(&site.server, record::parse(fixture)?)?,
        _ => sql::load(&site, fixture).await?,
    }
    Ok(site)
}

async fn dump(site: &Site) -> Result<String> {
    match site.server.kind() {
        Kind::ZooKeeper => record::lines(&zookeeper::dump(&site.server).await?),
        Kind::Etcd => record::lines(&etcd::dump(&site.server)?),
        _ => sql::dump(site).await,
    }
}
