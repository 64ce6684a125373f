//! The requests that not every store offers: times to live, ages, eviction and history.

use std::time::Duration;

use async_stream::try_stream;
use futures::{Stream, TryStreamExt};
use rollkeep_api::{
    Bytes, Commit, Error, ErrorKind, HistoryPage, Key, Outcome, PastChange, Result, Scope,
    SessionAges, SessionId, Since, Version, Watch, Write,
};

use super::Attempt;
use crate::reserved;

/// No store remembers changes for this long. A back end is never asked for more, so that its
/// arithmetic on times cannot overflow.
const LONGEST_HISTORY: Duration = Duration::from_secs(20 * 365 * 24 * 60 * 60);

impl Attempt {
    pub(crate) async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        self.await_repeatable(self.link.registry().time_to_live(&self.link.namespace.enter(key)))
            .await
    }

    pub(crate) async fn session_ages(&self, sessions: &[SessionId]) -> Result<Vec<SessionAges>> {
        self.await_repeatable(self.link.registry().session_ages(sessions)).await
    }

    pub(crate) async fn key_ages(&self, keys: &[Key]) -> Result<Vec<Option<Duration>>> {
        let stored: Vec<_> = keys.iter().map(|key| self.link.namespace.enter(key)).collect();
        self.await_repeatable(self.link.registry().key_ages(&stored)).await
    }

    /// Ends another session. The request does no harm if it is applied late or twice.
    pub(crate) async fn end_session(&self, session: SessionId) -> Result<()> {
        self.link.check_writable()?;
        self.await_repeatable(self.link.registry().end_session(session)).await
    }

    /// A version at least as high as every version and token that the namespace has handed out.
    ///
    /// If the back end cannot read it, this stores a mark, even for a read-only client. Such a back
    /// end gives that client an ordinary session.
    pub(crate) async fn latest_version(&self) -> Result<Version> {
        match self.await_repeatable(self.link.registry().latest_version()).await? {
            Some(revision) => Ok(self.link.version(revision)),
            None => self.store_mark().await,
        }
    }

    /// Stores a hidden ephemeral key, only to learn the version that it gets.
    pub(crate) async fn store_mark(&self) -> Result<Version> {
        let key = self.link.namespace.enter(&reserved::mark_key(self.link.session_id())?);
        let commit = Commit::new([], [Write::PutEphemeral(key, Bytes::new())]);
        let reply = self
            .await_until_deadline(ErrorKind::Unavailable, self.link.registry().commit(commit))
            .await;
        match reply.map_err(Error::unknown_as_unavailable)? {
            Outcome::Committed(revision) => Ok(self.link.version(revision)),
            refusal => Err(Error::new(
                ErrorKind::Store,
                format!("the latest version is not known: the back end answered {refusal:?}"),
            )),
        }
    }

    /// The past changes in a scope, as applications see them. A page is empty only if it follows a
    /// gap.
    pub(crate) fn history(
        &self,
        key: &Key,
        scope: Scope,
        since: Since,
    ) -> impl Stream<Item = Result<HistoryPage>> + use<> {
        let (attempt, watch) = (self.clone(), Watch::new(self.link.namespace.enter(key), scope));
        let (since, mut follows_gap) = self.since_in_store(since);
        try_stream! {
            let mut pages = attempt.link.registry().history(&watch, since);
            while let Some(page) = attempt.await_repeatable(pages.try_next()).await? {
                let changes = page.changes.into_iter().filter_map(|it| attempt.visible_change(it));
                let changes: Vec<_> = changes.collect();
                follows_gap |= page.follows_gap;
                if !changes.is_empty() {
                    yield HistoryPage::new(changes, std::mem::take(&mut follows_gap));
                }
            }
            if follows_gap {
                yield HistoryPage::new(Vec::new(), true);
            }
        }
    }

    /// The start of a history in the store's revisions. The flag is true for a version from before
    /// a migration or a restore, whose changes this store may never have had.
    fn since_in_store(&self, since: Since) -> (Since, bool) {
        match since {
            Since::Ago(time) => (Since::Ago(time.min(LONGEST_HISTORY)), false),
            Since::Version(version) => {
                let offset = self.link.version(Version::new(0)).get();
                // Stores count from 1 in signed 64 bits.
                let revision =
                    version.get().saturating_sub(offset).clamp(1, i64::MAX.unsigned_abs());
                (Since::Version(Version::new(revision)), offset > 0 && version.get() <= offset)
            }
            _ => (since, false),
        }
    }

    fn visible_change(&self, mut change: PastChange) -> Option<PastChange> {
        change.key = self.link.namespace.leave(&change.key)?;
        change.version = self.link.version(change.version);
        (!reserved::is_hidden(&change.key)).then_some(change)
    }

    /// Waits for the reply to a request that is safe to repeat.
    async fn await_repeatable<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let reply = self.link.await_reply(self.read_timeout, ErrorKind::Unavailable, request).await;
        reply.map_err(Error::unknown_as_unavailable)
    }
}
