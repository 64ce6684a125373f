//! Writes over a link that fails.

use anyhow::{Context as _, Result};
use futures::future::try_join_all;
use rollkeep::{Entry, ErrorKind, Transaction, Version, api};

use super::remote::{REQUESTS_PER_WRITE, Remote, report_late_requests};
use crate::{
    Case,
    case::case,
    check::{mismatch, same},
    context::Context,
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "faults",
            a_lost_reply_ends_in_the_truth_or_in_doubt,
            "A write whose reply is lost succeeds or is `OutcomeUnknown`, and is applied once."
        ),
        case!(
            "faults",
            an_overwritten_write_is_not_repeated,
            "A write whose reply is lost is not applied again after someone has undone it."
        ),
        case!(
            "faults",
            a_late_request_changes_nothing,
            "A write that the network delays cannot be applied after the same client's next write."
        )
        .stalling(),
    ]
}

#[derive(Debug, Clone, Copy)]
enum Shape {
    Put,
    Create,
    CompareAndSet,
    Delete,
    Transaction,
}

impl Shape {
    const ALL: [Self; 5] =
        [Self::Put, Self::Create, Self::CompareAndSet, Self::Delete, Self::Transaction];

    /// The write, to a key that had this entry before.
    fn write(self, key: &str, before: Option<&Entry>) -> Transaction {
        let plain = Transaction::new();
        match (self, before) {
            (Self::Create, _) => plain.if_absent(key).put(key, "new"),
            (Self::CompareAndSet, Some(it)) => plain.if_version(key, it.version).put(key, "new"),
            (Self::Delete, _) => plain.delete(key),
            (Self::Transaction, _) => plain.if_exists(key).put(key, "new").put("/other", "new"),
            _ => plain.put(key, "new"),
        }
    }
}

async fn a_lost_reply_ends_in_the_truth_or_in_doubt(cx: Context) -> Result<()> {
    lose_replies(&cx, false).await
}

async fn an_overwritten_write_is_not_repeated(cx: Context) -> Result<()> {
    lose_replies(&cx, true).await
}

/// With `undo`, a peer puts the key's old value back before the writer can look.
async fn lose_replies(cx: &Context, undo: bool) -> Result<()> {
    let (peer, writer) = (cx.client().await?, Remote::patient(cx).await?);
    for shape in Shape::ALL {
        let key = &format!("/{shape:?}");
        if !matches!(shape, Shape::Create) {
            peer.put(key, "old").await?;
        }
        let before = peer.get(key).await?;
        let (mut landed, mut left) = (None, None);
        let meanwhile = async {
            landed = peer.get(key).await?;
            match &before {
                Some(before) if undo => drop(peer.put(key, &before.value).await?),
                None if undo => peer.delete(key).await?,
                _ => {}
            }
            left = peer.get(key).await?;
            Ok(())
        };
        let write = writer.client.commit(shape.write(key, before.as_ref()));
        let has_landed = async || Ok(peer.get(key).await? != before);
        let result = writer.losing_the_reply(write, has_landed, meanwhile).await?;
        writer.settle().await?;

        is_truthful(result, landed.as_ref()).with_context(|| format!("{shape:?}"))?;
        same(&format!("the key after a {shape:?} with a lost reply"), peer.get(key).await?, left)?;
    }
    Ok(())
}

fn is_truthful(result: api::Result<Version>, landed: Option<&Entry>) -> Result<()> {
    match (result, landed) {
        (Ok(version), Some(entry)) => same("the version returned", version, entry.version),
        (Err(error), _) if error.kind() != ErrorKind::OutcomeUnknown => Err(mismatch(
            "the result of a write that was applied",
            format_args!("success or OutcomeUnknown"),
            format_args!("{:?}: {error}", error.kind()),
        )),
        _ => Ok(()),
    }
}

async fn a_late_request_changes_nothing(cx: Context) -> Result<()> {
    let peer = cx.client().await?;
    let prepare = async |after: usize| {
        let (writer, key) = (Remote::steady(&cx).await?, format!("/keys/{after}"));
        peer.put(&key, "old").await?;
        writer.settle().await?;
        anyhow::Ok((after, writer, key))
    };
    // A held request may stall the whole store for a while, so all are ready before one is held.
    let writers = try_join_all((0..REQUESTS_PER_WRITE).map(prepare)).await?;
    let write = async |(after, writer, key): (usize, Remote, String)| {
        let (result, was_held) =
            writer.holding_a_request(after, writer.client.put(&key, "new")).await;
        writer.settle().await?;
        let settled = peer.get(&key).await?.context("the key is gone")?;
        match result {
            Err(error) if error.kind() != ErrorKind::OutcomeUnknown => {
                same(&format!("the value after \"{error}\""), settled.text()?, "old")?;
            }
            result => is_truthful(result, Some(&settled))?,
        }

        let was_answered = writer.deliver_late_requests(&peer).await?;
        same("the key after the late request", peer.get(&key).await?, Some(settled))?;
        anyhow::Ok((was_held, was_answered))
    };
    report_late_requests(&cx, &try_join_all(writers.into_iter().map(write)).await?)
}
