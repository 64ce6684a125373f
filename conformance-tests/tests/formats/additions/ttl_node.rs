//! ZooKeeper's TTL node with Rollkeep's marks, through the bare driver.

use std::time::Duration;

use anyhow::{Result, ensure};
use rollkeep_test_servers::Server;
use serde::{Deserialize, Serialize};
use zookeeper_client::{Acls, CreateMode};

use crate::zookeeper::{driver, parse_acl, spell_acl};

#[derive(Serialize, Deserialize)]
struct TtlNode {
    /// The path below the namespace.
    key: String,
    value: String,
    version: i32,
    cversion: i32,
    /// Whether the children last changed in the request that created the znode.
    pzxid_is_czxid: bool,
    acl: Vec<[String; 3]>,
}

pub async fn dump(server: &Server, namespace: &str, key: &str) -> Result<String> {
    let (driver, path) = (driver(server).await?, format!("/{namespace}{key}"));
    let ((data, stat), (acl, _)) = tokio::try_join!(driver.get_data(&path), driver.get_acl(&path))?;
    let node = TtlNode {
        key: key.to_owned(),
        value: String::from_utf8(data)?,
        version: stat.version,
        cversion: stat.cversion,
        pzxid_is_czxid: stat.pzxid == stat.czxid,
        acl: acl.iter().map(spell_acl).collect(),
    };
    Ok(serde_json::to_string(&node)? + "\n")
}

/// The server does not tell a node's time to live, so a dump does not have it.
pub async fn load(server: &Server, namespace: &str, fixture: &str, ttl: Duration) -> Result<()> {
    let (driver, node) = (driver(server).await?, serde_json::from_str::<TtlNode>(fixture)?);
    let plain = CreateMode::Persistent.with_acls(Acls::anyone_all());
    driver.create(&format!("/{namespace}"), &[], &plain).await?;

    let path = format!("/{namespace}{}", node.key);
    let child = format!("{path}/child");
    let acl = node.acl.iter().map(parse_acl).collect::<Result<Vec<_>>>()?;
    let mut multi = driver.new_multi_writer();
    multi.add_create(
        &path,
        &[],
        &CreateMode::Persistent.with_acls(Acls::new(&acl)).with_ttl(ttl),
    )?;
    for _ in 0..node.cversion / 2 {
        multi.add_create(&child, &[], &plain)?;
        multi.add_delete(&child, None)?;
    }
    for _ in 0..node.version {
        multi.add_set_data(&path, node.value.as_bytes(), None)?;
    }
    multi.commit().await?;
    ensure!(dump(server, namespace, &node.key).await? == fixture, "the znode was not restored");
    Ok(())
}
