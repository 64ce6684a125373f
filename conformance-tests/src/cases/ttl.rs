//! Keys with a time to live.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::{TryStreamExt, future::try_join_all};
use rollkeep::{Client, ErrorKind, Event, Scope, SessionId, Transaction, limits};
use tokio::time::{Instant, sleep};

use crate::{
    Case,
    case::{Need, Skip, case},
    check::{mismatch, refused, rising, same, unless_refused, within},
    context::Context,
    faults::remote::{REQUESTS_PER_WRITE, Remote, report_late_requests},
    view::{Events, content, entry, value},
};

const SHORT: Duration = Duration::from_secs(2);
/// No case lasts this long.
const LONG: Duration = Duration::from_secs(3600);
/// A store may keep its times in whole milliseconds.
const CLOCK_STEP: Duration = Duration::from_millis(2);
/// A store may report the time that is left in whole seconds.
const ROUNDING: Duration = Duration::from_secs(1);
/// The deadline, in session timeouts, of a case that waits for a removal. By default ZooKeeper
/// looks for expired keys once a minute.
const TIMEOUTS_FOR_A_REMOVAL: u32 = 60;

pub(crate) fn cases() -> Vec<Case> {
    let with_ttl = [
        case!(
            "ttl",
            a_key_outlives_its_writer_and_expires_in_time,
            "A key with a time to live outlives its writer, goes neither early nor late, and \
             subscribers hear its removal."
        )
        .within(TIMEOUTS_FOR_A_REMOVAL),
        case!(
            "ttl",
            a_replaced_key_does_not_expire_by_its_old_time,
            "A key that was renewed, registered or created again is not removed by its earlier time \
             to live."
        )
        .within(TIMEOUTS_FOR_A_REMOVAL),
        case!(
            "ttl",
            the_time_that_is_left_can_be_read,
            "`time_to_live` gives the time that is left, and nothing for any other key."
        ),
        case!(
            "ttl",
            a_key_with_a_time_to_live_is_a_leaf,
            "A key with a time to live follows the tree rules of an ephemeral key, is no lock's \
             ticket, and is not exported."
        ),
        case!(
            "ttl",
            conditions_and_fences_hold_for_a_time_to_live,
            "A key with a time to live is stored only if the conditions and fences hold."
        ),
        case!(
            "ttl",
            a_key_whose_reply_was_lost_is_not_stored_twice,
            "A key with a time to live whose reply is lost is not stored again after someone has \
             deleted it."
        ),
        case!(
            "ttl",
            a_late_request_stores_no_time_to_live,
            "A key with a time to live that is held up in the link cannot land after its client's \
             next write."
        )
        .stalling(),
    ];
    let on_every_store = case!(
        "ttl",
        a_time_to_live_is_kept_or_refused,
        "A store gives a key its time to live, or refuses it as `Unsupported` and stores nothing."
    );
    with_ttl.into_iter().map(|case| case.needs(Need::Ttl)).chain([on_every_store]).collect()
}

async fn a_time_to_live_is_kept_or_refused(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    client.put("/flag", "old").await?;
    let result = client.put_with_ttl("/flag", "new", LONG).await;
    let is_stored = if cx.capabilities().has_ttl {
        unless_refused(result, ErrorKind::Unsupported)?.is_some()
    } else {
        refused("a put that the back end does not declare", result, ErrorKind::Unsupported)?;
        false
    };
    let flag = entry(&client, "/flag").await?;
    let expected = if is_stored { ("new", true) } else { ("old", false) };
    same("the value, and whether it has a time to live", (flag.text()?, flag.has_ttl()), expected)
}

