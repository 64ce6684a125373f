//! SQLite's URI file names and their parameters.

use std::fs;

use anyhow::{Result, ensure};
use rollkeep::{Client, ErrorKind};
use rollkeep_test_servers::{Kind, Trial};

use crate::{
    SQLITE,
    checks::refuses,
    site::{Site, config},
    warnings,
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        every_form_of_a_file_name_means_one_file: SQLITE,
        a_file_with_the_old_meaning_of_the_name_is_not_abandoned: SQLITE,
        a_read_only_url_never_writes: SQLITE,
        mode_rw_creates_no_file: SQLITE,
        parameters_are_honoured_refused_or_named: SQLITE,
    ]
}

async fn every_form_of_a_file_name_means_one_file(_: Kind) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = format!("{}/a%20b.db", folder.path().display());
    let first = Client::connect(config(format!("sqlite:{path}"))).await?;
    first.put("/a", "x").await?;
    for start in ["jdbc:sqlite:file:", "sqlite:file://", "sqlite:file://localhost"] {
        let client = Client::connect(config(format!("{start}{path}?mode=rwc"))).await?;
        ensure!(client.exists("/a").await?, "{start} names another file");
    }
    for (url, cause) in [
        (format!("sqlite:file://elsewhere{path}"), "on this host"),
        (format!("sqlite:file:{path}#part"), "%23"),
        ("sqlite:file::memory:".to_owned(), "memory:"),
        ("sqlite:file:".to_owned(), "a file"),
    ] {
        refuses(config(url), ErrorKind::Config, cause).await?;
    }
    Ok(())
}

async fn a_file_with_the_old_meaning_of_the_name_is_not_abandoned(_: Kind) -> Result<()> {
    // The old meaning is always a relative path.
    let folder = tempfile::Builder::new().prefix("file:").tempdir_in(".")?;
    let name = folder.path().file_name().unwrap_or_default().display();
    let literal = config(format!("sqlite:./{name}/registry.db"));
    let old = Client::connect(literal.clone()).await?;
    old.put("/a", "x").await?;
    old.close().await?;

    let uri = config(format!("sqlite:{name}/registry.db"));
    refuses(uri, ErrorKind::Config, "write ./ before file:").await?;
    ensure!(Client::connect(literal).await?.exists("/a").await?);
    Ok(())
}

async fn a_read_only_url_never_writes(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let refuses_all = async || {
        for query in ["mode=ro", "immutable=1", "open_mode=1", "query_only=true"] {
            refuses(config(format!("{}?{query}", site.url())), ErrorKind::Config, "writes").await?;
        }
        anyhow::Ok(())
    };
    let folder = site.server.setup().data();
    refuses_all().await?;
    ensure!(fs::read_dir(&folder)?.next().is_none(), "a file was made");

    site.client().await?.close().await?;
    let before = site.sql("SELECT * FROM registry_meta").await?;
    refuses_all().await?;
    ensure!(site.sql("SELECT * FROM registry_meta").await? == before);
    Ok(())
}

async fn mode_rw_creates_no_file(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let existing = config(format!("{}?mode=rw", site.url()));
    refuses(existing.clone(), ErrorKind::Config, "mode=rw").await?;
    let by_flags = config(site.url()).set("hikari-config.data-source-properties.open_mode", "66");
    refuses(by_flags, ErrorKind::Config, "does not exist").await?;
    ensure!(fs::read_dir(site.server.setup().data())?.next().is_none(), "a file was made");
    site.client().await?.close().await?;
    Client::connect(existing).await?.put("/a", "x").await?;
    Ok(())
}

async fn parameters_are_honoured_refused_or_named(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let with = |query: &str| config(format!("{}?{query}", site.url()));
    for query in ["mode=memory", "mode=rx", "nolock=1", "vfs=memdb", "modeof=other.db", "psow=0"] {
        let name = query.split('=').next().unwrap_or_default();
        refuses(with(query), ErrorKind::Config, name).await?;
    }
    let usual = with("mode=rwc&cache=private&immutable=0&nolock=false&psow=1&vfs=unix");
    ensure!(usual.resolve()?.warnings().is_empty());
    Client::connect(usual).await?.close().await?;
    ensure!(warnings::saying("cache=shared") == 0);
    Client::connect(with("cache=shared")).await?.close().await?;
    ensure!(warnings::saying("cache=shared") == 1);
    Ok(())
}
