//! Takes over the work of a member that is gone.
//!
//! A process that does this is called a survivor. It claims a failover by taking that failover's
//! lock and moving the member's record to `failing`.

mod departed;

use std::{collections::HashMap, fmt, time::Duration};

use rollkeep_api::{Entry, ErrorKind, Result, Scope};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::Instant;

use self::departed::DepartedMembers;
use super::{
    displacement,
    handle::Group,
    layout::{Incarnation, MemberRecord, record},
};
use crate::{Fence, LockGuard, Transaction, primitives::subscription::LocalCopy};

/// How long a survivor waits before it tries to claim the same incarnation again.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Waits for members that have crashed, so that this process can take over their work.
/// [`Group::failovers`] creates it.
///
/// Several processes may wait at once. Each crashed member is given to one of them at a time.
///
/// ```no_run
/// # use std::time::Duration;
/// # use rollkeep::{Transaction, group::Group};
/// # async fn example(workers: Group<()>) -> rollkeep::Result<()> {
/// let mut failovers = workers.failovers(Duration::from_secs(30)).await?;
/// loop {
///     let dead = failovers.next().await?;
///     let alert = format!("/alerts/{}", dead.incarnation());
///     dead.complete(Transaction::new().put(alert, dead.name())).await?;
/// }
/// # }
/// ```
pub struct Failovers<M> {
    group: Group<M>,
    grace: Duration,
    departed: LocalCopy<DepartedMembers>,
    not_before: HashMap<Incarnation, Instant>,
}

impl<M> Group<M> {
    /// Starts looking for crashed members whose work this process can take over. The process need
    /// not be a member itself.
    ///
    /// A member is failed over once it has been gone for the time `grace`, without having left
    /// cleanly. That includes members that crashed before this call. For those, `grace` counts from
    /// this call.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn failovers(&self, grace: Duration) -> Result<Failovers<M>> {
        self.client.context("failovers", Some(self.key()), self.client.check_writable())?;
        let state = DepartedMembers::new(self.layout.clone());
        let departed = LocalCopy::start(
            &self.client,
            self.key(),
            Scope::Descendants,
            state,
            DepartedMembers::apply,
        )
        .await?;
        Ok(Failovers { group: self.clone(), grace, departed, not_before: HashMap::new() })
    }
}

impl<M> Failovers<M> {
    /// Waits until this process has claimed the failover of a member, and returns it. The call
    /// keeps waiting while the client is disconnected.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped after it has claimed a failover, the next process that asks gets that
    /// failover.
    pub async fn next(&mut self) -> Result<Failover<M>> {
        loop {
            self.not_before.retain(|_, time| *time > Instant::now());
            let awaiting_survivor =
                self.departed.read(|departed| departed.awaiting_survivor(self.grace));
            let postpone = |(due, who): (Instant, _)| {
                (self.not_before.get(&who).map_or(due, |it| due.max(*it)), who)
            };
            let Some((due, incarnation)) = awaiting_survivor.into_iter().map(postpone).min() else {
                self.departed.content_changed().await?;
                continue;
            };
            if due > Instant::now() {
                let client = &self.group.client;
                match client.timeout_at(due, self.departed.content_changed()).await {
                    Some(changed) => changed?,
                    // The timer ends early only if the client has ended.
                    None if due > Instant::now() => return Err(client.closed().await),
                    None => {}
                }
                continue;
            }
            self.not_before.insert(incarnation, Instant::now() + RETRY_PAUSE);
            match self.claim(incarnation).await {
                Ok(Some(failover)) => return Ok(failover),
                Ok(None) => {}
                Err(error) => match error.kind() {
                    ErrorKind::Unavailable
                    | ErrorKind::OutcomeUnknown
                    | ErrorKind::ConditionFailed
                    | ErrorKind::Lost => {
                        tracing::debug!(%error, "this process could not claim a failover")
                    }
                    ErrorKind::Decode => {
                        tracing::warn!(%error, "a crashed member's record cannot be decoded")
                    }
                    _ => return Err(error),
                },
            }
        }
    }

