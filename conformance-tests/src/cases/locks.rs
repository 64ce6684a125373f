//! Locks, their tokens and fenced writes.

use std::{cell::RefCell, future::poll_fn, pin::pin, task::Poll, time::Duration};

use anyhow::{Context as _, Result};
use futures::future::try_join_all;
use rollkeep::{Client, ErrorKind, LockGuard, Transaction, limits};
use tokio::time::timeout;

use crate::{
    Case,
    case::case,
    check::{eventually, refused, rising, same, soon},
    context::Context,
    faults::remote::Remote,
    proxy::Fault,
    view::{entry, keys, value},
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "locks",
            one_holder_at_a_time,
            "A lock has one holder at a time, within one client too, and each has a higher token."
        ),
        case!(
            "locks",
            a_ticket_is_an_ordinary_entry,
            "A ticket is a visible ephemeral entry directly below the lock's key."
        ),
        case!("locks", waiters_are_served_oldest_first, "Locks are fair: the oldest ticket holds."),
        case!(
            "locks",
            a_waiter_that_leaves_lets_nobody_past,
            "When a waiter gives up, those behind it still wait for the holder."
        ),
        case!(
            "locks",
            a_deleted_ticket_never_gets_the_lock,
            "A waiter whose ticket was deleted does not get the lock with it, and queues again."
        ),
        case!(
            "locks",
            giving_up_leaves_no_ticket,
            "`try_acquire` and a timeout give up on a held lock, and leave no ticket."
        ),
        case!(
            "locks",
            a_cancelled_acquire_leaves_no_ticket,
            "An `acquire` that is dropped at any await point leaves no ticket behind."
        ),
        case!(
            "locks",
            dropping_the_guard_releases,
            "Dropping the guard releases the lock to the next waiter."
        ),
        case!(
            "locks",
            re_entry_is_explicit_and_counted,
            "Every `acquire` joins the queue. A holder re-enters through its guard, and that is counted."
        ),
        case!(
            "locks",
            tokens_rise_after_the_lock_is_deleted,
            "Tokens rise with every new holder, even after all of the lock's keys were deleted."
        ),
        case!(
            "locks",
            a_forced_release_is_noticed_and_final,
            "`lost()` promptly follows a forced release, and the lock is not re-acquired silently."
        ),
        case!(
            "locks",
            a_deposed_holder_cannot_write,
            "The store refuses a fenced write from a holder that has lost its lock."
        ),
        case!(
            "locks",
            a_late_release_leaves_the_new_holder_alone,
            "Releasing a lock that was lost does not touch its new holder."
        ),
        case!(
            "locks",
            similar_keys_are_independent_locks,
            "`/a`, `/A`, `/ab` and `/a/b` are independent locks, whatever else is stored below them."
        ),
        case!(
            "locks",
            the_longest_lock_key_has_room_for_tickets,
            "Every store refuses a lock's key only if a ticket below it would exceed the limits."
        ),
        case!(
            "locks",
            a_short_timeout_acquires_a_free_lock,
            "`acquire_timeout` gives `None` only if another caller was ahead, however short the time."
        ),
    ]
}

const LOCK: &str = "/lock";

async fn one_holder_at_a_time(cx: Context) -> Result<()> {
    const EACH: usize = 4;
    let clients = cx.clients::<3>().await?;
    clients[0].put("/counter", "0").await?;
    let tokens = RefCell::new(Vec::new());
    let count = async |client: &Client| {
        for _ in 0..EACH {
            let guard = client.lock(LOCK).acquire().await?;
            tokens.borrow_mut().push(guard.token());
            let next = entry(client, "/counter").await?.json::<usize>()? + 1;
            tokio::time::sleep(Duration::from_millis(2)).await;
            client.put("/counter", next.to_string()).await?;
            guard.release().await?;
        }
        anyhow::Ok(())
    };
    let contenders = try_join_all(clients.iter().chain(&clients).map(count)).await?.len();
    same("the counter", entry(&clients[0], "/counter").await?.json::<usize>()?, contenders * EACH)?;
    rising("the holders' tokens", &tokens.take())
}

async fn a_ticket_is_an_ordinary_entry(cx: Context) -> Result<()> {
    let [holder, peer] = cx.clients().await?;
    let guard = holder.lock(LOCK).acquire().await?;
    let tickets = peer.list(LOCK).await?;
    let tickets: Vec<_> = tickets.iter().map(|it| (&it.key, it.owner)).collect();
    same("the tickets and their owners", tickets, [(guard.ticket(), Some(holder.session().id))])?;
    same("the children", peer.children(LOCK).await?, [guard.ticket().name()])?;
    guard.release().await?;
    same("the keys right after the release", keys(&peer, "/").await?, [""; 0])
}

