//! What a back end promises the client, tested with no client in between to hide a fault.

use std::{sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use futures::{StreamExt, TryStreamExt, future::try_join_all};
use rollkeep::api::{
    Bytes, Change, Changes, Commit, Condition, Depth, Entry, ErrorKind, Key, Outcome, Registry,
    Scope, Ticket, TicketKind, Version, Watch, Write, limits,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{
    Case,
    case::case,
    check::{mismatch, refused, rising, same, soon, within},
    context::{Context, HEARTBEAT, milliseconds},
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "backend",
            a_silent_session_expires_in_time,
            "Without heartbeats, a session's keys are removed within its timeout plus one interval."
        ),
        case!(
            "backend",
            a_session_lasts_its_whole_timeout,
            "The store keeps a session for a whole timeout from the start of a confirmed heartbeat."
        ),
        case!(
            "backend",
            each_session_expires_by_its_own_timeout,
            "Sessions with different timeouts share a store, and each expires by its own."
        ),
        case!(
            "backend",
            a_dead_session_is_not_confirmed,
            "A heartbeat of an expired session fails, and says that the session has expired."
        ),
        case!("backend", a_dead_session_owns_nothing, "A session that has ended cannot own a key."),
        case!(
            "backend",
            a_session_takes_only_its_own_keys_with_it,
            "Closing a session removes the keys that it owns at once, and no other."
        ),
        case!("backend", closing_ends_watches, "A session's watches end when it is closed."),
        case!(
            "backend",
            a_refused_commit_names_the_first_cause,
            "A refused commit names its first failed condition, or else its first illegal write."
        ),
        case!(
            "backend",
            a_listing_holds_exactly_the_descendants,
            "A listing has each key below the given one once, and no other."
        ),
        case!(
            "backend",
            a_watch_stays_within_its_scope,
            "A watch reports only the keys that it covers, and is in sync exactly once."
        ),
        case!(
            "backend",
            tickets_are_ordered_by_creation,
            "A ticket is an ephemeral key directly below its lock, created after those before it."
        ),
        case!(
            "backend",
            a_queue_is_listed_up_to_a_ticket,
            "`list_tickets` has the given ticket and every earlier one, unless they are gone."
        ),
        case!(
            "backend",
            a_tickets_removal_reaches_every_watch,
            "`watch_ticket` reports a ticket's removal, and disturbs no other watch on its key."
        ),
        case!(
            "backend",
            dropped_calls_leave_the_session_usable,
            "A call may be dropped at any point: the session stays usable, and loses no later write."
        ),
    ]
}

const VALUE: Bytes = Bytes::from_static(b"value");
/// For the delay between a change in the store and a watcher hearing of it.
const DELIVERY: Duration = Duration::from_secs(1);

async fn a_silent_session_expires_in_time(cx: Context) -> Result<()> {
    let (watcher, key) = (cx.raw().await?, cx.stored("/member")?);
    let member = member(&cx, &key).await?;
    let changes = synced(&*watcher, &key).await?;
    member.heartbeat().await?;
    let deadline = member.session().timeout + HEARTBEAT + cx.capabilities().expiry_slack + DELIVERY;
    within(deadline, "the key's removal", beating(&*watcher, removal(changes))).await??;
    same("the key after its removal", watcher.get(&key).await?, None)
}

async fn a_session_lasts_its_whole_timeout(cx: Context) -> Result<()> {
    let (watcher, key) = (cx.raw().await?, cx.stored("/member")?);
    let member = member(&cx, &key).await?;
    let changes = synced(&*watcher, &key).await?;
    // Far enough from the session's start to tell a renewal from none.
    sleep(HEARTBEAT).await;
    let began = Instant::now();
    member.heartbeat().await?;
    let promised = member.session().timeout;
    // Stores count in whole milliseconds, on a clock that may run a little faster than this one.
    let end = began + promised - promised / 100;
    match tokio::time::timeout_at(end, beating(&*watcher, removal(changes))).await {
        Ok(removed) if Instant::now() < end => {
            removed?;
            Err(mismatch("how long the session lasted", promised, began.elapsed()))
        }
        _ => Ok(()),
    }
}

async fn each_session_expires_by_its_own_timeout(cx: Context) -> Result<()> {
    let (short_key, long_key) = (cx.stored("/short")?, cx.stored("/long")?);
    let long = cx.open(cx.config().set("session-timeout", milliseconds(cx.expiry() * 5))).await?;
    commit(&*long, [Write::PutEphemeral(long_key.clone(), VALUE)]).await?;
    let _short = expired(&cx, &short_key).await?;
    // A reaper that goes by its own timeout would now take the long session for dead.
    let judge = cx.open(cx.config()).await?;
    beating(&*judge, async {
        sleep(2 * HEARTBEAT).await;
        Ok(())
    })
    .await?;
    same("the long session's key exists", judge.get(&long_key).await?.is_some(), true)?;
    Ok(long.heartbeat().await?)
}

