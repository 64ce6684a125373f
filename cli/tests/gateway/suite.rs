//! The conformance suite, unchanged, through a gateway on PostgreSQL.

use anyhow::Result;
use rollkeep::Config;
use rollkeep_conformance::{Target, cases};
use rollkeep_test_servers::{Kind, Need, Trial};

use crate::{
    cluster::{Cluster, STEADY},
    site::Site,
};

const STORE: Kind = Kind::Postgres;
/// So that the cases with a time to live do not wait for a minute.
const FREQUENT_SWEEPS: [&str; 2] = ["--sweep-interval", "100ms"];

pub fn trials() -> Vec<Trial> {
    let prefix = format!("{STORE}::suite::");
    let needs = [STORE.linked(), STORE.need(), Kind::ZooKeeper.linked()];
    let names = cases().into_iter().map(|case| format!("{prefix}{}", case.name()));
    let stand_ins: Option<_> = names.map(|name| Need::stand_in(&name, needs.clone())).collect();
    let make = || target().map_err(|why| format!("{why:#}").into());
    stand_ins.unwrap_or_else(|| rollkeep_conformance::trials(&prefix, make))
}

/// Rollkeep's client of the gateways at these addresses.
pub fn client_config(connect_string: impl std::fmt::Display) -> Config {
    Config::from(format!("zookeeper://{connect_string}")).without_environment()
}

#[tokio::main]
async fn target() -> Result<Target> {
    let site = Site::new("suite".to_owned(), STORE, false)?;
    let cluster = Cluster::start(&site, 1, &[STEADY, FREQUENT_SWEEPS]).await?;
    let address = cluster.gateways[0].address();
    let target = Target::new(client_config(address)).with_address(address, client_config);
    Ok(target.holding((cluster, site)))
}
