//! This process as a member of a group.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use rollkeep_api::{Bytes, Condition, ErrorKind, Result};
use serde::Serialize;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Group, Incarnation, departures, displacement,
    layout::{MemberRecord, record},
};
use crate::{
    ConnectionState, Fence, Registration, Transaction,
    input::{self, to_json},
    primitives::fence::Holder,
    recipes::retry::{retry_until_available, retry_until_done},
};

/// This process as a member of a [`Group`]. [`Group::join`] creates it.
///
/// If the client's session ends, the member disappears from the group, and returns when the client
/// has a new session. It cannot return if another process has begun its [failover](super::Failover)
/// by then.
///
/// Call [`leave`](Self::leave) to leave cleanly. Dropping the member or closing its client also
/// removes it at once. But the others see that as a crash, because the member's work may be
/// unfinished.
#[must_use = "the member is removed from its group when it is dropped"]
pub struct Member<M> {
    group: Group<M>,
    registration: Arc<Registration>,
    incarnation: Incarnation,
    fence: Fence,
    /// Cancelled once the registration has ended. If the registration was lost, that is only after
    /// the first try to revoke the fence.
    ended: CancellationToken,
    refresh: Option<DropGuard>,
}

/// Why a [`Member`] is no longer in its group. To return, the process must call [`Group::join`]
/// again, which gives it a new [`Incarnation`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// The member was gone for too long, and another process has begun to take over its work.
    FailedOver,
    /// Another process has joined under the same name, or an operator has deleted the member's key.
    Displaced,
    /// The member's client has ended.
    Closed,
}

impl<M: Serialize> Group<M> {
    /// Joins the group under this name, and publishes `metadata`. Each join gets a new
    /// [`Incarnation`].
    ///
    /// If the group already has a member with this name, the new member replaces it. When the call
    /// returns, the store refuses writes with the old member's [fence](Member::fence).
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the others may see the member join and then crash.
    pub async fn join(&self, name: &str, metadata: &M) -> Result<Member<M>> {
        self.client.context("join", None, self.client.check_writable())?;
        let key = self.client.context("join", None, self.layout.member(name))?;
        let incarnation = Incarnation::new();
        let value =
            encode(name, incarnation, metadata).and_then(|value| input::value(&key, &value));
        let value = self.client.context("join", Some(&key), value)?;
        let record = record(&self.layout.joined, incarnation)?;
        let (first, fence) = if self.has_failover {
            (Transaction::new().put(&record, &value), Condition::Exists(record))
        } else {
            (Transaction::new(), Condition::Owned(key.clone()))
        };
        let return_fence = self.has_failover.then(|| Fence::new(fence.clone(), Holder::Unknown));
        let registration = self.client.register_with(key, Ok(value), first, return_fence).await?;
        let member = Member {
            group: self.clone(),
            fence: Fence::new(fence, Holder::Member(registration.loss())),
            ended: self.revoke_on_loss(&registration, incarnation),
            registration: registration.into(),
            incarnation,
            refresh: None,
        };
        let key = member.registration.key();
        let revoked =
            displacement::revoke_predecessors(&self.client, &self.layout, key, incarnation).await;
        self.client.context("join", Some(key), revoked).map(|()| member)
    }

    /// Starts a task that revokes the member's fence if the member loses its key. That happens if
    /// the key is deleted, or is taken over by a client that does not revoke the fence itself. The
    /// returned token is cancelled after the task's first try.
    fn revoke_on_loss(&self, key: &Registration, incarnation: Incarnation) -> CancellationToken {
        let (client, layout) = (self.client.background_handle(), self.layout.clone());
        let (ended, loss, has_record) = (key.lost(), key.loss(), self.has_failover);
        let finished = CancellationToken::new();
        let on_finish = finished.clone().drop_guard();
        self.client.spawn(async move {
            ended.await;
            let revoke = || displacement::revoke(&client, &layout, incarnation);
            let is_revoked = !has_record || !loss.is_cancelled() || revoke().await.is_ok();
            // The member must learn of its loss even while the store refuses writes.
            drop(on_finish);
            if !is_revoked {
                retry_until_done(&client, revoke).await;
            }
        });
        finished
    }
}

impl<M: Serialize> Member<M> {
    /// Publishes new metadata. Fails as [`Lost`](crate::ErrorKind::Lost) if the membership is
    /// [lost](Self::lost).
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the metadata may or may not be published, as with
    /// [`Registration::update`].
    pub async fn update(&self, metadata: &M) -> Result<()> {
        self.registration.update(encode(self.name(), self.incarnation, metadata)?).await
    }