async fn a_dead_session_is_not_confirmed(cx: Context) -> Result<()> {
    let dead = expired(&cx, &cx.stored("/member")?).await?;
    for _ in 0..2 {
        let answer = async {
            loop {
                match dead.heartbeat().await {
                    Err(error) if error.kind() == ErrorKind::Unavailable => {
                        sleep(DELIVERY / 10).await
                    }
                    answer => return answer,
                }
            }
        };
        let answer = soon("a definite answer to the heartbeat", answer).await?;
        refused("the heartbeat of an expired session", answer, ErrorKind::SessionExpired)?;
    }
    Ok(())
}

async fn a_dead_session_owns_nothing(cx: Context) -> Result<()> {
    let key = cx.stored("/member")?;
    let dead = expired(&cx, &key).await?;
    let closed = cx.raw().await?;
    closed.close().await?;
    for (which, session) in [("an expired", dead), ("a closed", closed)] {
        let write = Commit::new([], [Write::PutEphemeral(key.clone(), VALUE)]);
        if let Ok(Ok(outcome @ Outcome::Committed(_))) =
            timeout(DELIVERY, session.commit(write)).await
        {
            return Err(mismatch(&format!("the write of {which} session"), "a refusal", outcome));
        }
        same(&format!("the key of {which} session"), cx.raw().await?.get(&key).await?, None)?;
    }
    Ok(())
}

async fn a_session_takes_only_its_own_keys_with_it(cx: Context) -> Result<()> {
    let (leaver, stayer) = (cx.raw().await?, cx.raw().await?);
    let [own, taken, remade, plain] = stored(&cx, ["/own", "/taken", "/remade", "/plain"])?;
    let ephemeral = [&own, &taken, &remade].map(|key| Write::PutEphemeral(key.clone(), VALUE));
    commit(&*leaver, ephemeral.into_iter().chain([Write::Put(plain.clone(), VALUE)])).await?;
    commit(&*stayer, [Write::PutEphemeral(taken.clone(), VALUE), Write::Delete(remade.clone())])
        .await?;
    commit(&*stayer, [Write::Put(remade.clone(), VALUE), Write::Put(own, VALUE)]).await?;
    leaver.close().await?;
    same("the keys left", listed(&*stayer, cx.namespace().root()).await?, [plain, remade, taken])
}

async fn closing_ends_watches(cx: Context) -> Result<()> {
    let session = cx.raw().await?;
    let mut changes = synced(&*session, &cx.stored("/key")?).await?;
    session.close().await?;
    same(
        "the step after close",
        soon("the watch's end", changes.next()).await?.and_then(Result::ok),
        None,
    )
}

async fn a_refused_commit_names_the_first_cause(cx: Context) -> Result<()> {
    let session = cx.raw().await?;
    let [parent, child, leaf, below, new] =
        stored(&cx, ["/p", "/p/c", "/leaf", "/leaf/x", "/new"])?;
    commit(&*session, [Write::Put(child.clone(), VALUE), Write::PutEphemeral(leaf.clone(), VALUE)])
        .await?;
    let holding = [Condition::Owned(leaf.clone()), Condition::Absent(parent.clone())];
    let failing = [Condition::Owned(child), Condition::Absent(leaf)];
    let writes = [Write::Put(new.clone(), VALUE), Write::Delete(parent), Write::Put(below, VALUE)];
    let all = Commit::new([holding.clone(), failing].concat(), writes.clone());
    same("with failing conditions", session.commit(all).await?, Outcome::ConditionFailed(2))?;
    let illegal = Commit::new(holding.clone(), writes);
    same("with illegal writes", session.commit(illegal).await?, Outcome::TreeRule(1))?;
    same("the legal write of a refused commit", session.get(&new).await?, None)?;
    let check = session.commit(Commit::new(holding, [])).await?;
    same("with conditions alone", check.map(drop), Outcome::Committed(()))
}

