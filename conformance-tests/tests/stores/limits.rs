//! The stores' own limits: on the size of a request, and on what they hold.

use std::mem;

use anyhow::{Result, bail, ensure};
use rollkeep::{Client, ErrorKind, Transaction, limits};
use rollkeep_test_servers::{Kind, Setup, Trial, shared};

use crate::{
    frame::{BOTH, case, connect},
    zkcli::zkcli,
};

pub fn trials() -> Vec<Trial> {
    let both = |kind| {
        [
            case!(kind, the_largest_transaction_fits_in_the_longest_namespace),
            case!(kind, a_write_over_the_quota_fails_and_nothing_is_lost),
        ]
    };
    BOTH.into_iter().flat_map(both).collect()
}

async fn the_largest_transaction_fits_in_the_longest_namespace(kind: Kind) -> Result<()> {
    let segment = "n".repeat(limits::NAMESPACE_BYTES / limits::NAMESPACE_SEGMENTS - 1);
    let namespace = vec![segment; limits::NAMESPACE_SEGMENTS].join("/");
    let server = shared(kind)?;
    let client = connect(&server, &namespace).await?;
    let width = limits::KEY_BYTES - 1;
    let keys: Vec<_> = (0..limits::TRANSACTION_SIZE).map(|n| format!("/{n:0width$}")).collect();
    let value = vec![7; limits::TRANSACTION_BYTES / keys.len() - limits::KEY_BYTES];
    // Created, replaced by ephemeral keys, then written in place.
    for ephemeral in [false, true, false] {
        let add = |transaction: Transaction, key| match ephemeral {
            true => transaction.put_ephemeral(key, &value),
            false => transaction.put(key, &value),
        };
        let version = client.commit(keys.iter().fold(Transaction::new(), add)).await?;
        let entries = client.list("/").await?;
        assert_eq!(entries.len(), keys.len());
        ensure!(entries.iter().all(|entry| entry.version == version && entry.value == value));
    }
    Ok(())
}

async fn a_write_over_the_quota_fails_and_nothing_is_lost(kind: Kind) -> Result<()> {
    const QUOTA: usize = 2 << 20;
    let setup = Setup::new(kind)?;
    let server = match kind {
        Kind::Etcd => setup.option("quota-backend-bytes", QUOTA),
        _ => setup.option("enforceQuota", true),
    };
    let server = server.start()?;
    let client = connect(&server, "full").await?;
    let registration = client.register("/node", "up").await?;
    if kind == Kind::ZooKeeper {
        zkcli(&server, &format!("setquota -B {QUOTA} /full"))?;
    }

    let acknowledged = fill(&client).await?;
    ensure!(client.children("/data").await?.starts_with(&acknowledged));
    ensure!(registration.is_held());

    if kind == Kind::ZooKeeper {
        client.delete_tree("/data").await?;
    } else {
        server.etcdctl("del --prefix full/data/")?;
        let status = server.etcdctl("get full/node --write-out=fields")?;
        let revision = status.lines().find_map(|line| line.strip_prefix("\"Revision\" : "));
        server.etcdctl(&format!("compact --physical {}", revision.unwrap_or_default()))?;
        server.etcdctl("defrag")?;
        server.etcdctl("alarm disarm")?;
    }
    Ok(registration.update("again").await.map(drop)?)
}

/// Writes until the store refuses, and gives the names of the keys that it took.
pub async fn fill(client: &Client) -> Result<Vec<String>> {
    let (mut acknowledged, mut crossed) = (Vec::new(), false);
    for name in (0..1000).map(|number| format!("{number:04}")) {
        match client.put(format!("/data/{name}"), vec![7; 64 << 10]).await {
            Ok(_) => acknowledged.push(name),
            Err(error) => {
                // etcd may apply the one write that crosses its quota.
                if error.kind() == ErrorKind::OutcomeUnknown && !mem::replace(&mut crossed, true) {
                    continue;
                }
                ensure!(error.kind() == ErrorKind::Store, "{error}");
                ensure!(error.to_string().contains("quota") && !acknowledged.is_empty(), "{error}");
                return Ok(acknowledged);
            }
        }
    }
    bail!("the quota was never reached")
}
