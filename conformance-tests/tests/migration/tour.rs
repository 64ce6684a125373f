//! One cluster through every kind of server.

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use rollkeep::migration::Migration;
use rollkeep_test_servers::{Kind, Trial, shared};

use crate::cluster::{Cluster, StoreNamespace, until};

const ROUTE: [Kind; 5] =
    [Kind::ZooKeeper, Kind::Postgres, Kind::Etcd, Kind::MySql, Kind::ZooKeeper];
const NODES: usize = 3;

pub fn trial() -> Trial {
    let needs = ROUTE.map(Kind::need).into_iter().chain(ROUTE.map(Kind::linked));
    rollkeep_test_servers::trial("a_running_cluster_tours_every_kind_of_server", needs, || {
        let place = |(stop, kind)| {
            Ok(StoreNamespace { url: shared(kind)?.url(), namespace: format!("tour{stop}") })
        };
        let places: Vec<_> = ROUTE.into_iter().enumerate().map(place).collect::<Result<_>>()?;
        crate::block_on(tour(&places))
    })
}

async fn tour(places: &[StoreNamespace]) -> Result<()> {
    let (cluster, mut nodes) = (Cluster::default(), Vec::new());
    for (leg, [from, to]) in places.array_windows().enumerate() {
        // The rolling restart that tells the nodes their next store.
        for number in 0..NODES {
            nodes.push(
                cluster.start(&format!("node-{leg}-{number}"), from.config_towards(to)).await?,
            );
            if nodes.len() > NODES {
                nodes.remove(0).leave().await?;
            }
        }
        hear_a_visitor(&cluster, &nodes[0].client, "before").await?;
        cluster.makes_progress().await?;

        Migration::new(from.config(), to.config()).run().try_collect::<Vec<_>>().await?;

        cluster.makes_progress().await?;
        let heard = hear_a_visitor(&cluster, &nodes[0].client, "after").await?;
        ensure!(heard.iter().all(|event| event.contains("after")), "move {leg} caused {heard:#?}");
    }
    cluster.audit(nodes, &places[places.len() - 1]).await
}

/// Has a member join and leave, and returns all that the nodes heard until each had heard that.
async fn hear_a_visitor(
    cluster: &Cluster,
    client: &rollkeep::Client,
    name: &str,
) -> Result<Vec<String>> {
    let all_heard = async |step: &str| {
        let count = || {
            cluster
                .record()
                .group_events
                .iter()
                .filter(|it| it.starts_with(step) && it.contains(name))
                .count()
        };
        until("the visitor's events", async || Ok(count() == NODES)).await
    };
    let visitor = client.group("/nodes")?.join(name, &()).await?;
    all_heard("Joined").await?;
    visitor.leave().await?;
    all_heard("Left").await?;
    Ok(std::mem::take(&mut cluster.record().group_events))
}
