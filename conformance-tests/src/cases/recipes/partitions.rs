//! A group that shares partitions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Weak},
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};
use futures::{FutureExt, future::try_join_all};
use parking_lot::Mutex;
use rollkeep::{
    Client, ErrorKind, Fence, FencingToken, Transaction,
    partitions::{Member, Partition},
};
use tokio::{sync::oneshot, task::JoinHandle, time::sleep};

use crate::{
    Case,
    case::case,
    check::{WAIT_LIMIT, eventually, mentions, mismatch, refused, rising, same, soon, within},
    context::Context,
    faults::remote::Remote,
    proxy::Fault,
    scale::scaled,
};

const GROUP: &str = "/group";
/// The directory of the group's keys.
const STORED: &str = "/group/partitions";

pub(crate) fn cases() -> Vec<Case> {
    vec![
        case!(
            "partitions",
            a_join_or_departure_moves_only_what_it_must,
            "Members' shares differ by at most one partition, and only partitions that must move do."
        ),
        case!(
            "partitions",
            the_old_owner_checkpoints_before_the_new_one_starts,
            "On a planned move the old owner can write until it releases, and not afterwards."
        ),
        case!(
            "partitions",
            a_partition_that_is_never_released_is_taken_away,
            "After the handover timeout, a revoked partition is lost and goes to another member."
        ),
        case!(
            "partitions",
            a_different_count_is_refused,
            "A member is refused if it gives a different number of partitions from the others."
        ),
        case!(
            "partitions",
            deleted_keys_and_evictions_leave_no_partition_unowned,
            "After any of a group's keys is deleted, every partition has an owner that can write."
        ),
        case!(
            "partitions",
            a_cut_off_owner_loses_its_partitions_first,
            "`lost()` completes before another member gains the partition, and the member returns."
        ),
        case!(
            "partitions",
            a_lost_reply_leaves_no_partition_unowned,
            "When the reply to a join, a claim or a rebalance is lost, the group still settles."
        ),
        case!(
            "large",
            ten_thousand_partitions_fit_under_a_long_key,
            "One member can own 10,000 partitions under a long key."
        )
        .within(scaled(60, 300)),
    ]
}

async fn a_join_or_departure_moves_only_what_it_must(cx: Context) -> Result<()> {
    let (client, owners) = (cx.client().await?, Owners::new(GROUP, 64));
    let first = owners.join(&client, "a").await?;
    let _others = (owners.join(&client, "b").await?, owners.join(&cx.client().await?, "c").await?);
    owners.settle(&["a", "b", "c"]).await?;

    let gains = owners.gains();
    let _fourth = owners.join(&cx.client().await?, "d").await?;
    owners.settle(&["a", "b", "c", "d"]).await?;
    same("the partitions that a fourth member moved", owners.gains() - gains, 16)?;

    first.leave().await?;
    owners.settle(&["b", "c", "d"]).await?;
    same("the partitions that the join and a departure moved", owners.gains() - gains, 32)
}

async fn the_old_owner_checkpoints_before_the_new_one_starts(cx: Context) -> Result<()> {
    let [old, new] = cx.clients().await?;
    let mut old_member = old.partitions(GROUP, 2)?.join().await?;
    let (kept, moving) = (gain(&mut old_member).await?, gain(&mut old_member).await?);
    let mut new_member = new.partitions(GROUP, 2)?.join().await?;
    soon("the revocation", moving.revoked()).await?;
    same("whether the revoked partition is held", moving.is_held(), true)?;
    let early = tokio::time::timeout(Duration::from_millis(700), new_member.next()).await;
    ensure!(early.is_err(), "the partition moved before it was released: {early:?}");

    let (fence, token) = (as_text(moving.fence())?, moving.token());
    checkpoint(&old, moving.fence(), "almost").await?;
    checkpoint(&new, &fence, "last").await?;
    moving.release().await?;
    refused("a write after the release", checkpoint(&old, &fence, "late").await, ErrorKind::Lost)?;

    let moved = gain(&mut new_member).await?;
    rising("the tokens", &[token, moved.token()])?;
    let stored = new.get("/checkpoint").await?.context("no checkpoint")?;
    same("the checkpoint that the new owner finds", stored.text()?, "last")?;
    same("whether the other partition is revoked", kept.is_revoked(), false)?;
    checkpoint(&new, &as_text(kept.fence())?, "kept").await?;

    // The same member gains the partition again, and the fence of its first ownership stays dead.
    drop(moved);
    soon("leaving", new_member.leave()).await??;
    let _back = gain(&mut old_member).await?;
    let late = checkpoint(&old, &fence, "late").await;
    refused("a write with the fence of an earlier ownership", late, ErrorKind::Lost).map(drop)
}