async fn a_listing_holds_exactly_the_descendants(cx: Context) -> Result<()> {
    let session = cx.raw().await?;
    let inside = stored(&cx, ["/a/b", "/a/b/c", "/a/d/e"])?;
    let outside = stored(&cx, ["/a", "/a.", "/a0", "/ab", "/ab/c", "/A/b"])?;
    commit(&*session, inside.iter().chain(&outside).map(|key| Write::Put(key.clone(), VALUE)))
        .await?;
    same("the keys below /a", listed(&*session, &outside[0]).await?, inside.clone())?;
    let near = session.list(&outside[0], Depth::Children).try_concat().await?;
    let children = near.into_iter().map(|entry| entry.key).filter(|key| !inside[1..].contains(key));
    same("the children of /a", children.collect::<Vec<_>>(), &inside[..1])
}

async fn a_watch_stays_within_its_scope(cx: Context) -> Result<()> {
    let session = cx.raw().await?;
    let [key, last] = stored(&cx, ["/a", "/a/last"])?;
    let others = stored(&cx, ["/a", "/ab", "/A/b"])?.map(|key| Write::Put(key, VALUE));
    commit(&*session, others.clone()).await?;
    let mut changes = session.watch(Watch::new(key, Scope::Descendants)).await?;
    same("the snapshot", soon("the snapshot", changes.try_next()).await??, Some(Change::Synced))?;
    commit(&*session, others).await?;
    commit(&*session, [Write::Put(last.clone(), VALUE)]).await?;
    let change = soon("the change", changes.try_next()).await??;
    same("the first change", change, session.get(&last).await?.map(Change::Put))
}

async fn tickets_are_ordered_by_creation(cx: Context) -> Result<()> {
    let (session, lock) = (cx.raw().await?, cx.stored("/lock")?);
    let mut created = Vec::new();
    for kind in [TicketKind::Exclusive, TicketKind::Shared, TicketKind::Exclusive] {
        let ticket = Ticket::new(lock.clone(), kind, VALUE);
        let entry = committed(session.enqueue(&ticket, Vec::new()).await?)?;
        let name = entry.key.name();
        let is_well_named = name.contains(&ticket.name) && name.len() <= limits::TICKET_NAME_BYTES;
        same(&format!("{name} holds the ticket's name and fits the limit"), is_well_named, true)?;
        same("the ticket's parent", entry.key.parent().as_ref(), Some(&lock))?;
        same("the ticket's owner", entry.owner, Some(session.session().id))?;
        same("the ticket's kind", session.ticket_kind(&entry), Some(kind))?;
        same("the stored ticket", session.get(&entry.key).await?.as_ref(), Some(&entry))?;
        created.push(entry.created);
    }
    rising("the tickets' creation", &created)?;
    let ticket = Ticket::new(lock.clone(), TicketKind::Exclusive, VALUE);
    let outcome = session.enqueue(&ticket, vec![Condition::Exists(cx.stored("/absent")?)]).await?;
    same("a ticket whose condition fails", outcome, Outcome::ConditionFailed(0))?;
    same("the number of tickets", listed(&*session, &lock).await?.len(), created.len())
}

async fn a_queue_is_listed_up_to_a_ticket(cx: Context) -> Result<()> {
    let (session, other, lock) = (cx.raw().await?, cx.raw().await?, cx.stored("/lock")?);
    let mut tickets = Vec::new();
    for owner in [&other, &session, &other, &session, &other] {
        tickets.push(enqueue(&**owner, &lock).await?);
    }
    let last = &tickets[3];
    let listed = async || {
        let mut entries = session.list_tickets(&lock, last).try_concat().await?;
        entries.retain(|entry| entry.created <= last.created);
        entries.sort_by_key(|entry| entry.created);
        anyhow::Ok(entries)
    };
    same("the queue", listed().await?, &tickets[..4])?;
    commit(&*session, [&tickets[0], last].map(|it| Write::Delete(it.key.clone()))).await?;
    same("the queue without its first and last ticket", listed().await?, &tickets[1..3])
}

async fn a_tickets_removal_reaches_every_watch(cx: Context) -> Result<()> {
    let (session, operator) = (cx.raw().await?, cx.raw().await?);
    let ticket = enqueue(&*session, &cx.stored("/lock")?).await?;
    let watch = || session.watch_ticket(Watch::new(ticket.key.clone(), Scope::Key));
    let mut lasting = synced(&*session, &ticket.key).await?;
    let (mut first, dropped, mut second) = (watch().await?, watch().await?, watch().await?);
    for changes in [&mut first, &mut second] {
        let snapshot = [next(changes).await?, next(changes).await?];
        same("the snapshot", snapshot, [Change::Put(ticket.clone()), Change::Synced])?;
    }
    drop(dropped);
    commit(&*operator, [Write::Delete(ticket.key.clone())]).await?;
    for changes in [first, second] {
        soon("the ticket's removal", removal(changes)).await??;
    }
    let removed = soon("the removal, in a lasting watch", next(&mut lasting)).await??;
    same("the lasting watch's first change", removed, Change::Delete(ticket.key.clone()))?;
    same("the snapshot of a removed ticket", next(&mut watch().await?).await?, Change::Synced)?;
    commit(&*operator, [Write::Put(ticket.key.clone(), VALUE)]).await?;
    let put = soon("a later change, in a lasting watch", next(&mut lasting)).await??;
    same(
        "the lasting watch's next change",
        Some(put),
        session.get(&ticket.key).await?.map(Change::Put),
    )
}