async fn waiters_are_served_oldest_first(cx: Context) -> Result<()> {
    let clients = cx.clients::<3>().await?;
    let guard = clients[0].lock(LOCK).acquire().await?;
    let mut waiters = Vec::new();
    for (index, client) in clients.iter().rev().cycle().take(6).enumerate() {
        let lock = client.lock(LOCK);
        waiters.push(tokio::spawn(async move { lock.acquire().await.map(|guard| guard.token()) }));
        queued(client, index + 2).await?;
    }
    let order = soon("every waiter's turn", async {
        guard.release().await?;
        anyhow::Ok(try_join_all(waiters).await?)
    });
    let tokens = order.await??.into_iter().collect::<Result<Vec<_>, _>>()?;
    rising("the tokens, in the order of arrival", &tokens)
}

async fn a_waiter_that_leaves_lets_nobody_past(cx: Context) -> Result<()> {
    let [holder, leaver, last] = cx.clients().await?;
    let guard = holder.lock(LOCK).acquire().await?;
    let wait = |client: &Client| {
        let lock = client.lock(LOCK);
        tokio::spawn(async move { lock.acquire().await })
    };
    let leaving = wait(&leaver);
    queued(&holder, 2).await?;
    let mut waiting = wait(&last);
    queued(&holder, 3).await?;
    leaving.abort();
    queued(&holder, 2).await?;
    let early = timeout(Duration::from_secs(1), &mut waiting).await;
    same("the last waiter's acquire ends while the lock is held", early.is_ok(), false)?;
    guard.release().await?;
    soon("the last waiter's turn", waiting).await???.release().await?;
    Ok(())
}

async fn a_deleted_ticket_never_gets_the_lock(cx: Context) -> Result<()> {
    const WAITERS: usize = 5;
    let [holder, client] = cx.clients().await?;
    let guard = holder.lock(LOCK).acquire().await?;
    let mut waiters = Vec::new();
    for index in 0..WAITERS {
        let lock = client.lock(LOCK);
        waiters.push(tokio::spawn(async move { lock.acquire().await.map(|guard| guard.token()) }));
        queued(&holder, index + 2).await?;
    }
    let queue = holder.lock(LOCK).queue().await?.split_off(1);
    // One directly behind the holder, and one behind waiters of its own client.
    let deleted = [0, 3];
    for index in deleted {
        holder.delete(&queue[index].ticket).await?;
    }
    guard.release().await?;
    let tokens = soon("every waiter's turn", try_join_all(waiters)).await??;
    for (index, token) in tokens.into_iter().enumerate() {
        let what = format!("whether waiter {index} holds with its first ticket");
        same(&what, token? == queue[index].token, !deleted.contains(&index))?;
    }
    Ok(())
}

async fn giving_up_leaves_no_ticket(cx: Context) -> Result<()> {
    let [holder, other] = cx.clients().await?;
    let guard = holder.lock(LOCK).try_acquire().await?.context("a free lock was not acquired")?;
    let lock = other.lock(LOCK);
    same("`try_acquire` succeeds", lock.try_acquire().await?.is_some(), false)?;
    let timed = soon("the timeout", lock.acquire_timeout(Duration::from_millis(300))).await??;
    same("`acquire_timeout` succeeds", timed.is_some(), false)?;
    eventually("the tickets", || keys(&other, LOCK), [guard.ticket().as_str()]).await
}

async fn a_cancelled_acquire_leaves_no_ticket(cx: Context) -> Result<()> {
    let [holder, other] = cx.clients().await?;
    let next_turn = async || {
        let next = soon("the next contender's turn", holder.lock(LOCK).acquire()).await??;
        eventually("the tickets", || keys(&holder, LOCK), [next.ticket().as_str()]).await?;
        anyhow::Ok(next)
    };
    let mut needed = 1;
    while !soon("acquiring a free lock", acquires_within(&other, needed)).await?? {
        needed += 1;
    }
    let guard = next_turn().await?;
    for polls in 1..=needed.max(8) {
        // A waiter that has nothing more to do is never polled again.
        let _ = timeout(Duration::from_millis(150), acquires_within(&other, polls)).await;
    }
    drop(guard);
    next_turn().await.map(drop)
}

/// Polls an acquire at most so often, and drops it.
async fn acquires_within(client: &Client, mut polls: usize) -> Result<bool> {
    let lock = client.lock(LOCK);
    let mut acquire = pin!(lock.acquire());
    poll_fn(|task| {
        polls -= 1;
        match acquire.as_mut().poll(task) {
            Poll::Pending if polls == 0 => Poll::Ready(Ok(false)),
            poll => poll.map(|guard| Ok(guard.map(|_| true)?)),
        }
    })
    .await
}

async fn dropping_the_guard_releases(cx: Context) -> Result<()> {
    let [first, second] = cx.clients().await?;
    let guard = first.lock(LOCK).acquire().await?;
    hand_over(&second, async {
        drop(guard);
        Ok(())
    })
    .await
    .map(drop)
}