async fn a_partition_that_is_never_released_is_taken_away(cx: Context) -> Result<()> {
    let client = cx.client().await?;
    let group = client.partitions(GROUP, 2)?.with_handover_timeout(Duration::from_millis(200));
    let mut stuck_member = group.join().await?;
    let (_kept, stuck) = (gain(&mut stuck_member).await?, gain(&mut stuck_member).await?);
    let lost = stuck.lost();
    let moved = gain(&mut group.join().await?).await?;
    same("the partition that moved", moved.number(), stuck.number())?;
    ensure!(lost.now_or_never().is_some(), "the partition moved on before `lost()` completed");
    let late = checkpoint(&client, &as_text(stuck.fence())?, "late").await;
    refused("the stuck owner's write", late, ErrorKind::Lost).map(drop)
}

async fn a_different_count_is_refused(cx: Context) -> Result<()> {
    let [first, second] = cx.clients().await?;
    let (eight, sixteen) = (first.partitions(GROUP, 8)?, second.partitions(GROUP, 16)?);
    let member = eight.join().await?;
    let error = refused("the second count", sixteen.join().await, ErrorKind::InvalidInput)?;
    mentions(&error, "the group has 8 partitions, but this member asks for 16")?;
    soon("leaving", member.leave()).await??;
    eventually("the group's keys", async || Ok(first.list(GROUP).await?), []).await?;

    // Once the group is empty any count may start it, but only one of two that race.
    let (member, loser) = match tokio::join!(eight.join(), sixteen.join()) {
        (Ok(member), loser) | (loser, Ok(member)) => (member, loser),
        both => bail!("both members were refused: {both:?}"),
    };
    refused("the slower of two counts", loser, ErrorKind::InvalidInput)?;
    Ok(soon("leaving", member.leave()).await??)
}

async fn deleted_keys_and_evictions_leave_no_partition_unowned(cx: Context) -> Result<()> {
    let ([operator, a, b], owners) = (cx.clients().await?, Owners::new(GROUP, 4));
    // An operator does not wait for the owner, so two owners may overlap for a moment.
    owners.state.lock().allows_overlap = true;
    let _members = (owners.join(&a, "a").await?, owners.join(&b, "b").await?);
    owners.settle(&["a", "b"]).await?;
    for directory in ["coordinator", "claims", "members", "evict"] {
        let before = owners.fences()?;
        match directory {
            "evict" => _ = operator.evict(a.session().id).await?,
            _ => {
                for entry in operator.list(format!("{STORED}/{directory}")).await? {
                    operator.delete(entry.key).await?;
                }
            }
        }
        let working = async |fences: Vec<Fence>| {
            let mut count = 0;
            for fence in fences {
                count += usize::from(checkpoint(&operator, &fence, "").await.is_ok());
            }
            anyhow::Ok(count)
        };
        let expected = match directory {
            "coordinator" => 4,
            "evict" => 2,
            _ => 0,
        };
        let old_fences = working(before).await?;
        ensure!(old_fences <= expected, "{old_fences} old fences hold after: {directory}");
        let what = format!("the fences that hold after: {directory}");
        eventually(&what, async || working(owners.fences()?).await, 4).await?;
        owners.settle(&["a", "b"]).await?;
    }
    let claims = async || Ok(operator.list(format!("{STORED}/claims")).await?.len());
    eventually("the claims in the store", claims, 4).await
}