async fn a_key_outlives_its_writer_and_expires_in_time(cx: Context) -> Result<()> {
    let (observer, writer) = (client_or_skip(&cx).await?, cx.client().await?);
    let mut events = Events::of(&observer, "/flags", Scope::Tree).await?;
    writer.put_with_ttl("/flags/long", "on", LONG).await?;
    events.expect("added /flags/long=on").await?;
    // It starts with a long time, because a subscriber may miss a key that is there only briefly.
    writer.put_with_ttl("/flags/short", "on", LONG).await?;
    events.expect("added /flags/short=on").await?;

    let sent = Instant::now();
    writer.put_with_ttl("/flags/short", "on", SHORT).await?;
    writer.close().await?;
    await_removal(&cx, &observer, "/flags/short", SHORT).await?;
    let lasted = sent.elapsed();
    if lasted + CLOCK_STEP < SHORT {
        return Err(mismatch(
            "how long the key lasted",
            format_args!("at least {SHORT:?}"),
            lasted,
        ));
    }
    let removed = loop {
        if let Event::Removed { entry, .. } = events.next().await? {
            break entry;
        }
    };
    same("the key that the subscriber saw go", removed.key, "/flags/short")?;
    same("the keys that are left", content(&observer, "/flags").await?, ["/flags/long=on"])
}

async fn a_replaced_key_does_not_expire_by_its_old_time(cx: Context) -> Result<()> {
    let client = client_or_skip(&cx).await?;
    for key in ["/keys/renewed", "/keys/registered", "/keys/recreated", "/keys/written"] {
        client.put_with_ttl(key, "old", SHORT).await?;
    }
    client.put_with_ttl("/keys/renewed", "new", LONG).await?;
    let _registration = client.register("/keys/registered", "new").await?;
    client.delete("/keys/recreated").await?;
    client.put("/keys/recreated", "new").await?;
    // A plain put keeps the time to live. The condition fails if the key has expired already.
    let overwrite = Transaction::new().if_exists("/keys/written").put("/keys/written", "new");
    unless_refused(client.commit(overwrite).await, ErrorKind::ConditionFailed)?;

    client.put_with_ttl("/last", "", SHORT).await?;
    await_removal(&cx, &client, "/last", SHORT).await?;
    await_removal(&cx, &client, "/keys/written", Duration::ZERO).await?;
    let kept = ["/keys/recreated=new", "/keys/registered=new", "/keys/renewed=new"];
    same("the keys after their old time", content(&client, "/keys").await?, kept)
}

async fn the_time_that_is_left_can_be_read(cx: Context) -> Result<()> {
    let client = client_or_skip(&cx).await?;
    let mut versions = vec![client.put("/flag", "persistent").await?];
    for ttl in [LONG, limits::LONGEST_TTL, LONG / 2] {
        let sent = Instant::now();
        let version = client.put_with_ttl("/flag", "on", ttl).await?;
        let flag = entry(&client, "/flag").await?;
        same("the entry", (flag.version, flag.owner), (version, Some(SessionId::TTL)))?;
        let left = client.time_to_live("/flag").await?.context("the key has no time to live")?;
        let possible = ttl - sent.elapsed() - ROUNDING..=ttl + ROUNDING;
        if !possible.contains(&left) {
            return Err(mismatch("the time that is left", possible, left));
        }
        versions.push(version);
    }
    rising("the key's versions", &versions)?;

    client.put("/persistent", "").await?;
    let _registration = client.register("/ephemeral", "").await?;
    for key in ["/persistent", "/ephemeral", "/absent", "/"] {
        same(&format!("the time to live of {key}"), client.time_to_live(key).await?, None)?;
    }
    Ok(())
}

