//! What an operator asks and does during an incident: ages, eviction, history and a dry run.

mod eviction;
mod history;

use std::{io::Cursor, ops::RangeInclusive, time::Duration};

use anyhow::{Context as _, Result};
use futures::TryStreamExt;
use rollkeep::{Client, Key, SessionAges, export::Import};
use tokio::time::{Instant, sleep};

use crate::{
    Case,
    case::case,
    check::{mismatch, same},
    context::Context,
    view::content,
};

/// A store may count an age in whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);

pub(crate) fn cases() -> Vec<Case> {
    let own = vec![
        case!(
            "administration",
            an_age_is_true_or_unknown,
            "The age of a session, a heartbeat or a key is true, or the store says that it cannot \
             tell."
        ),
        case!(
            "administration",
            a_read_only_export_ends_above_every_token,
            "An export that may not write still ends with a version as high as any that was handed \
             out."
        ),
        case!(
            "administration",
            a_dry_run_tells_what_the_import_does,
            "A dry run writes nothing, and the import then does what it said."
        ),
    ];
    [own, eviction::cases(), history::cases()].concat()
}

async fn an_age_is_true_or_unknown(cx: Context) -> Result<()> {
    let began = Instant::now();
    let [client, ended] = cx.clients().await?;
    client.put("/old", "").await?;
    let guard = client.lock("/lock").acquire().await?;
    let created = Instant::now();
    ended.close().await?;
    let reader = Client::connect_read_only(cx.steady_config()).await?;
    sleep(2 * ROUNDING).await;
    // A later write does not make the key younger.
    client.put("/old", "again").await?;
    let young_began = Instant::now();
    client.put("/young", "").await?;

    // More keys than a back end is asked about at once.
    let mut keys: Vec<_> = (0..120).map(|n| Key::parse(&format!("/absent/{n}"))).collect();
    keys.extend([Key::parse("/young"), Key::parse("/old"), Ok(guard.ticket().clone())]);
    let keys = keys.into_iter().collect::<Result<Vec<_>, _>>()?;
    let least = created.elapsed();
    let key_ages = reader.key_ages(&keys).await?;
    let session_ages = reader.session_ages(&[ended.session().id, client.session().id]).await?;
    let (old, young) = (least..=began.elapsed(), Duration::ZERO..=young_began.elapsed());

    let (absent, &[of_young, of_old, of_ticket]) =
        key_ages.split_last_chunk().context("too few ages of keys")?;
    same("the ages of absent keys", absent, [None; 120])?;
    is_within("the age of the young key", of_young, &young)?;
    is_within("the age of the old key", of_old, &old)?;
    is_within("the age of the ticket", of_ticket, &old)?;
    let [of_ended, of_live] = session_ages[..] else {
        return Err(mismatch("the number of sessions' ages", 2, session_ages.len()));
    };
    same("the ages of a session that has ended", of_ended, SessionAges::default())?;
    is_within("the age of the session", of_live.session, &old)?;
    is_within("the age of its heartbeat", of_live.heartbeat, &(Duration::ZERO..=*old.end()))?;
    Ok(reader.close().await?)
}

fn is_within(what: &str, age: Option<Duration>, range: &RangeInclusive<Duration>) -> Result<()> {
    let rounded = range.start().saturating_sub(ROUNDING)..=*range.end() + ROUNDING;
    match age {
        Some(age) if !rounded.contains(&age) => Err(mismatch(what, rounded, age)),
        _ => Ok(()),
    }
}

async fn a_read_only_export_ends_above_every_token(cx: Context) -> Result<()> {
    let (client, reader) =
        (cx.client().await?, Client::connect_read_only(cx.steady_config()).await?);
    client.put("/key", "").await?;
    // Nothing in the store has this token as its version afterwards.
    let token = {
        let guard = client.lock("/locks/deep/lock").acquire().await?;
        let token = guard.token();
        guard.release().await.map(|()| token)?
    };
    client.close().await?;

    let lines: Vec<_> = reader.export("/").try_collect().await?;
    let last: serde_json::Value = serde_json::from_slice(lines.last().context("no line")?)?;
    let end = last["end_revision"].as_u64().context("no end_revision")?;
    if end < token.get() {
        return Err(mismatch("the export's end_revision", format_args!("at least {token}"), end));
    }
    Ok(reader.close().await?)
}

async fn a_dry_run_tells_what_the_import_does(cx: Context) -> Result<()> {
    let (client, reader) =
        (cx.client().await?, Client::connect_read_only(cx.steady_config()).await?);
    client.put("/same", "new").await?;
    let version = client.put("/other", "old").await?;
    let guard = client.lock("/lock").acquire().await?;
    let import = async |end_revision: u64| {
        let entries = ["/absent", "/other", "/same"];
        let entries = entries.map(|key| format!(r#"{{"key":"{key}","value":"new"}}"#)).join("\n");
        let file =
            format!("{{\"rollkeep_export\":1}}\n{entries}\n{{\"end_revision\":{end_revision}}}");
        Import::from_reader(Cursor::new(file)).await.map(Import::overwrite)
    };

    let from_ahead = import(version.get() + 1_000_000_000).await?.plan(&reader).await?;
    same("whether a file with higher versions ends sessions", from_ahead.ends_sessions, true)?;
    let import = import(version.get()).await?;
    let plan = import.plan(&reader).await?;
    same("the keys to create", plan.created, ["/absent"])?;
    same("the keys to update", plan.updated, ["/other"])?;
    let rest = (plan.unchanged, plan.refused.len(), plan.ends_sessions);
    same("the unchanged and refused entries, and whether sessions end", rest, (1, 0, false))?;
    same("whether the dry run created a key", client.exists("/absent").await?, false)?;

    let progress: Vec<_> = import.run(&client).try_collect().await?;
    let done = progress.last().map(|done| (done.written, done.unchanged));
    same("the written and the unchanged entries", done, Some((2, 1)))?;
    same("whether the lock is still held", guard.is_held(), true)?;
    guard.release().await?;
    same("the keys", content(&client, "/").await?, ["/absent=new", "/other=new", "/same=new"])?;
    Ok(reader.close().await?)
}
