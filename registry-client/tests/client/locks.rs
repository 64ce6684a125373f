use std::time::Duration;

use futures::StreamExt;
use rollkeep::{
    Bytes, ErrorKind, Key, Lock, LockGuard, StateChange, TicketKind, Transaction,
    api::{Outcome, Ticket},
};
use tokio::{task::JoinHandle, time::sleep};

use crate::store::{Mishap, Store, faults, in_time};

#[tokio::test(start_paused = true)]
async fn a_lost_locks_ticket_goes_before_a_kept_session_is_reported() {
    let client = Store::new().client().await;
    let guard = client.lock("/l").acquire().await.unwrap();
    let fence = guard.fence().to_string().parse().unwrap();
    faults(&client).cut_off();
    in_time(guard.lost()).await;
    let mut changes = client.state_changes();
    faults(&client).restore_connection();
    while !matches!(
        in_time(changes.next()).await,
        Some(StateChange::Reconnected { session_kept: true, .. })
    ) {}
    let write = client.commit(Transaction::new().fenced(&fence).put("/k", "")).await;
    assert_eq!(write.unwrap_err().kind(), ErrorKind::Lost);
    assert!(!guard.is_held());
}

#[tokio::test(start_paused = true)]
async fn an_unanswered_ticket_is_not_left_behind() {
    let (client, plugin) = Store::new().breakable_client().await;
    let lock = client.lock("/l");
    plugin.next_write(Mishap::ReplyLost);
    lock.try_acquire().await.unwrap().unwrap().release().await.unwrap();
    plugin.next_write(Mishap::Held);
    lock.try_acquire().await.unwrap().unwrap().release().await.unwrap();
    assert_eq!(plugin.deliver().await, Outcome::ConditionFailed(0));
    assert_eq!(lock.queue().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_guard_does_not_stand_in_its_own_clients_way() {
    let lock = Store::new().client().await.lock("/l");
    drop(lock.acquire().await.unwrap());
    assert!(lock.try_acquire().await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn one_listing_serves_a_clients_waiters() {
    const WAITERS: usize = 200;
    let (client, plugin) = Store::new().breakable_client().await;
    let lock = client.lock("/l");
    let mut guard = lock.acquire().await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..WAITERS {
        waiters.push(queue_up(&lock).await);
    }
    for waiter in waiters {
        assert!(!waiter.is_finished());
        guard.release().await.unwrap();
        guard = in_time(waiter).await.unwrap();
    }
    assert!(plugin.listed_entries() < 3 * WAITERS, "{}", plugin.listed_entries());
}

#[tokio::test(start_paused = true)]
async fn a_clients_waiters_do_not_pass_another_clients_between_them() {
    let store = Store::new();
    let locks = [store.client().await.lock("/l"), store.client().await.lock("/l")];
    let mut guard = locks[0].acquire().await.unwrap();
    let mut waiters = std::collections::VecDeque::new();
    for client in [0, 0, 0, 1, 0, 1, 1, 0, 0, 0, 0] {
        waiters.push_back(queue_up(&locks[client]).await);
    }
    waiters.remove(8).unwrap().abort();
    while let Some(next) = waiters.pop_front() {
        settle().await;
        assert!(!next.is_finished() && !waiters.iter().any(JoinHandle::is_finished));
        guard.release().await.unwrap();
        guard = in_time(next).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_tells_the_back_end_how_far_back_it_is() {
    let store = Store::new();
    let (others, (client, plugin)) =
        (store.client().await.lock("/l"), store.breakable_client().await);
    let _guard = others.acquire().await.unwrap();
    let _ahead = [queue_up(&others).await, queue_up(&others).await];
    let lock = client.lock("/l");
    let (first, _second) = (queue_up(&lock).await, queue_up(&lock).await);
    let hints = || {
        let urgent = plugin.watches().into_iter().filter(|watch| watch.urgent);
        urgent.map(|watch| watch.tickets_ahead).collect::<Vec<_>>()
    };
    assert_eq!(hints(), [2]);
    first.abort();
    settle().await;
    assert_eq!(hints().last(), Some(&2));
    assert!(hints().len() > 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_clients_first_waiter_watches_a_semaphore() {
    let (client, plugin) = Store::new().breakable_client().await;
    let semaphore = client.semaphore("/s", 2);
    let guards = [semaphore.acquire().await.unwrap(), semaphore.acquire().await.unwrap()];
    let mut waiters = Vec::new();
    for _ in 0..5 {
        waiters.push(queue_up(&semaphore).await);
    }
    assert_eq!(plugin.watches().iter().filter(|watch| watch.urgent).count(), 1);
    drop(guards);
    settle().await;
    let holding: Vec<_> = waiters.iter().map(JoinHandle::is_finished).collect();
    assert_eq!(holding, [true, true, false, false, false]);
}

#[tokio::test(start_paused = true)]
async fn the_queue_marks_every_holder_of_a_semaphore() {
    let client = Store::new().client().await;
    let semaphore = client.semaphore("/s", 2);
    let holds = async || -> Vec<bool> {
        client.lock("/s").queue().await.unwrap().iter().map(|it| it.holds).collect()
    };
    let (first, _second) = (semaphore.acquire().await.unwrap(), semaphore.acquire().await.unwrap());
    let _waiters = [queue_up(&semaphore).await, queue_up(&semaphore).await];
    assert_eq!(holds().await, [true, true, false, false]);
    first.release().await.unwrap();
    assert_eq!(holds().await, [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_plain_lock_behind_a_semaphores_holder_is_marked_as_waiting() {
    let client = Store::new().client().await;
    let _permit = client.semaphore("/s", 2).acquire().await.unwrap();
    let _waiter = queue_up(&client.lock("/s")).await;
    let queue = client.lock("/s").queue().await.unwrap();
    assert_eq!(queue.iter().map(|it| it.holds).collect::<Vec<_>>(), [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_ticket_with_another_number_of_permits_is_marked_as_waiting() {
    let client = Store::new().client().await;
    let _permit = client.semaphore("/s", 2).acquire().await.unwrap();
    // Its contender has stored it, and has not yet read the queue.
    let ticket = Ticket::new(Key::parse("/s").unwrap(), TicketKind::Exclusive, Bytes::new());
    let key = ticket.with_permits(3.try_into().unwrap()).key("", "").unwrap();
    client.commit(Transaction::new().put_ephemeral(key, "")).await.unwrap();
    let queue = client.lock("/s").queue().await.unwrap();
    assert_eq!(queue.iter().map(|it| it.holds).collect::<Vec<_>>(), [true, false]);
}

/// Starts a waiter, and returns once it is queued.
async fn queue_up(lock: &Lock) -> JoinHandle<LockGuard> {
    let lock = lock.clone();
    let waiter = tokio::spawn(async move { lock.acquire().await.unwrap() });
    settle().await;
    waiter
}

/// Paused time moves only when every task is waiting.
async fn settle() {
    sleep(Duration::from_millis(1)).await;
}
