//! A key with a time to live, on every kind of server. An SQL dump holds the stored routine too.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rollkeep::{Client, Config};
use rollkeep_test_servers::{DATABASE, Kind, shared};

use super::{ttl_lease, ttl_node};
use crate::{
    checks::{until, works},
    sample,
    site::Site,
    sql, store,
};

const KEY: &str = "/flag";
const VALUE: &str = "on";
const TTL: Duration = Duration::from_secs(3600);
/// The row that owns the key, without what differs from run to run.
const OWNER_ROW: &str = "SELECT client_name, session_timeout, expire_time - h.create_time, data_type \
                         FROM registry_client_heartbeat h JOIN registry_data d ON d.client_id = h.id \
                         WHERE h.id < 0";

/// An empty namespace on a server that the tests share.
struct Place {
    site: Site,
    namespace: String,
}

impl Place {
    async fn new(kind: Kind) -> Result<Self> {
        if store::is_sql(kind) {
            return Ok(Self { site: Site::new(kind).await?, namespace: sample::NAMESPACE.into() });
        }
        let site = Site { server: shared(kind)?, database: DATABASE.to_owned() };
        Ok(Self { site, namespace: format!("ttl{}", fastrand::u64(..)) })
    }

    async fn loaded(kind: Kind, fixture: &str) -> Result<Self> {
        let place = Self::new(kind).await?;
        let Self { site, namespace } = &place;
        match kind {
            Kind::ZooKeeper => ttl_node::load(&site.server, namespace, fixture, TTL).await?,
            Kind::Etcd => ttl_lease::load(&site.server, namespace, fixture)?,
            _ => sql::load(site, fixture).await?,
        }
        Ok(place)
    }

    async fn dump(&self) -> Result<String> {
        let Self { site, namespace } = self;
        match site.server.kind() {
            Kind::ZooKeeper => ttl_node::dump(&site.server, namespace, KEY).await,
            Kind::Etcd => ttl_lease::dump(&site.server, namespace, KEY),
            Kind::MariaDb | Kind::MySql => {
                Ok(sql::dump(site).await? + &sql::mysql_procedure(site).await?)
            }
            _ => sql::dump(site).await,
        }
    }

    fn config(&self) -> Config {
        sample::config(&self.site).set("namespace", self.namespace.as_str())
    }
}

pub async fn make(kind: Kind) -> Result<String> {
    let place = Place::new(kind).await?;
    let client = Client::connect(place.config()).await?;
    client.put_with_ttl(KEY, VALUE, TTL).await?;
    client.close().await?;
    place.dump().await
}

pub async fn is_read_and_renewed(kind: Kind, fixture: &str) -> Result<()> {
    let place = Place::loaded(kind, fixture).await?;
    let mut config = place.config();
    if store::is_sql(kind) {
        // The time to live starts again now, as it does on the other stores.
        let now = UNIX_EPOCH.elapsed()?.as_millis();
        let deadline = format!("expire_time = expire_time - create_time + {now}");
        place.site.sql(&format!("UPDATE registry_client_heartbeat SET {deadline}")).await?;
        // So the clients call the fixture's routine, and do not replace it.
        config = config.set("initialize-schema", "false");
    }
    let client = Client::connect(config.clone()).await?;
    let entry = client.get(KEY).await?.context("the key is absent")?;
    ensure!(entry.value == VALUE && entry.has_ttl(), "{entry:?}");
    let left = client.time_to_live(KEY).await?.context("the key has no time to live")?;
    ensure!(left.abs_diff(TTL) < crate::TIME_LIMIT, "{left:?} is left");

    client.put_with_ttl(KEY, "renewed", Duration::from_secs(1)).await?;
    works(config).await?;
    until("the key to expire", async || Ok(!client.exists(KEY).await?)).await?;
    Ok(client.close().await?)
}

/// Fails when a time to live is stored in another way, or when a stored routine has changed. A
/// changed routine needs a new edition or name, and new fixtures.
pub async fn is_made_like(kind: Kind, fixture: &str) -> Result<()> {
    let made = make(kind).await?;
    match kind {
        Kind::ZooKeeper => assert_eq!(made, fixture),
        Kind::Etcd => assert_eq!(ttl_lease::layout(&made)?, ttl_lease::layout(fixture)?),
        _ => {
            // Each release of a server spells a schema in its own way, so this one spells both.
            let made = Place::loaded(kind, &made).await?;
            let pinned = Place::loaded(kind, fixture).await?;
            assert_eq!(sql::schema(&made.dump().await?), sql::schema(&pinned.dump().await?));
            let owners = pinned.site.sql(OWNER_ROW).await?;
            assert_eq!(owners.len(), 1);
            assert_eq!(made.site.sql(OWNER_ROW).await?, owners);
        }
    }
    Ok(())
}
