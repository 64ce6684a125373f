//! ZooKeeper's znodes, through the bare driver.

use std::time::Duration;

use anyhow::{Context, Result};
use rollkeep::Client;
use rollkeep_test_servers::{Kind, Server, Setup};
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Error::NoNode, Permission};

use crate::{
    record::{Record, Znode},
    sample,
    site::Site,
};

/// The persistent znodes, each before its children.
pub async fn dump(server: &Server) -> Result<Vec<Record>> {
    let driver = driver(server).await?;
    let top = driver.list_children("/").await?.into_iter().filter(|name| name != "zookeeper");
    let mut paths: Vec<_> = top.map(|name| format!("/{name}")).collect();
    let mut records = Vec::new();
    while let Some(path) = paths.pop() {
        let read = tokio::try_join!(
            driver.get_data(&path),
            driver.get_acl(&path),
            driver.list_children(&path)
        );
        let ((data, stat), (acl, _), children) = match read {
            Err(NoNode) => continue,
            read => read?,
        };
        paths.extend(children.iter().map(|name| format!("{path}/{name}")));
        let acl = acl.iter().map(spell_acl).collect();
        let znode = Znode { version: stat.version, had_children: stat.cversion != 0, acl };
        if stat.ephemeral_owner == 0 {
            records.push(Record::new(path, data, stat.mzxid, Some(znode)));
        }
    }
    records.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(records)
}

pub async fn load(server: &Server, records: Vec<Record>) -> Result<()> {
    let driver = driver(server).await?;
    for record in records {
        let (path, data) = (&record.key, record.value()?);
        let znode = record.znode.as_ref().context("not a znode")?;
        let acl = znode.acl.iter().map(parse_acl).collect::<Result<Vec<_>>>()?;
        let options = CreateMode::Persistent.with_acls(Acls::new(&acl));
        driver.create(path, &data, &options).await?;
        for _ in 0..znode.version {
            driver.set_data(path, &data, None).await?;
        }
        if znode.had_children {
            let child = format!("{path}/child");
            driver.create(&child, &[], &options).await?;
            driver.delete(&child, None).await?;
        }
    }
    Ok(())
}

/// Clients of two releases that hashed a key differently would miss each other's creates.
pub async fn a_key_keeps_its_guard() -> Result<()> {
    let site = Site::on(Setup::new(Kind::ZooKeeper)?)?;
    let client = Client::connect(sample::config(&site)).await?;
    let driver = driver(&site.server).await?;
    let guard = "/fixture/.registry/zookeeper/guard-19";
    let (_, before) = driver.get_data(guard).await?;
    client.create("/clé", "x").await?;
    let (_, after) = driver.get_data(guard).await?;
    assert_eq!(after.version, before.version + 1);
    Ok(())
}

pub fn spell_acl(acl: &Acl) -> [String; 3] {
    [acl.scheme().into(), acl.id().into(), acl.permission().to_string()]
}

pub fn parse_acl([scheme, id, permission]: &[String; 3]) -> Result<Acl> {
    let known = [Permission::ALL, Permission::READ];
    let permission = known.into_iter().find(|it| it.to_string() == *permission);
    Ok(Acl::new(permission.context("an unknown permission")?, AuthId::new(scheme, id)))
}

pub async fn driver(server: &Server) -> Result<zookeeper_client::Client> {
    let connector =
        zookeeper_client::Client::connector().with_session_timeout(Duration::from_secs(40));
    Ok(connector.connect(&server.setup().address().to_string()).await?)
}
