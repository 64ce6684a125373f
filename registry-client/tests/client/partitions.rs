use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use futures::{FutureExt, StreamExt, TryStreamExt, executor::block_on};
use rollkeep::{
    Client, ErrorKind, FencingToken, Scope, Transaction, limits,
    migration::Migration,
    partitions::{MAX_COUNT, Member, Partition, Partitions},
};
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use crate::store::{FaultyPlugin, Mishap, Store, TIMEOUT, faults, in_time};

const GROUP: &str = "/g";

/// Runs members that release a revoked partition at once, and checks each gain.
#[derive(Clone)]
struct Owners {
    count: u32,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    latest: BTreeMap<u32, (usize, FencingToken, Weak<Partition>)>,
    gains: usize,
    broken_promises: Vec<String>,
}

impl Owners {
    fn new(count: u32) -> Self {
        Self { count, state: Arc::default() }
    }

    /// Aborting the task drops the member.
    async fn join(&self, client: &Client, id: usize) -> JoinHandle<()> {
        let mut member = client.partitions(GROUP, self.count).unwrap().join().await.unwrap();
        let state = self.state.clone();
        tokio::spawn(async move {
            while let Ok(partition) = member.next().await.map(Arc::new) {
                let mut state = state.lock().unwrap();
                state.gains += 1;
                let gain = (id, partition.token(), Arc::downgrade(&partition));
                if let Some((by, token, earlier)) = state.latest.insert(partition.number(), gain)
                    && (token >= partition.token()
                        || earlier.upgrade().is_some_and(|it| it.is_held()))
                {
                    state.broken_promises.push(format!("{partition:?} after {by} with {token}"));
                }
                tokio::spawn(async move { partition.revoked().await });
            }
        })
    }

    /// The owner of each partition that has one.
    fn now(&self) -> BTreeMap<u32, usize> {
        let state = self.state.lock().unwrap();
        assert_eq!(state.broken_promises, [""; 0]);
        let is_held = |it: &Weak<Partition>| it.upgrade().is_some_and(|it| it.is_held());
        state.latest.iter().filter(|(_, it)| is_held(&it.2)).map(|(n, it)| (*n, it.0)).collect()
    }

    /// Waits until these members own all partitions in even counts. Returns how many partitions
    /// were gained since the last call.
    async fn settle(&self, ids: impl IntoIterator<Item = usize>) -> usize {
        let (ids, began) = (Vec::from_iter(ids), Instant::now());
        let even = self.count as usize / ids.len();
        loop {
            sleep(Duration::from_millis(200)).await;
            let mut counts = BTreeMap::from_iter(ids.iter().map(|id| (*id, 0)));
            self.now().values().for_each(|id| _ = counts.entry(*id).and_modify(|it| *it += 1));
            if counts.values().sum::<usize>() == self.count as usize
                && counts.values().all(|count| (even..=even + 1).contains(count))
            {
                return std::mem::take(&mut self.state.lock().unwrap().gains);
            }
            assert!(began.elapsed() < 5 * TIMEOUT, "the counts stay at {counts:?}");
        }
    }
}

/// A lease also runs out by the real clock, which a large test on a busy machine could reach.
async fn client_with_a_long_session() -> Client {
    Client::connect(Store::new().config().set("session-timeout", "1h")).await.unwrap()
}

async fn next(member: &mut Member) -> Partition {
    in_time(member.next()).await.unwrap()
}

async fn keys(client: &Client, directory: &str) -> Vec<String> {
    let entries = client.list(format!("{GROUP}/partitions/{directory}")).await.unwrap();
    entries.into_iter().map(|entry| entry.key.to_string()).collect()
}

