//! A typed setting that follows one key.

use anyhow::Result;
use rollkeep::{ConnectionState, ErrorKind};

use crate::{
    Case,
    case::case,
    check::{eventually, same, soon},
    context::Context,
    faults::remote::Remote,
    proxy::Fault,
};

pub(crate) fn cases() -> Vec<Case> {
    vec![
        case!(
            "live_value",
            a_setting_has_the_latest_valid_value,
            "A live value follows its key, ignores and reports a bad value, and has a default."
        ),
        case!(
            "live_value",
            a_cut_off_setting_keeps_its_value_and_catches_up,
            "A live value that is cut off keeps its value, says that it is stale, and catches up."
        ),
    ]
}

async fn a_setting_has_the_latest_valid_value(cx: Context) -> Result<()> {
    let [reader, writer] = cx.clients().await?;
    let mut limit = reader.live_value::<u32>("/limit", 1).await?;
    same("the value of an absent key", *limit.get(), 1)?;
    writer.put("/limit", "2").await?;
    soon("the change", limit.changed()).await??;
    same("the value after a put", *limit.get(), 2)?;

    writer.put("/limit", "many").await?;
    let error = soon("the report of a bad value", limit.decode_failed()).await?;
    same("the kind of the report", error.kind(), ErrorKind::Decode)?;
    same("the value after a bad one", *limit.get(), 2)?;

    writer.delete("/limit").await?;
    soon("the change", limit.changed()).await??;
    same("the value after a delete", *limit.get(), 1)?;
    same("the report after a delete", limit.decode_error().map(|it| it.kind()), None)
}

async fn a_cut_off_setting_keeps_its_value_and_catches_up(cx: Context) -> Result<()> {
    let (writer, mut remote) = (cx.client().await?, Remote::fragile(&cx).await?);
    writer.put("/limit", "2").await?;
    writer.put("/spoiled", "2").await?;
    let mut limit = remote.client.live_value::<u32>("/limit", 1).await?;
    let spoiled = remote.client.live_value::<u32>("/spoiled", 1).await?;
    remote.fail(Fault::Cut);
    let reason = soon("the value's staleness", limit.stale()).await?;
    same("the kind of the reason", reason.kind(), ErrorKind::Unavailable)?;
    remote.reports(ConnectionState::Disconnected).await?;
    writer.put("/limit", "3").await?;
    writer.put("/spoiled", "many").await?;
    same("the value during the cut", *limit.get(), 2)?;

    remote.link.heal();
    soon("the change that was missed", limit.changed()).await??;
    same("the value after the cut", *limit.get(), 3)?;
    let error = soon("the report of a bad value", spoiled.decode_failed()).await?;
    same("the kind of the report", error.kind(), ErrorKind::Decode)?;
    same("a value that was spoiled during the cut", *spoiled.get(), 2)?;
    eventually("whether the value is current", async || Ok(limit.stale_reason().is_none()), true)
        .await
}
