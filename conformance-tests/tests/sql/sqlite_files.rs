//! SQLite's files, when someone removes, replaces or reads them beside running clients.

use std::{fs, path::PathBuf, pin::pin, time::Duration};

use anyhow::{Result, ensure};
use futures::poll;
use rollkeep::{
    Client, ErrorKind, Key,
    api::{Commit, Write},
};
use rollkeep_test_servers::{Kind, Trial};
use tokio::time::Instant;

use crate::{
    SQLITE,
    checks::{is_failure, soon, until},
    site::{Site, session},
    warnings,
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        removed_side_files_cost_the_locks_and_no_write: SQLITE,
        a_removed_database_is_made_again_after_a_timeout: SQLITE,
        a_replaced_database_is_opened_anew: SQLITE,
        nothing_is_written_to_removed_files: SQLITE,
        the_log_shrinks_after_a_long_reader: SQLITE,
        a_session_opens_while_another_closes: SQLITE,
    ]
}

fn file(site: &Site, suffix: &str) -> PathBuf {
    site.server.setup().data().join(format!("registry.db{suffix}"))
}

fn remove(site: &Site, suffixes: &[&str]) -> Result<()> {
    Ok(suffixes.iter().try_for_each(|suffix| fs::remove_file(file(site, suffix)))?)
}

async fn writes_again(client: &Client) -> Result<()> {
    until("a write", async || Ok(client.put("/after", "x").await.is_ok())).await
}

async fn removed_side_files_cost_the_locks_and_no_write(kind: Kind) -> Result<()> {
    for suffixes in [&["-wal", "-shm"][..], &["-wal"], &["-shm"]] {
        let site = Site::new(kind).await?;
        let config = site.config().set("session-timeout", "10m");
        let (holder, other) =
            (Client::connect(config.clone()).await?, Client::connect(config).await?);
        let guard = holder.lock("/lock").acquire().await?;
        holder.put("/before", "x").await?;

        remove(&site, suffixes)?;
        soon("the lock's loss", guard.lost()).await?;
        writes_again(&holder).await?;
        writes_again(&other).await?;
        ensure!(other.exists("/before").await?, "a write was lost with {suffixes:?}");
        let _next = soon("the lock", other.lock("/lock").acquire()).await??;
        ensure!(site.sql("PRAGMA integrity_check").await? == [["ok"]]);
    }
    ensure!(warnings::saying("removed or replaced") >= 6);
    Ok(())
}

async fn a_removed_database_is_made_again_after_a_timeout(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = Client::connect(site.config().set("session-timeout", "6s")).await?;
    let _registration = client.register("/member", "up").await?;
    let guard = client.lock("/lock").acquire().await?;

    let removed = Instant::now();
    remove(&site, &["", "-wal", "-shm"])?;
    soon("the lock's loss", guard.lost()).await?;
    until("a new file", async || Ok(file(&site, "").exists())).await?;
    ensure!(removed.elapsed() >= Duration::from_secs(6), "it came after {:?}", removed.elapsed());
    writes_again(&client).await?;
    ensure!(site.client().await?.exists("/member").await?);
    ensure!(warnings::saying("tokens can repeat") > 0);
    Ok(())
}

async fn a_replaced_database_is_opened_anew(kind: Kind) -> Result<()> {
    is_opened_anew(kind, &["-wal", "-shm"]).await?;
    // The old log must not be applied to the new database.
    is_opened_anew(kind, &[]).await
}

async fn is_opened_anew(kind: Kind, removed: &[&str]) -> Result<()> {
    let (site, backup) = (Site::new(kind).await?, Site::new(kind).await?);
    let maker = backup.client().await?;
    maker.put("/restored", "x").await?;
    maker.close().await?;
    backup.sql(&format!("VACUUM INTO '{}'", file(&site, ".new").display())).await?;
    let client = Client::connect(site.config().set("session-timeout", "10m")).await?;
    let guard = client.lock("/lock").acquire().await?;

    fs::rename(file(&site, ".new"), file(&site, ""))?;
    remove(&site, removed)?;
    soon("the lock's loss", guard.lost()).await?;
    writes_again(&client).await?;
    ensure!(client.exists("/restored").await?);
    Ok(())
}

async fn nothing_is_written_to_removed_files(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let bare = session(site.config()).await?;
    remove(&site, &["-wal", "-shm"])?;
    let write = Commit::new([], [Write::Put(Key::parse("/a")?, "x".into())]);
    is_failure(bare.commit(write).await, ErrorKind::SessionExpired, "")?;
    is_failure(bare.heartbeat().await, ErrorKind::SessionExpired, "")
}

async fn the_log_shrinks_after_a_long_reader(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = site.client().await?;
    let size = || anyhow::Ok(fs::metadata(file(&site, "-wal"))?.len());
    let mut reader = site.admin().await?;
    reader.run("BEGIN; SELECT COUNT(*) FROM registry_data").await?;
    while size()? < 24 << 20 {
        client
            .put(
                "/large",
                std::iter::repeat_with(|| fastrand::u8(..)).take(200_000).collect::<Vec<_>>(),
            )
            .await?;
    }
    reader.run("COMMIT").await?;
    until("the log to shrink", async || Ok(size()? <= 8 << 20)).await
}

/// SQLite removes the side files while the last connection closes. A session that opens in that
/// moment sees what this one does: side files that are gone, and a connection that still has them.
async fn a_session_opens_while_another_closes(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    session(site.config()).await?.close().await?;
    let closing = session(site.config()).await?;
    remove(&site, &["-wal", "-shm"])?;
    let mut opening = pin!(session(site.config()));
    ensure!(poll!(&mut opening).is_pending(), "the new session did not wait");
    let _ = closing.close().await;
    Ok(opening.await?.close().await?)
}
