//! The keys of partitions, of jobs that run once, of a semaphore and of a replaced group member,
//! and the text of a partition's fence.
//!
//! The client writes these as ordinary keys, so one kind of store is enough.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use rollkeep::{
    Client, ErrorKind, Fence, Transaction,
    once::{Run, Start},
    partitions::{Member, Partition},
};
use rollkeep_test_servers::Kind;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    checks::{is_failure, soon, until},
    sample::{self, CLIENT_NAME, GROUP},
    site::Site,
};

const HOUR: Duration = Duration::from_secs(3600);
const JOB: &str = "/jobs/report";
/// The two lengths of period whose keys are named differently.
const PERIODS: [Duration; 2] = [HOUR, Duration::from_millis(1500)];
const DONE: [u32; 3] = [10, 11, 13];
const MISSED: u32 = 12;
const RUNNING: u32 = 14;
const SEMAPHORE: &str = "/pool";
const PERMITS: usize = 3;
const CONSUMERS: &str = "/consumers";
const COORDINATOR: &str = "/consumers/partitions/coordinator";
const PARTITIONS: u32 = 4;
/// Holds the fence of a partition that the first member owns.
const FENCE: &str = "/notes/fence";
/// Holds the number of the partition that the second member owns.
const MOVED: &str = "/notes/moved";

/// One line of the fixture. The lines are in the order in which the keys were created.
#[derive(Serialize, Deserialize)]
pub struct StoredKey {
    key: String,
    value: String,
    ephemeral: bool,
}