    /// Calls `sample` in the background after every `interval`, and publishes the result as the
    /// member's metadata. This goes on for as long as the member is in the group.
    ///
    /// Calling this method again replaces the earlier `interval` and `sample`. If publishing fails
    /// or `sample` panics, the client logs a warning, and tries again after the next interval.
    pub fn refresh_every(
        &mut self,
        interval: Duration,
        mut sample: impl FnMut() -> M + Send + 'static,
    ) {
        let (registration, incarnation) = (self.registration.clone(), self.incarnation);
        let refresh = async move {
            while tokio::time::timeout(interval, registration.lost()).await.is_err() {
                let sample_value = || encode(registration.key().name(), incarnation, &sample());
                let Ok(value) = catch_unwind(AssertUnwindSafe(sample_value)) else {
                    tracing::warn!(
                        "a member's metadata was not refreshed: the sample function panicked"
                    );
                    continue;
                };
                if let Err(error) = async { registration.update(value?).await }.await {
                    tracing::warn!(%error, "a member's metadata was not refreshed");
                }
            }
        };
        let stop = CancellationToken::new();
        self.group.client.spawn(stop.clone().run_until_cancelled_owned(refresh));
        self.refresh = Some(stop.drop_guard());
    }
}

impl<M> Member<M> {
    /// The name under which the member joined.
    pub fn name(&self) -> &str {
        self.registration.key().name()
    }

    /// The ID that distinguishes this member from earlier and later members with the same name.
    pub fn incarnation(&self) -> Incarnation {
        self.incarnation
    }

    /// Returns the member's fence. A transaction that is [fenced](Transaction::fenced) with it
    /// fails once the member is [displaced](Loss::Displaced) or its failover has begun. So the
    /// member cannot change work that another process has taken over.
    ///
    /// In a group [without failover](Group::without_failover), the transaction fails unless the
    /// client's current session owns the member's key.
    pub fn fence(&self) -> &Fence {
        &self.fence
    }

    /// Whether the member is in the group now, and its client is
    /// [connected](ConnectionState::Connected).
    pub fn is_present(&self) -> bool {
        self.registration.is_held() && self.group.client.state() == ConnectionState::Connected
    }

    /// Waits until the member is out of its group and cannot return, and returns the reason.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, so it can be dropped at any time.
    pub fn lost(&self) -> impl Future<Output = Loss> + Send + use<M> {
        let (ended, incarnation) = (self.ended.clone(), self.incarnation);
        let group = self.group.clone();
        async move {
            ended.cancelled().await;
            match retry_until_available(&group.client, || group.was_claimed(incarnation)).await {
                Ok(None) => Loss::Closed,
                Ok(Some(true)) if group.has_failover => Loss::FailedOver,
                _ => Loss::Displaced,
            }
        }
    }

    /// Leaves the group cleanly. The others see a [`Departure::Clean`](super::Departure::Clean),
    /// and no process takes over the member's work.
    ///
    /// Fails as [`Lost`](crate::ErrorKind::Lost) if the member's failover has already begun.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the member is still removed, but the others may see that as
    /// a crash.
    pub async fn leave(mut self) -> Result<()> {
        self.refresh = None;
        self.mark_departure().await?;
        self.registration.end().await?;
        if let Err(error) = departures::forget_old(&self.group.client, &self.group.layout).await {
            tracing::debug!(%error, "old departure records stay until another member leaves");
        }
        Ok(())
    }

    async fn mark_departure(&self) -> Result<()> {
        let client = &self.group.client;
        let mark = record(&self.group.layout.left, self.incarnation)?;
        let depart = Transaction::new().put(&mark, "");
        let commit = |depart| {
            client.commit_with_receipt("leave", depart, Transaction::new().if_exists(&mark))
        };
        if !self.group.has_failover {
            return commit(depart).await;
        }
        let joined = self.fence.condition();
        let has_record = Fence::new(joined.clone(), Holder::Unknown);
        let lost = match commit(depart.clone().fenced(&has_record).delete(joined.key())).await {
            Err(error) if error.kind() == ErrorKind::Lost => error,
            result => return result,
        };
        // A displaced member can still leave, unless a survivor has claimed its failover. Holding
        // the failover's lock keeps survivors from doing that meanwhile.
        let layout = &self.group.layout;
        let claim = client.lock(record(&layout.claims, self.incarnation)?).try_acquire().await?;
        let failing = client.get(record(&layout.failing, self.incarnation)?).await?;
        match claim.zip(failing.filter(displacement::is_unclaimed)) {
            Some((claim, failing)) => {
                commit(depart.fenced(claim.fence()).delete(failing.key)).await
            }
            None => Err(lost),
        }
    }
}

impl<M> Group<M> {
    /// Whether a survivor has begun or completed an incarnation's failover.
    async fn was_claimed(&self, incarnation: Incarnation) -> Result<bool> {
        if self.client.exists(record(&self.layout.joined, incarnation)?).await? {
            return Ok(false);
        }
        let failing = self.client.get(record(&self.layout.failing, incarnation)?).await?;
        Ok(!failing.is_some_and(|record| displacement::is_unclaimed(&record)))
    }
}

impl<M> fmt::Debug for Member<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("key", self.registration.key())
            .field("incarnation", &self.incarnation)
            .finish_non_exhaustive()
    }
}

fn encode(name: &str, incarnation: Incarnation, metadata: &impl Serialize) -> Result<Bytes> {
    to_json(&MemberRecord { name: name.to_owned(), incarnation, metadata, displaced: false })
}