async fn re_entry_is_explicit_and_counted(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let lock = client.lock(LOCK);
    let outer = lock.acquire().await?;
    same("a second acquire by the holder succeeds", lock.try_acquire().await?.is_some(), false)?;
    let inner = outer.reenter();
    same("the token after re-entry", inner.token(), outer.token())?;
    outer.release().await?;
    same("it is held after one release of two", inner.is_held(), true)?;
    same("it is free after one release of two", lock.try_acquire().await?.is_some(), false)?;
    inner.release().await?;
    soon("the lock after both releases", lock.acquire()).await??.release().await?;
    Ok(())
}

async fn tokens_rise_after_the_lock_is_deleted(cx: Context) -> Result<()> {
    let mut tokens = Vec::new();
    for client in cx.clients::<3>().await? {
        let guard = client.lock("/locks/a").acquire().await?;
        tokens.push(guard.token());
        guard.release().await?;
        client.delete_tree("/locks").await?;
        client.delete("/locks").await?;
    }
    rising("the tokens", &tokens)
}

async fn a_forced_release_is_noticed_and_final(cx: Context) -> Result<()> {
    let [holder, operator] = cx.clients().await?;
    let guard = holder.lock(LOCK).acquire().await?;
    operator.delete(guard.ticket()).await?;
    soon("the guard's loss", guard.lost()).await?;
    let next = operator.lock(LOCK).try_acquire().await?.context("the lock is not free")?;
    next.release().await?;
    same("the old guard is held once the lock is free again", guard.is_held(), false)?;
    same("the tickets", keys(&holder, LOCK).await?, [""; 0])
}

async fn a_deposed_holder_cannot_write(cx: Context) -> Result<()> {
    let [holder, successor, helper] = cx.clients().await?;
    let guard = holder.lock(LOCK).acquire().await?;
    let fenced =
        |guard: &LockGuard, text| Transaction::new().fenced(guard.fence()).put("/data", text);
    holder.commit(fenced(&guard, "first")).await?;
    helper.commit(fenced(&guard, "on its behalf")).await?;
    let next = hand_over(&successor, async { Ok(successor.delete(guard.ticket()).await?) }).await?;
    successor.commit(fenced(&next, "second")).await?;
    // The helper has not heard of the loss, so only the store can refuse it.
    for client in [&helper, &holder] {
        refused(
            "a write under the old guard",
            client.commit(fenced(&guard, "late")).await,
            ErrorKind::Lost,
        )?;
    }
    same("the value", value(&holder, "/data").await?.as_deref(), Some("second"))
}

async fn a_late_release_leaves_the_new_holder_alone(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let old = client.lock(LOCK).acquire().await?;
    let new = hand_over(&client, async { Ok(client.delete(old.ticket()).await?) }).await?;
    old.release().await?;
    same("the tickets", keys(&client, LOCK).await?, [new.ticket().as_str()])?;
    same("the new guard is held", new.is_held(), true)
}

async fn similar_keys_are_independent_locks(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let others = Transaction::new().put("/a", "").put("/a/0", "").put_ephemeral("/a/member", "");
    client.commit(others).await?;
    let mut guards = Vec::new();
    for key in ["/a/b", "/ab", "/A", "/a"] {
        let guard = client.lock(key).try_acquire().await?;
        same(&format!("{key} is free"), guard.is_some(), true)?;
        guards.push(guard);
    }
    Ok(())
}

async fn the_longest_lock_key_has_room_for_tickets(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let longest = format!("/{}", "k".repeat(limits::KEY_BYTES - limits::TICKET_NAME_BYTES - 2));
    let deepest = "/k".repeat(limits::KEY_SEGMENTS - 1);
    for (key, more) in [(longest, "k"), (deepest, "/k")] {
        let guard = client.read_lock(&key).acquire().await?;
        same("the tickets", keys(&client, &key).await?, [guard.ticket().as_str()])?;
        let result = client.lock(key + more).try_acquire().await;
        refused("a key with no room for a ticket", result, ErrorKind::InvalidInput)?;
    }
    Ok(())
}

/// Waits until the lock has this many tickets.
async fn queued(client: &Client, tickets: usize) -> Result<()> {
    eventually("the number of tickets", async || Ok(keys(client, LOCK).await?.len()), tickets).await
}

/// Queues `waiter` behind the holder, frees the lock, and gives the waiter's guard.
async fn hand_over(waiter: &Client, free: impl Future<Output = Result<()>>) -> Result<LockGuard> {
    let acquire = async { Ok(soon("the waiter's turn", waiter.lock(LOCK).acquire()).await??) };
    let free = async {
        queued(waiter, 2).await?;
        free.await
    };
    Ok(tokio::try_join!(acquire, free)?.0)
}

async fn a_short_timeout_acquires_a_free_lock(cx: Context) -> Result<()> {
    let remote = Remote::patient(&cx).await?;
    // Even the quickest store then takes longer than the timeout.
    remote.link.set(Fault::Delay(Duration::from_millis(10)));
    let (lock, brief) = (remote.client.lock(LOCK), Duration::from_millis(1));
    let guard = lock.acquire_timeout(brief).await?;
    same("whether the free lock is acquired", guard.is_some(), true)?;
    same("whether the held lock is acquired", lock.acquire_timeout(brief).await?.is_some(), false)
}