async fn a_cut_off_owner_loses_its_partitions_first(cx: Context) -> Result<()> {
    let survivor = cx.client().await?;
    let depose = async |fault: Fault| {
        let (mut remote, key) = (Remote::fragile(&cx).await?, format!("/{fault:?}"));
        let mut cut_off = remote.client.partitions(&key, 1)?.join().await?;
        let partition = gain(&mut cut_off).await?;
        let lost = tokio::spawn(partition.lost());
        let mut successor = survivor.partitions(&key, 1)?.join().await?;
        remote.fail(fault);
        let moved = within(cx.expiry() + WAIT_LIMIT, "the takeover", successor.next()).await??;
        ensure!(!partition.is_held(), "under {fault:?}, the partition had two owners");
        ensure!(lost.is_finished(), "under {fault:?}, it moved on before `lost()` completed");
        let late = checkpoint(&survivor, &as_text(partition.fence())?, "late").await;
        refused("the deposed owner's write", late, ErrorKind::Lost)?;

        remote.recover().await?;
        let token = moved.token();
        drop(moved);
        soon("leaving", successor.leave()).await??;
        rising("the tokens", &[partition.token(), token, gain(&mut cut_off).await?.token()])
    };
    try_join_all([Fault::Cut, Fault::BlackHole].map(depose)).await.map(drop)
}