#[tokio::test(start_paused = true)]
async fn from_one_to_a_hundred_members_each_change_moves_only_what_it_must() {
    let (client, owners) = (client_with_a_long_session().await, Owners::new(120));
    let mut members = Vec::new();
    for id in 0..100 {
        members.push(owners.join(&client, id).await);
        assert_eq!(owners.settle(0..=id).await, 120 / (id + 1), "after join {id}");
    }
    // The oldest member is the coordinator.
    for (id, member) in members.iter().enumerate().take(99) {
        let owned = owners.now().values().filter(|owner| **owner == id).count();
        member.abort();
        assert_eq!(owners.settle(id + 1..100).await, owned, "after departure {id}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_hundred_members_the_writes_of_a_join_grow_only_with_what_moves() {
    let (client, owners) = (client_with_a_long_session().await, Owners::new(10_000));
    let _members = futures::future::join_all((0..99).map(|id| owners.join(&client, id))).await;
    owners.settle(0..99).await;
    let mut events = client.subscribe(GROUP, Scope::Descendants).await.unwrap();
    while timeout(Duration::from_millis(1), events.next()).await.is_ok() {}

    let counted = tokio::spawn(events.count());
    let _newcomer = owners.join(&client, 99).await;
    assert_eq!(owners.settle(0..100).await, 100);
    client.close().await.unwrap();
    // For each partition: its revocation, the old claim, the release, its assignment, the new claim.
    let writes = counted.await.unwrap();
    assert!((200..=5 * 100 + 2).contains(&writes), "{writes}");
}

#[tokio::test(start_paused = true)]
async fn the_count_and_the_key_work_up_to_their_limits() {
    let client = client_with_a_long_session().await;
    let deep = "/a".repeat(limits::KEY_SEGMENTS - 4);
    let long = |bytes: usize| format!("{deep}{}", "a".repeat(bytes - deep.len()));
    for (key, count) in [(GROUP.to_owned(), MAX_COUNT), (long(920), 200)] {
        let mut member = client.partitions(key, count).unwrap().join().await.unwrap();
        let mut held = Vec::new();
        for _ in 0..count {
            held.push(next(&mut member).await);
        }
        assert!(held.iter().map(Partition::number).eq(0..count));
    }
    let too_large = [
        client.partitions(long(921), 1),
        client.partitions(format!("{deep}/a"), 1),
        client.partitions(GROUP, 0),
        client.partitions(GROUP, MAX_COUNT + 1),
    ];
    for refused in too_large {
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[tokio::test(start_paused = true)]
async fn the_stored_keys_keep_their_form() {
    let client = Client::connect(Store::new().config().set("client-name", "w1")).await.unwrap();
    let mut member = client.partitions(GROUP, 2).unwrap().join().await.unwrap();
    let (first, _second) = (next(&mut member).await, next(&mut member).await);
    let [stored] = &client.list("/g/partitions/members").await.unwrap()[..] else {
        panic!("not one member")
    };
    let id = stored.key.name().parse::<uuid::Uuid>().unwrap();
    assert!(stored.is_ephemeral());
    assert_eq!(stored.value, r#"{"name":"w1","count":2,"assigned":"0-1"}"#);
    assert_eq!(
        keys(&client, "claims").await,
        [0, 1].map(|it| format!("/g/partitions/claims/{id}/{it}-1"))
    );
    assert_eq!(client.lock("/g/partitions/coordinator").queue().await.unwrap().len(), 1);
    assert_eq!(
        first.fence().to_string(),
        format!("both:/g/partitions/members/{id}//g/partitions/claims/{id}/0-1")
    );
}

#[tokio::test(start_paused = true)]
async fn a_membership_group_can_have_the_same_key() {
    let client = Store::new().client().await;
    let workers = client.group::<()>(GROUP).unwrap();
    let name = uuid::Uuid::new_v4().to_string();
    let _worker = workers.join(&name, &()).await.unwrap();
    let mut member = client.partitions(GROUP, 1).unwrap().join().await.unwrap();
    assert!(next(&mut member).await.is_held());
    assert_eq!(client.children("/g/members").await.unwrap(), [name]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_partition_is_offered_again_after_a_pause() {
    let client = Store::new().client().await;
    let mut member = client.partitions(GROUP, 1).unwrap().join().await.unwrap();
    let first = next(&mut member).await;
    let (token, lost, dropped) = (first.token(), first.lost(), Instant::now());
    drop(first);
    assert!(lost.now_or_never().is_some());
    assert!(next(&mut member).await.token() > token);
    assert!(dropped.elapsed() >= Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_the_application_has_not_taken_moves_at_once() {
    let group = Store::new().client().await.partitions(GROUP, 2).unwrap();
    let mut idle = group.join().await.unwrap();
    sleep(TIMEOUT).await;
    let mut newcomer = group.join().await.unwrap();
    let moved = timeout(Duration::from_secs(1), newcomer.next()).await.unwrap().unwrap();
    let kept = next(&mut idle).await;
    assert_eq!((kept.number(), moved.number()), (0, 1));
    assert!(timeout(TIMEOUT, idle.next()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_leaving_member_hands_each_partition_over_when_it_is_released() {
    let group = Store::new().client().await.partitions(GROUP, 4).unwrap();
    let mut leaving = group.join().await.unwrap();
    let (quick, stuck) = (next(&mut leaving).await, next(&mut leaving).await);
    let mut staying = group.join().await.unwrap();
    let _own = (next(&mut staying).await, next(&mut staying).await);

    let (began, left) = (Instant::now(), tokio::spawn(leaving.leave()));
    in_time(quick.revoked()).await;
    quick.release().await.unwrap();
    let _moved = next(&mut staying).await;
    assert!(stuck.is_revoked() && stuck.is_held() && !left.is_finished());

    let last = next(&mut staying).await;
    assert!(last.number() == stuck.number() && !stuck.is_held());
    assert_eq!(began.elapsed().as_secs(), 30);
    in_time(left).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_join_that_is_dropped_at_any_point_leaves_nothing() {
    let client = Store::new().client().await;
    for yields in 0..20 {
        let group = client.partitions(GROUP, 4).unwrap();
        let mut join = Box::pin(group.join());
        let joined = (&mut join).now_or_never();
        for _ in 0..yields {
            tokio::task::yield_now().await;
        }
        drop((joined, join));
        sleep(TIMEOUT).await;
        assert_eq!(client.list(GROUP).await.unwrap(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_suspended_member_keeps_its_partitions() {
    let client = Store::new().client().await;
    let mut member = client.partitions(GROUP, 1).unwrap().join().await.unwrap();
    let (partition, mut changes) = (next(&mut member).await, client.state_changes());
    faults(&client).cut_off();
    in_time(changes.next()).await;
    assert_eq!(client.state(), rollkeep::ConnectionState::Suspended);
    faults(&client).restore_connection();
    sleep(2 * TIMEOUT).await;
    assert!(!partition.is_revoked());
    client.commit(Transaction::new().fenced(partition.fence()).put("/k", "")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_member_that_reconnects_in_its_session_gets_the_same_partitions() {
    let (store, owners) = (Store::new(), Owners::new(10));
    let (steady, client) = (store.client().await, store.client().await);
    let _members = [
        owners.join(&steady, 0).await,
        owners.join(&client, 1).await,
        owners.join(&steady, 2).await,
    ];
    owners.settle(0..3).await;
    let (before, session) = (owners.now(), client.session().id);
    faults(&client).cut_off();
    while owners.now().len() == 10 {
        sleep(Duration::from_millis(10)).await;
    }
    faults(&client).restore_connection();
    let gains = owners.settle(0..3).await;
    assert_eq!(client.session().id, session);
    assert_eq!(gains, before.values().filter(|owner| **owner == 1).count());
    assert_eq!(owners.now(), before);
}

#[tokio::test(start_paused = true)]
async fn after_a_migration_each_member_gets_the_same_partitions() {
    let (old, new, owners) = (Store::new(), Store::new(), Owners::new(64));
    let mut members = Vec::new();
    for id in 0..5 {
        let client = Client::connect(old.config().set("next", new.url())).await.unwrap();
        members.push(owners.join(&client, id).await);
        owners.settle(0..=id).await;
    }
    let before = owners.now();
    in_time(Migration::new(old.config(), new.config()).run().try_collect::<Vec<_>>())
        .await
        .unwrap();
    assert_eq!(owners.settle(0..5).await, 64);
    assert_eq!(owners.now(), before);
    assert_eq!(keys(&new.client().await, "claims").await.len(), 64);
}

#[tokio::test(start_paused = true)]
async fn a_member_whose_key_is_overwritten_joins_again() {
    let (client, owners) = (Store::new().client().await, Owners::new(4));
    let _members = [owners.join(&client, 0).await, owners.join(&client, 1).await];
    owners.settle(0..2).await;
    client.put("/g/partitions/members/not-a-member", "?").await.unwrap();
    client.put(&keys(&client, "members").await[0], "not JSON").await.unwrap();
    assert_eq!(owners.settle(0..2).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_member_is_refused_if_the_count_changed_while_it_was_away() {
    let store = Store::new();
    let client = store.client().await;
    let mut away = client.partitions(GROUP, 1).unwrap().join().await.unwrap();
    faults(&client).cut_off();
    sleep(2 * TIMEOUT).await;
    let _other = store.client().await.partitions(GROUP, 2).unwrap().join().await.unwrap();
    faults(&client).restore_connection();
    let error = in_time(away.next()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_client_ends_the_member_and_its_partitions() {
    let client = Store::new().client().await;
    let mut member = client.partitions(GROUP, 2).unwrap().join().await.unwrap();
    let partition = next(&mut member).await;
    client.close().await.unwrap();
    assert!(partition.lost().now_or_never().is_some());
    assert_eq!(member.next().await.unwrap_err().kind(), ErrorKind::Closed);
    partition.release().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_read_only_client_cannot_join() {
    let reader = Client::connect_read_only(Store::new().config()).await.unwrap();
    let refused = reader.partitions(GROUP, 2).unwrap().join().await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Denied);
}

#[test]
fn a_member_works_without_a_runtime_of_the_callers() {
    fn is_shared<T: std::fmt::Debug + Send + Sync + Unpin + 'static>(value: T) -> T {
        value
    }
    block_on(async {
        let client = Client::connect("memory:?own-thread=true").await.unwrap();
        let group: Partitions = is_shared(client.partitions(GROUP, 1).unwrap());
        let mut member = is_shared(group.join().await.unwrap());
        let partition = is_shared(member.next().await.unwrap());
        let release = async {
            partition.revoked().await;
            partition.release().await
        };
        futures::try_join!(release, member.leave()).unwrap();
        assert_eq!(keys(&client, "members").await, [""; 0]);
        client.close().await.unwrap();
    });
}

/// Each seed loses, delays or silences other writes of members and coordinators, and cuts them off
/// at other steps.
#[tokio::test(start_paused = true)]
async fn random_faults_never_give_a_partition_two_owners_or_none() {
    const MISHAPS: [Mishap; 3] = [Mishap::ReplyLost, Mishap::AppliedThenSilent, Mishap::Silent];
    const WRITES: [&str; 3] =
        ["/g/partitions/members", "/g/partitions/claims", "/g/partitions/coordinator"];
    for seed in 0..12 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let (store, owners) = (Store::new(), Owners::new(random.u32(1..40)));
        let mut members: BTreeMap<usize, (Client, FaultyPlugin, JoinHandle<()>)> = BTreeMap::new();
        for id in 0..30 {
            let victim = random.choice(members.keys()).copied();
            match (random.u8(..8), victim) {
                (0, Some(victim)) => members.remove(&victim).unwrap().2.abort(),
                (1, Some(victim)) => faults(&members[&victim].0).cut_off(),
                (2, Some(victim)) => faults(&members[&victim].0).restore_connection(),
                (3..=5, Some(victim)) => {
                    let (key, mishap) = (WRITES[random.usize(..3)], MISHAPS[random.usize(..3)]);
                    members[&victim].1.next_write_of(key, mishap);
                }
                _ => {
                    let (client, plugin) = store.breakable_client().await;
                    let task = owners.join(&client, id).await;
                    members.insert(id, (client, plugin, task));
                }
            }
            sleep(Duration::from_millis([0, 1, 5, 11, 1000, 10_000][random.usize(..6)])).await;
        }
        members.values().for_each(|(client, ..)| faults(client).restore_connection());
        let last = store.client().await;
        let _last = owners.join(&last, 30).await;
        sleep(5 * TIMEOUT).await;
        owners.settle(members.keys().copied().chain([30])).await;
        last.close().await.unwrap();
        for (client, ..) in members.values() {
            client.close().await.unwrap();
        }
    }
}