pub fn parse(fixture: &str) -> Result<Vec<StoredKey>> {
    fixture.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

/// The fixture with one more field in every JSON object, as a later release might write it.
pub fn with_unknown_fields(fixture: &str) -> Result<Vec<StoredKey>> {
    let mut keys = parse(fixture)?;
    for stored in &mut keys {
        stored.value = stored.value.replace('{', r#"{"added_later":[1],"#);
    }
    Ok(keys)
}

pub async fn make() -> Result<String> {
    let site = Site::new(Kind::Sqlite).await?;
    let client = Client::connect(site.config().set("client-name", CLIENT_NAME)).await?;

    let mut runs = Vec::new();
    for every in PERIODS {
        for period in DONE {
            run(&client, every, period).await?.complete_with(Transaction::new()).await?;
        }
        runs.push(run(&client, every, RUNNING).await?);
    }
    let _permit = client.semaphore(SEMAPHORE, PERMITS).acquire().await?;
    let group = client.group::<u32>(GROUP)?;
    let _members = (group.join("replaced", &1).await?, group.join("replaced", &2).await?);
    let _owners = begin_handover(&client).await?;

    let mut entries = client.list("/").await?;
    entries.sort_by(|a, b| (a.created, &a.key).cmp(&(b.created, &b.key)));
    let mut lines = String::new();
    for entry in entries {
        let (key, value) = (entry.key.as_str().to_owned(), str::from_utf8(&entry.value)?.into());
        let stored = StoredKey { key, value, ephemeral: entry.is_ephemeral() };
        lines += &(serde_json::to_string(&stored)? + "\n");
    }
    Ok(lines)
}

/// Joins two members. The first must give up two partitions, and has released only one of them.
async fn begin_handover(client: &Client) -> Result<([Member; 2], Vec<Partition>)> {
    let group = client.partitions(CONSUMERS, PARTITIONS)?.with_handover_timeout(HOUR);
    let mut first = group.join().await?;
    let mut owned = gain(&mut first, PARTITIONS).await?;
    let mut second = group.join().await?;
    let revoked = async || Ok(owned.iter().filter(|it| it.is_revoked()).count() == 2);
    until("two revoked partitions", revoked).await?;
    let queued = async || Ok(client.lock(COORDINATOR).queue().await?.len() == 2);
    until("the second member's ticket", queued).await?;

    owned.sort_by_key(|it| (it.is_revoked(), it.number()));
    client.put(FENCE, owned[0].fence().to_string()).await?;
    let moved = owned.pop().context("no partition")?;
    client.put_json(MOVED, &moved.number()).await?;
    moved.release().await?;
    owned.extend(gain(&mut second, 1).await?);
    Ok(([first, second], owned))
}

/// Fails when one of these keys has changed its name or its value.
pub async fn are_made_like(fixture: &str) -> Result<()> {
    assert_eq!(layout(&make().await?)?, layout(fixture)?);
    Ok(())
}

/// The keys without what differs from run to run.
fn layout(fixture: &str) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for mut stored in parse(fixture)? {
        if stored.key.ends_with("/done") {
            let mut record: Value = serde_json::from_str(&stored.value)?;
            for range in record["done"].as_array_mut().context("no ranges")? {
                for field in ["clock", "token"] {
                    range[field] = range[field].is_u64().into();
                }
            }
            stored.value = record.to_string();
        }
        // A ticket's UUID is masked, but its first field and its version are not random.
        let permits = stored.key.strip_prefix(&format!("{SEMAPHORE}/"));
        lines.extend(permits.map(|id| format!("permits {}, version {}", &id[..8], &id[14..15])));
        lines.push(serde_json::to_string(&stored)?);
    }
    Ok(sample::comparable(lines))
}

pub async fn are_read_and_written(keys: Vec<StoredKey>) -> Result<()> {
    let site = Site::new(Kind::Sqlite).await?;
    // This client uses no recipe. It only owns the ephemeral keys, in place of their maker.
    let loader = site.client().await?;
    for StoredKey { key, value, ephemeral } in keys {
        let write = match ephemeral {
            true => Transaction::new().put_ephemeral(key, value),
            false => Transaction::new().put(key, value),
        };
        loader.commit(write).await?;
    }
    let client = site.client().await?;
    the_jobs_go_on(&client).await?;
    the_semaphore_keeps_its_permits(&client).await?;
    the_replaced_member_is_failed_over(&client).await?;
    the_partitions_are_taken_over(&client, loader).await
}

async fn the_jobs_go_on(client: &Client) -> Result<()> {
    for every in PERIODS {
        let job = client.once(JOB, every);
        let running = job.try_start_at(start_of(every, RUNNING)).await?;
        ensure!(matches!(running, Start::Running), "{running:?}");
        run(client, every, MISSED).await?.complete_with(Transaction::new()).await?;
        for period in DONE.into_iter().chain([MISSED]) {
            let done = job.try_start_at(start_of(every, period)).await?;
            ensure!(matches!(done, Start::Done), "period {period}: {done:?}");
        }
    }
    Ok(())
}

async fn the_semaphore_keeps_its_permits(client: &Client) -> Result<()> {
    let other_count = client.semaphore(SEMAPHORE, PERMITS + 1).try_acquire().await;
    is_failure(other_count, ErrorKind::InvalidInput, &format!("{PERMITS} permits"))?;
    let (semaphore, mut held) = (client.semaphore(SEMAPHORE, PERMITS), Vec::new());
    while let Some(permit) = semaphore.try_acquire().await? {
        held.push(permit);
    }
    assert_eq!(held.len(), PERMITS - 1);
    Ok(())
}

async fn the_replaced_member_is_failed_over(client: &Client) -> Result<()> {
    let group = client.group::<u32>(GROUP)?;
    // Without its mark, the record would be claimed at once.
    let mut with_grace = group.failovers(HOUR).await?;
    let early = tokio::time::timeout(Duration::from_millis(500), with_grace.next()).await;
    ensure!(early.is_err(), "the member got no grace");
    drop(with_grace);

    let failover = soon("a failover", group.failovers(Duration::ZERO).await?.next()).await??;
    assert_eq!((failover.name(), failover.metadata()?), ("replaced", 1));
    Ok(failover.complete(Transaction::new()).await?)
}

async fn the_partitions_are_taken_over(client: &Client, loader: Client) -> Result<()> {
    let other_count = client.partitions(CONSUMERS, PARTITIONS + 1)?.join().await;
    is_failure(other_count, ErrorKind::InvalidInput, &format!("{PARTITIONS} partitions"))?;
    let text = client.get(FENCE).await?.context("no fence")?.value;
    let fence: Fence = str::from_utf8(&text)?.parse()?;
    let fenced = || client.commit(Transaction::new().fenced(&fence).put("/checkpoint", "1"));
    fenced().await?;

    // The second member and the coordinator go. The first member's key still lists its partitions.
    let members = client.list(format!("{CONSUMERS}/partitions/members")).await?;
    let second = members.iter().max_by_key(|member| member.created).context("no member")?;
    client.delete(&second.key).await?;
    client.delete_tree(COORDINATOR).await?;
    let mut member = client.partitions(CONSUMERS, PARTITIONS)?.join().await?;
    let mut owned = gain(&mut member, 1).await?;
    assert_eq!(Some(owned[0].number()), client.get_json(MOVED).await?);

    loader.close().await?;
    assert_eq!(fenced().await.map_err(|error| error.kind()), Err(ErrorKind::Lost));
    owned.extend(gain(&mut member, PARTITIONS - 1).await?);
    let claims = format!("{CONSUMERS}/partitions/claims");
    let has_one_owner = async || Ok(client.children(&claims).await?.len() == 1);
    until("the removal of the old claims", has_one_owner).await
}

async fn gain(member: &mut Member, count: u32) -> Result<Vec<Partition>> {
    let mut gained = Vec::new();
    for _ in 0..count {
        gained.push(soon("a partition", member.next()).await??);
    }
    Ok(gained)
}

async fn run(client: &Client, every: Duration, period: u32) -> Result<Run> {
    match client.once(JOB, every).try_start_at(start_of(every, period)).await? {
        Start::Run(run) => Ok(run),
        other => bail!("period {period} did not start: {other:?}"),
    }
}

fn start_of(every: Duration, period: u32) -> SystemTime {
    UNIX_EPOCH + every * period
}