async fn a_lost_reply_leaves_no_partition_unowned(cx: Context) -> Result<()> {
    let (peer, remote) = (cx.client().await?, Remote::patient(&cx).await?);
    let owners = Owners::new(GROUP, 4);
    let (members, claims) = (format!("{STORED}/members"), format!("{STORED}/claims"));
    let has_keys = async |directory: &str| Ok(!peer.list(directory).await?.is_empty());
    let nothing = || async { Ok(()) };

    let join = owners.join(&remote.client, "remote");
    let first = remote.losing_the_reply(join, async || has_keys(&members).await, nothing());
    let first = first.await??;
    owners.settle(&["remote"]).await?;
    first.leave().await?;

    let join = owners.join(&remote.client, "remote");
    let again = remote.losing_the_reply(join, async || has_keys(&claims).await, nothing());
    let _again = again.await??;
    owners.settle(&["remote"]).await?;

    // The remote member is the coordinator, and revokes two of its own partitions.
    let has_revoked = async || {
        let records = peer.list(&members).await?;
        Ok(records.iter().any(|it| it.text().is_ok_and(|text| text.contains(r#""0-1""#))))
    };
    let _second =
        remote.losing_the_reply(owners.join(&peer, "peer"), has_revoked, nothing()).await??;
    owners.settle(&["remote", "peer"]).await?;
    eventually("the claims in the store", async || Ok(peer.list(&claims).await?.len()), 4).await
}

async fn ten_thousand_partitions_fit_under_a_long_key(cx: Context) -> Result<()> {
    // A lock for each partition would pass ZooKeeper's limit of 1,000,000 bytes of ephemeral paths.
    let mut owners = Owners::new(&format!("/{}", "long".repeat(15)), 10_000);
    owners.wait_limit = scaled(8, 24) * WAIT_LIMIT;
    let (mut clients, mut members) = (Vec::new(), Vec::new());
    let names: Vec<String> = (0..scaled(1, 100)).map(|number| number.to_string()).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    // At full size, 98 more members join at once, and then a last one.
    for size in scaled(vec![1], vec![1, 99, 100]) {
        let (joining, gains) = (&names[members.len()..size], owners.gains());
        clients.extend(try_join_all(joining.iter().map(|_| cx.client())).await?);
        let joins = clients[members.len()..].iter().zip(joining);
        members.extend(try_join_all(joins.map(|(client, name)| owners.join(client, name))).await?);
        owners.settle(&names[..size]).await?;
        if joining.len() == 1 {
            same("the partitions that one member moved", owners.gains() - gains, 10_000 / size)?;
        }
    }
    // The members would otherwise give up their claims while the case ends.
    try_join_all(clients.iter().map(Client::close)).await?;
    Ok(())
}

async fn gain(member: &mut Member) -> Result<Partition> {
    Ok(soon("gaining a partition", member.next()).await??)
}

/// The fence as another process gets it. It has no local check, so only the store can refuse it.
fn as_text(fence: &Fence) -> Result<Fence> {
    Ok(fence.to_string().parse()?)
}

async fn checkpoint(client: &Client, fence: &Fence, value: &str) -> rollkeep::Result<()> {
    client.commit(Transaction::new().fenced(fence).put("/checkpoint", value)).await.map(drop)
}

/// Runs members that release a revoked partition at once, and checks each gain.
struct Owners {
    key: String,
    count: u32,
    wait_limit: Duration,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    latest: BTreeMap<u32, Gain>,
    gains: usize,
    allows_overlap: bool,
    broken_promises: Vec<String>,
}

struct Gain {
    by: Arc<str>,
    token: FencingToken,
    partition: Weak<Partition>,
}

/// A member in a task. It leaves when this is dropped.
struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<rollkeep::Result<()>>,
}

impl Owners {
    fn new(key: &str, count: u32) -> Self {
        Self { key: key.to_owned(), count, wait_limit: 2 * WAIT_LIMIT, state: Arc::default() }
    }

    async fn join(&self, client: &Client, name: &str) -> Result<Running> {
        let name: Arc<str> = name.into();
        let mut member = client.partitions(&self.key, self.count)?.join().await?;
        let (state, (stop, mut stopped)) = (self.state.clone(), oneshot::channel());
        let task = tokio::spawn(async move {
            loop {
                let partition = tokio::select! {
                    partition = member.next() => Arc::new(partition?),
                    _ = &mut stopped => return member.leave().await,
                };
                state.lock().note_gain(&name, &partition);
                tokio::spawn(async move { partition.revoked().await });
            }
        });
        Ok(Running { stop, task })
    }

    fn gains(&self) -> usize {
        self.state.lock().gains
    }

    /// The fence of each partition that is owned, as another process would get it.
    fn fences(&self) -> Result<Vec<Fence>> {
        let state = self.state.lock();
        state.latest.values().filter_map(Gain::held).map(|it| as_text(it.fence())).collect()
    }

    /// Waits until these members own all partitions, in even counts.
    async fn settle(&self, names: &[&str]) -> Result<()> {
        let counts = || -> Vec<usize> {
            let state = self.state.lock();
            let mut counts = BTreeMap::<&str, usize>::new();
            for gain in state.latest.values().filter(|it| it.held().is_some()) {
                *counts.entry(&gain.by).or_default() += 1;
            }
            names.iter().map(|name| counts.get(name).copied().unwrap_or(0)).collect()
        };
        let is_even = |counts: Vec<usize>| {
            let even = self.count as usize / names.len();
            counts.iter().sum::<usize>() == self.count as usize
                && BTreeSet::from_iter(counts).is_subset(&[even, even + 1].into())
        };
        let wait = async {
            // Counting is slow in a large group, so it waits until gains have stopped.
            let mut gains = 0;
            while std::mem::replace(&mut gains, self.gains()) != gains || !is_even(counts()) {
                sleep(Duration::from_millis(20) + Duration::from_micros(30) * self.count).await;
            }
        };
        let what = format!("the counts of {names:?}");
        let uneven = |_| mismatch(&what, format_args!("{} in even shares", self.count), counts());
        tokio::time::timeout(self.wait_limit, wait).await.map_err(uneven)?;
        same("the promises that gains broke", &self.state.lock().broken_promises[..], [""; 0])
    }
}

impl State {
    fn note_gain(&mut self, by: &Arc<str>, partition: &Arc<Partition>) {
        self.gains += 1;
        let is_overtaken = |later: &Gain| later.token > partition.token();
        if self.allows_overlap && self.latest.get(&partition.number()).is_some_and(is_overtaken) {
            return;
        }
        let gain =
            Gain { by: by.clone(), token: partition.token(), partition: Arc::downgrade(partition) };
        let Some(earlier) = self.latest.insert(partition.number(), gain) else { return };
        if earlier.held().is_some() && !self.allows_overlap {
            self.broken_promises.push(format!("{by} gained {partition:?} from {}", earlier.by));
        }
        if earlier.token >= partition.token() {
            self.broken_promises.push(format!("{partition:?} follows token {}", earlier.token));
        }
    }
}

impl Gain {
    fn held(&self) -> Option<Arc<Partition>> {
        self.partition.upgrade().filter(|partition| partition.is_held())
    }
}

impl Running {
    async fn leave(self) -> Result<()> {
        drop(self.stop);
        Ok(soon("leaving", self.task).await???)
    }
}
