//! The reads of one attempt.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_stream::try_stream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use rollkeep_api::{Change, Changes, Depth, Entry, Error, ErrorKind, Key, Result, Watch};

use super::Attempt;
use crate::{reserved, session::link::Link};

/// The shortest time between two snapshots, so that a watch that keeps ending does not cause a busy
/// loop.
pub(crate) const REWATCH_PAUSE: Duration = Duration::from_millis(50);

/// The entries of a watch, by key.
pub(crate) type Snapshot = BTreeMap<Key, Entry>;

impl Attempt {
    pub(crate) async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        Ok(self.get_stored(key).await?.and_then(|entry| self.link.entry_from_store(entry)))
    }

    /// The entry with the store's own key and revisions.
    pub(in crate::session) async fn get_stored(&self, key: &Key) -> Result<Option<Entry>> {
        self.read(self.link.registry().get(&self.link.namespace.enter(key))).await
    }

    pub(crate) async fn children(&self, under: &Key) -> Result<Vec<String>> {
        let stored = self.link.namespace.enter(under);
        // All names come in one reply, however many there are, so it may take all the time that the
        // call has left.
        let names = self
            .await_until_deadline(ErrorKind::Unavailable, self.link.registry().children(&stored))
            .await?;
        let is_visible = |name: &String| !(under.is_root() && reserved::is_reserved(name));
        Ok(names.into_iter().filter(is_visible).collect())
    }

    /// The entries below a key, in any order. A listing of the root leaves out the reserved keys.
    pub(crate) fn pages(
        &self,
        under: &Key,
        depth: Depth,
    ) -> impl Stream<Item = Result<Vec<Entry>>> + use<> {
        let (attempt, under) = (self.clone(), under.clone());
        try_stream! {
            let stored = attempt.link.namespace.enter(&under);
            let mut pages = attempt.link.registry().list(&stored, depth);
            let is_wanted = |entry: &Entry| {
                let is_too_deep = depth == Depth::Children && !entry.key.is_child_of(&under);
                let is_hidden = under.is_root() && reserved::is_hidden(&entry.key);
                !is_too_deep && !is_hidden
            };
            while let Some(page) = attempt.read(pages.try_next()).await? {
                let entries = page.into_iter().filter_map(|it| attempt.link.entry_from_store(it));
                let page: Vec<_> = entries.filter(is_wanted).collect();
                if !page.is_empty() {
                    yield page;
                }
            }
        }
    }

    pub(crate) async fn list(&self, under: &Key, depth: Depth) -> Result<Vec<Entry>> {
        self.pages(under, depth).try_concat().await
    }

    /// The entries directly below a lock that were created no later than `last`, a ticket of this
    /// session. Those that are not tickets may be missing.
    pub(crate) async fn list_tickets(&self, lock: &Key, last: &Entry) -> Result<Vec<Entry>> {
        let link = &self.link;
        let (lock, last) = (link.namespace.enter(lock), link.entry_to_store(last.clone()));
        let is_wanted = |it: &Entry| it.created <= last.created && it.key.is_child_of(&lock);
        let (mut pages, mut entries) = (link.registry().list_tickets(&lock, &last), Vec::new());
        while let Some(page) = self.read(pages.try_next()).await? {
            let wanted = page.into_iter().filter(is_wanted);
            entries.extend(wanted.filter_map(|entry| link.entry_from_store(entry)));
        }
        Ok(entries)
    }

    /// The present entries of a watch, and the changes after them.
    pub(crate) async fn watch(&self, watch: &Watch) -> Result<(Snapshot, ChangeStream)> {
        self.open_watch(watch, |stored| self.link.registry().watch(stored)).await
    }

    /// Like [`Self::watch`], for one ticket that this session has stored or listed.
    pub(crate) async fn watch_ticket(&self, watch: &Watch) -> Result<(Snapshot, ChangeStream)> {
        self.open_watch(watch, |stored| self.link.registry().watch_ticket(stored)).await
    }

    async fn open_watch<F: Future<Output = Result<Changes>>>(
        &self,
        watch: &Watch,
        open: impl FnOnce(Watch) -> F,
    ) -> Result<(Snapshot, ChangeStream)> {
        let mut stored = watch.clone();
        stored.key = self.link.namespace.enter(&watch.key);
        let changes = self.read(open(stored)).await?;
        let mut stream = ChangeStream {
            link: self.link.clone(),
            changes,
            shows_hidden: reserved::is_hidden(&watch.key),
        };
        let mut snapshot = Snapshot::new();
        loop {
            match self.read(stream.next_visible()).await? {
                Change::Put(entry) => snapshot.insert(entry.key.clone(), entry),
                Change::Delete(key) => snapshot.remove(&key),
                Change::Synced => return Ok((snapshot, stream)),
            };
        }
    }

    async fn read<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        self.link.await_reply(self.read_timeout, ErrorKind::Unavailable, request).await
    }
}

/// The changes of a watch. It misses none: if it might, it ends.
pub(crate) struct ChangeStream {
    link: Arc<Link>,
    changes: Changes,
    shows_hidden: bool,
}

impl ChangeStream {
    /// Whether the changes come from the store that `registry.next` names.
    pub(crate) fn is_from_next_store(&self) -> bool {
        self.link.migration.is_on_next_store
    }

    /// The next change; `None` once one may have been missed.
    pub(crate) async fn next(&mut self) -> Option<Change> {
        self.try_next().await.ok()
    }

    /// The next change, or why one may have been missed.
    pub(crate) async fn try_next(&mut self) -> Result<Change> {
        let link = self.link.clone();
        let next = async {
            tokio::select! {
                // Drops the buffered changes. During a migration they would show the other clients
                // leaving the old store.
                biased;
                () = link.lease.ended() => {
                    Err(Error::new(ErrorKind::Unavailable, "the connection to the store was lost"))
                }
                change = self.next_visible() => {
                    change.inspect_err(|cause| tracing::debug!(%cause, "a watch has ended"))
                }
            }
        };
        // The application polls a subscription, and with it the back end's stream.
        link.runtime.poll_in_context(next).await
    }

    /// The link that the watch was opened on.
    pub(crate) fn link(&self) -> &Arc<Link> {
        &self.link
    }

    async fn next_visible(&mut self) -> Result<Change> {
        loop {
            let ended = || Error::new(ErrorKind::Unavailable, "the store ended the watch");
            let is_visible = |key: &Key| self.shows_hidden || !reserved::is_hidden(key);
            let change = match self.changes.next().await.ok_or_else(ended)?? {
                Change::Put(entry) => self
                    .link
                    .entry_from_store(entry)
                    .filter(|it| is_visible(&it.key))
                    .map(Change::Put),
                Change::Delete(key) => {
                    self.link.namespace.leave(&key).filter(is_visible).map(Change::Delete)
                }
                Change::Synced => Some(Change::Synced),
            };
            if let Some(change) = change {
                return Ok(change);
            }
        }
    }
}

impl Drop for ChangeStream {
    fn drop(&mut self) {
        // A back end may start a task to cancel its watch.
        self.link.runtime.run_in_context(|| self.changes = stream::empty().boxed());
    }
}