async fn a_key_with_a_time_to_live_is_a_leaf(cx: Context) -> Result<()> {
    let client = client_or_skip(&cx).await?;
    client.put("/tree/child", "").await?;
    client.put_with_ttl("/flag", "", LONG).await?;
    let _registration = client.register("/member", "").await?;
    for key in ["/tree", "/flag/below", "/member/below"] {
        let put = client.put_with_ttl(key, "", LONG).await;
        refused(&format!("a time to live on {key}"), put, ErrorKind::TreeRule)?;
    }
    refused("a put below the key", client.put("/flag/a/b", "").await, ErrorKind::TreeRule)?;
    same("the keys", content(&client, "/").await?, ["/flag=", "/member=", "/tree/child="])?;

    client.put_with_ttl("/lock/0b6f1c52-7d0e-4a39-9c41-5e8a2f6d3b17-lock", "", LONG).await?;
    same("the queue above a key with a ticket's name", client.lock("/lock").queue().await?, [])?;

    let lines: Vec<_> = client.export("/").try_collect().await?;
    let entries = lines.get(1..lines.len() - 1).unwrap_or_default();
    same("the exported entries", entries, [r#"{"key":"/tree/child","value":""}"#])
}

async fn conditions_and_fences_hold_for_a_time_to_live(cx: Context) -> Result<()> {
    let client = client_or_skip(&cx).await?;
    let put = |given: Transaction, text| client.commit(given.put_with_ttl("/flag", text, LONG));
    let first = put(Transaction::new().if_absent("/flag"), "first").await?;
    let again = put(Transaction::new().if_absent("/flag"), "again").await;
    refused("creating the key again", again, ErrorKind::ConditionFailed)?;
    let owned = put(Transaction::new().if_owned("/flag"), "owned").await;
    refused("a put as the key's owner", owned, ErrorKind::ConditionFailed)?;

    let guard = client.lock("/lock").acquire().await?;
    put(Transaction::new().fenced(guard.fence()).if_version("/flag", first), "second").await?;
    let stale = put(Transaction::new().if_version("/flag", first), "stale").await;
    refused("a put with an old version", stale, ErrorKind::ConditionFailed)?;
    // A fence that was handed over knows nothing of the release, so the store must refuse it.
    let fence = guard.fence().to_string().parse()?;
    guard.release().await?;
    let late = put(Transaction::new().fenced(&fence), "late").await;
    refused("a put under a released lock", late, ErrorKind::Lost)?;
    same("the value", entry(&client, "/flag").await?.text()?, "second")
}

async fn a_key_whose_reply_was_lost_is_not_stored_twice(cx: Context) -> Result<()> {
    let (peer, writer) = (client_or_skip(&cx).await?, Remote::patient(&cx).await?);
    let put = writer.client.put_with_ttl("/flag", "on", LONG);
    let has_landed = async || Ok(peer.exists("/flag").await?);
    let delete = async { Ok(peer.delete("/flag").await?) };
    let result = writer.losing_the_reply(put, has_landed, delete).await?;
    unless_refused(result, ErrorKind::OutcomeUnknown).context("a put that was applied")?;
    writer.settle().await?;
    same("the key that was deleted meanwhile", value(&peer, "/flag").await?, None)
}

async fn a_late_request_stores_no_time_to_live(cx: Context) -> Result<()> {
    let peer = client_or_skip(&cx).await?;
    let prepare = async |after: usize| {
        let writer = Remote::steady(&cx).await?;
        writer.settle().await?;
        anyhow::Ok((after, writer))
    };
    // A held request may stall the whole store for a while, so all are ready before one is held.
    let writers = try_join_all((0..REQUESTS_PER_WRITE).map(prepare)).await?;
    let write = async |(after, writer): (usize, Remote)| {
        let key = &format!("/keys/{after}");
        let put = writer.client.put_with_ttl(key, "late", LONG);
        let (_, was_held) = writer.holding_a_request(after, put).await;
        writer.settle().await?;
        let settled = peer.get(key).await?;
        let was_answered = writer.deliver_late_requests(&peer).await?;
        same("the key after the late request", peer.get(key).await?, settled)?;
        anyhow::Ok((was_held, was_answered))
    };
    report_late_requests(&cx, &try_join_all(writers.into_iter().map(write)).await?)
}

/// A client, or a [`Skip`] if the server has keys with a time to live turned off.
async fn client_or_skip(cx: &Context) -> Result<Client> {
    let client = cx.client().await?;
    match client.put_with_ttl("/trial", "", LONG).await {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            return Err(Skip(error.to_string()).into());
        }
        result => result?,
    };
    client.delete("/trial").await?;
    Ok(client)
}

/// Waits until a key that has at most `left` to live is gone. Beyond the store's declared slack, it
/// allows two session timeouts for a busy machine.
async fn await_removal(cx: &Context, client: &Client, key: &str, left: Duration) -> Result<()> {
    let deadline = left + cx.capabilities().ttl_slack + 2 * cx.timeout();
    let poll = async {
        while client.exists(key).await? {
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    };
    within(deadline, &format!("the removal of {key}"), poll).await?
}