    /// Returns `None` if another survivor has claimed or completed the failover, or if the member
    /// is back.
    async fn claim(&self, incarnation: Incarnation) -> Result<Option<Failover<M>>> {
        let Group { client, layout, .. } = &self.group;
        let lock = client.lock(record(&layout.claims, incarnation)?);
        let Some(guard) = lock.try_acquire().await? else { return Ok(None) };
        let failing = record(&layout.failing, incarnation)?;
        let joined = client.get(record(&layout.joined, incarnation)?).await?;
        let Some(record) =
            (if joined.is_some() { joined.clone() } else { client.get(&failing).await? })
        else {
            return Ok(None);
        };
        let name = record.json::<MemberRecord<IgnoredAny>>()?.name;
        if let Some(joined) = joined {
            let member = layout.member(&name)?;
            let begin = Transaction::new().fenced(guard.fence()).if_exists(&joined.key);
            let begin = match client.get(&member).await? {
                None => begin.if_absent(member),
                Some(entry)
                    if Incarnation::of_member(&entry).is_none_or(|it| it == incarnation) =>
                {
                    return Ok(None);
                }
                Some(successor) => begin.if_version(member, successor.version),
            };
            // From here on the member can neither return nor make a fenced write.
            client.commit(begin.delete(joined.key).put(failing, joined.value)).await?;
        } else if displacement::is_unclaimed(&record) {
            let begin = Transaction::new().fenced(guard.fence()).if_exists(&failing);
            client.commit(begin.put(failing, displacement::marked(&record, false)?)).await?;
        }
        Ok(Some(Failover { group: self.group.clone(), guard, name, incarnation, record }))
    }
}

/// The right to take over the work of one crashed member. Only one process has it at a time.
///
/// Do the work, and then call [`complete`](Self::complete). If the failover is dropped or
/// [lost](Self::lost) before that, this process or another one gets it again. So the work must be
/// safe to repeat.
#[must_use = "a failover that is dropped before it is completed is offered again"]
pub struct Failover<M> {
    group: Group<M>,
    guard: LockGuard,
    name: String,
    incarnation: Incarnation,
    record: Entry,
}

impl<M> Failover<M> {
    /// The name of the crashed member. A new member may have joined under the same name since.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The incarnation whose work is taken over.
    pub fn incarnation(&self) -> Incarnation {
        self.incarnation
    }

    /// Decodes the metadata with which the member joined. Later updates are not included.
    pub fn metadata(&self) -> Result<M>
    where
        M: DeserializeOwned,
    {
        self.record.json::<MemberRecord<M>>().map(|decoded| decoded.metadata)
    }

    /// Returns the failover's fence. A transaction that is [fenced](Transaction::fenced) with it
    /// fails once this process has lost the failover.
    pub fn fence(&self) -> &Fence {
        self.guard.fence()
    }

    /// Waits until this process has lost the failover, so that another process may get it.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, so it can be dropped at any time.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<M> {
        self.guard.lost()
    }

    /// Records that the failover is done, and commits `with` in the same transaction. So the writes
    /// in `with` are applied exactly once.
    ///
    /// After an error, the failover may still be unfinished. Call this method again, or drop the
    /// failover so that it is offered again.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, either the failover is done and `with` is applied, or neither has
    /// happened.
    pub async fn complete(&self, with: Transaction) -> Result<()> {
        let failing = record(&self.group.layout.failing, self.incarnation)?;
        let end = with.fenced(self.fence()).if_exists(&failing).delete(&failing);
        // Only the holder of the claim removes the record.
        let receipt = Transaction::new().fenced(self.fence()).if_absent(failing);
        self.group.client.commit_with_receipt("complete", end, receipt).await
    }
}

impl<M> fmt::Debug for Failovers<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failovers").field("group", &self.group).field("grace", &self.grace).finish()
    }
}

impl<M> fmt::Debug for Failover<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Failover")
            .field("name", &self.name)
            .field("incarnation", &self.incarnation)
            .finish()
    }
}