async fn dropped_calls_leave_the_session_usable(cx: Context) -> Result<()> {
    let (session, reader) = (cx.raw().await?, cx.raw().await?);
    let [dropped, kept] = stored(&cx, ["/dropped", "/kept"])?;
    for round in 0..8 {
        let write = Commit::new([], [Write::Put(dropped.clone(), VALUE)]);
        let calls = async {
            futures::join!(session.commit(write), session.get(&dropped), session.heartbeat())
        };
        tokio::select! {
            biased;
            _ = calls => {}
            () = sleep_until(Instant::now() + Duration::from_millis(round / 2)) => {}
        }
        let version = commit(&*session, [Write::Put(kept.clone(), VALUE)]).await?;
        let read = try_join_all([session.get(&kept), reader.get(&kept)]).await?;
        let versions: Vec<_> = read.iter().map(|it| it.as_ref().map(|it| it.version)).collect();
        same("a later write, as two sessions read it", versions, [Some(version); 2])?;
    }
    Ok(session.heartbeat().await?)
}

fn stored<const N: usize>(cx: &Context, keys: [&str; N]) -> Result<[Key; N]> {
    let keys = keys.iter().map(|key| cx.stored(key)).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| keys[index].clone()))
}

fn committed<T: std::fmt::Debug>(outcome: Outcome<T>) -> Result<T> {
    match outcome {
        Outcome::Committed(value) => Ok(value),
        refusal => Err(mismatch("a legal commit", format_args!("Committed"), refusal)),
    }
}

async fn commit(
    session: &dyn Registry,
    writes: impl IntoIterator<Item = Write>,
) -> Result<Version> {
    committed(session.commit(Commit::new([], writes)).await?)
}

async fn enqueue(session: &dyn Registry, lock: &Key) -> Result<Entry> {
    let ticket = Ticket::new(lock.clone(), TicketKind::Exclusive, VALUE);
    committed(session.enqueue(&ticket, Vec::new()).await?)
}

async fn listed(session: &dyn Registry, under: &Key) -> Result<Vec<Key>> {
    let entries = session.list(under, Depth::All).try_concat().await?;
    let mut keys: Vec<Key> = entries.into_iter().map(|entry| entry.key).collect();
    keys.sort();
    Ok(keys)
}

/// A session with the short timeout, which owns `key`.
async fn member(cx: &Context, key: &Key) -> Result<Arc<dyn Registry>> {
    let member = cx.open(cx.config()).await?;
    commit(&*member, [Write::PutEphemeral(key.clone(), VALUE)]).await?;
    Ok(member)
}

/// A session that owned `key`, and that the store has expired.
async fn expired(cx: &Context, key: &Key) -> Result<Arc<dyn Registry>> {
    let watcher = cx.raw().await?;
    let member = member(cx, key).await?;
    let gone = beating(&*watcher, removal(synced(&*watcher, key).await?));
    within(cx.expiry() * 3, "a silent session's expiry", gone).await??;
    Ok(member)
}

/// A watch on one key, past its snapshot.
async fn synced(session: &dyn Registry, key: &Key) -> Result<Changes> {
    let mut changes = session.watch(Watch::new(key.clone(), Scope::Key)).await?;
    while next(&mut changes).await? != Change::Synced {}
    Ok(changes)
}

async fn removal(mut changes: Changes) -> Result<()> {
    while !matches!(next(&mut changes).await?, Change::Delete(_)) {}
    Ok(())
}

async fn next(changes: &mut Changes) -> Result<Change> {
    changes.try_next().await?.context("the watch ended for no reason")
}

/// Keeps a session alive meanwhile, as a client would: some stores need one to do the reaping.
async fn beating<T>(session: &dyn Registry, work: impl Future<Output = Result<T>>) -> Result<T> {
    let beat = async {
        loop {
            sleep(HEARTBEAT).await;
            session.heartbeat().await?;
        }
    };
    tokio::select! {
        result = work => result,
        failure = beat => failure,
    }
}
