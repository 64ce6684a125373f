use std::{collections::BTreeSet, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};

use crate::{
    commit::{Commit, Condition, Outcome, Write},
    entry::{Entry, Version},
    error::{Error, ErrorKind, Result},
    history::{HistoryPages, Since},
    key::Key,
    session::{Session, SessionAges, SessionId},
    ticket::{Ticket, TicketKind},
    watch::{Changes, Watch},
};

/// One session with one store.
///
/// The client has already validated each key and added the namespace to it. It calls these methods
/// from many tasks at once.
///
/// The client sets the deadlines and does the retries. It may drop any future at any point, and the
/// session must stay usable after that. A dropped call may have been stuck on a dead connection, so
/// do not use that connection again. Dropping the `Registry` itself must end its tasks and
/// connections.
///
/// Later releases add only methods that have a default, so a back end keeps compiling.
///
/// # Errors
///
/// The kind of an error tells the client what it may do next:
///
/// | kind | meaning |
/// |---|---|
/// | [`Unavailable`](crate::ErrorKind::Unavailable) | Nothing was or will be applied. The client tries again. |
/// | [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) | A commit may have been applied, or may still be applied later. |
/// | [`SessionExpired`](crate::ErrorKind::SessionExpired) | The session has ended permanently, and nothing was applied. |
/// | any other | The call has definitely failed. The client passes the error to the application. |
#[async_trait]
pub trait Registry: Send + Sync + 'static {
    /// The session's id, and the timeout that the store granted.
    fn session(&self) -> Session;

    /// Renews the session, and reconnects if that is necessary. It must not wait for any other
    /// call.
    ///
    /// `Ok` is a promise that the store keeps the session for a whole timeout, counted from when
    /// this call began. Locks depend on that promise.
    async fn heartbeat(&self) -> Result<()>;

    /// Reads one key. The result must reflect every commit that was answered before this call.
    async fn get(&self, key: &Key) -> Result<Option<Entry>>;

    /// Lists the entries below a key, without the key itself. They may come in any order, in pages
    /// of limited size.
    ///
    /// The listing need not be a snapshot. It must contain each key at most once, and reflect every
    /// commit that was answered before this call. [`pages_after`] builds a listing from a query
    /// that continues after a given key.
    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a>;

    /// Applies a commit atomically and durably. A session that has ended must not become the owner
    /// of a key.
    async fn commit(&self, commit: Commit) -> Result<Outcome>;

    /// Starts to watch a key, its descendants or both. [`Changes`] says what the stream must yield.
    async fn watch(&self, watch: Watch) -> Result<Changes>;

    /// Ends the session, and removes its ephemeral keys at once.
    ///
    /// Afterwards the session's watches must have ended, and none of its tasks or connections may
    /// remain. That also applies if the store does not answer, or if this call is dropped.
    async fn close(&self) -> Result<()>;

    /// The names directly below a key. For the keys `/a/b` and `/a/c/d`, the names below `/a` are
    /// `b` and `c`.
    ///
    /// The default lists the whole subtree. Override it if the store has a cheaper way.
    async fn children(&self, under: &Key) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        let mut pages = self.list(under, Depth::All);
        while let Some(page) = pages.try_next().await? {
            let paths = page.iter().filter_map(|entry| entry.key.path_from(under));
            names.extend(paths.filter_map(|path| path.split('/').next()).map(str::to_owned));
        }
        Ok(names)
    }

    /// Stores a ticket as an ephemeral key directly below its lock, if the conditions hold.
    ///
    /// Override it if the store chooses a part of the key's name, such as a sequence number. The
    /// name must follow the rules of [`ticket_key`](Self::ticket_key).
    async fn enqueue(&self, ticket: &Ticket, conditions: Vec<Condition>) -> Result<Outcome<Entry>> {
        let key = self.ticket_key(ticket)?;
        let write = Write::PutEphemeral(key.clone(), ticket.value.clone());
        let outcome = self.commit(Commit::new(conditions, [write])).await?;
        let owner = Some(self.session().id);
        Ok(outcome.map(|version| Entry::new(key, ticket.value.clone(), version).with_owner(owner)))
    }

    /// The key under which the default [`enqueue`](Self::enqueue) stores a ticket.
    ///
    /// Override it to name tickets as the store's own locks do, and build the key with
    /// [`Ticket::key`]. The last segment must contain the ticket's name, and be no longer than
    /// [`TICKET_NAME_BYTES`](crate::limits::TICKET_NAME_BYTES).
    fn ticket_key(&self, ticket: &Ticket) -> Result<Key> {
        ticket.key("", "")
    }

    /// Returns the kind of ticket that an ephemeral entry is, for the lock directly above it.
    /// Returns `None` if the entry is not a ticket.
    ///
    /// Override it to also recognise the tickets of the store's own lock recipes.
    fn ticket_kind(&self, entry: &Entry) -> Option<TicketKind> {
        TicketKind::from_name(entry.key.name())
    }

    /// Lists a lock's tickets, from the oldest up to `last`, which this session has stored.
    ///
    /// The listing must contain `last` and every ticket that was [created](Entry::created) no later
    /// than it, unless they were removed. The client ignores any other entry.
    ///
    /// The default lists all tickets. Override it if the store can leave out the later ones, so
    /// that a long queue does not slow down the waiters at its front.
    fn list_tickets<'a>(&'a self, lock: &'a Key, last: &'a Entry) -> Pages<'a> {
        let _ = last;
        self.list(lock, Depth::Children)
    }

    /// Watches one ticket that this session has stored or listed, to learn when it is removed.
    ///
    /// The watch has [`Scope::Key`](crate::Scope::Key). Its stream may end as soon as the ticket is
    /// absent. Override this method if such a watch is cheaper than an ordinary one.
    async fn watch_ticket(&self, watch: Watch) -> Result<Changes> {
        self.watch(watch).await
    }

    /// Stores a key that the store removes after `ttl`, if the conditions hold.
    ///
    /// Check the conditions and the tree rules as for a commit with one [`Write::PutEphemeral`].
    /// Afterwards, report the key's owner as [`SessionId::TTL`]. The key must outlive this session,
    /// and must not be removed early. Storing it again replaces both its value and its time to
    /// live, and watches report that as a single put.
    ///
    /// A back end that implements this declares [`with_ttl`](crate::Capabilities::with_ttl).
    async fn put_with_ttl(
        &self,
        key: &Key,
        value: Bytes,
        ttl: Duration,
        conditions: Vec<Condition>,
    ) -> Result<Outcome> {
        let _ = (key, value, ttl, conditions);
        Err(unsupported("this back end has no keys with a time to live"))
    }

    /// How long a key has left to live. Returns `None` if it is absent or has no time to live.
    ///
    /// Implement it together with [`put_with_ttl`](Self::put_with_ttl).
    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        let _ = key;
        Ok(None)
    }

    /// Reads how far the store's versions have come. Returns `None` if the store cannot tell
    /// without a write.
    ///
    /// The result must be at least as high as every version that a key in the namespace has had,
    /// including keys that were deleted since. It must be lower than the version of every later
    /// commit.
    ///
    /// A read-only client needs this for an export. If it gets `None`, it stores one ephemeral key
    /// to find out. So implement this together with
    /// [`open_read_only`](crate::Plugin::open_read_only).
    async fn latest_version(&self) -> Result<Option<Version>> {
        Ok(None)
    }

    /// Returns the ages of these sessions, in the same order. The client asks about at most 100
    /// sessions in one call.
    async fn session_ages(&self, sessions: &[SessionId]) -> Result<Vec<SessionAges>> {
        Ok(vec![SessionAges::default(); sessions.len()])
    }

    /// Returns the time since each of these keys was created, in the same order. An age is `None`
    /// if the key is absent or the store cannot tell. The client asks about at most 100 keys in one
    /// call.
    async fn key_ages(&self, keys: &[Key]) -> Result<Vec<Option<Duration>>> {
        Ok(vec![None; keys.len()])
    }

    /// Ends another session as if it had expired, and removes its ephemeral keys at once. The call
    /// also succeeds if that session has already ended, so it is safe to repeat.
    ///
    /// A back end that implements this declares
    /// [`with_ending_other_sessions`](crate::Capabilities::with_ending_other_sessions). With any
    /// other back end, the client deletes the session's keys one by one.
    async fn end_session(&self, session: SessionId) -> Result<()> {
        let _ = session;
        Err(unsupported("this back end cannot end another client's session"))
    }

    /// Reads the past changes to the keys that `watch` covers, from `since` up to the time of this
    /// call, as far as the store still has them.
    ///
    /// A back end that implements this declares
    /// [`with_history`](crate::Capabilities::with_history). If the store does not record times,
    /// refuse [`Since::Ago`] with [`Unsupported`](ErrorKind::Unsupported).
    fn history<'a>(&'a self, watch: &'a Watch, since: Since) -> HistoryPages<'a> {
        let _ = (watch, since);
        stream::iter([Err(unsupported("this back end keeps no history of changes"))]).boxed()
    }
}

fn unsupported(message: &str) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

/// How much of a subtree a listing needs.
///
/// This enum is exhaustive, so that a back end can match on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only the entries directly below the key. The back end may also return deeper entries, which
    /// the client ignores.
    Children,
    /// Every descendant.
    All,
}

/// A listing, as a stream of pages. A page may be empty. The client gives each page its own
/// deadline.
///
/// The client may wait for any length of time before it asks for the next page, so the stream
/// should hold no connection between two pages.
pub type Pages<'a> = BoxStream<'a, Result<Vec<Entry>>>;

/// Builds a listing by calling `query` once for each page.
///
/// `query` receives the last key of the previous page, or `None` for the first page. It returns
/// some of the entries after that key, in key order. The listing ends when it returns no entries.
pub fn pages_after<'a, F, Page>(query: F) -> Pages<'a>
where
    F: FnMut(Option<Key>) -> Page + Send + 'a,
    Page: Future<Output = Result<Vec<Entry>>> + Send + 'a,
{
    stream::try_unfold((query, None), |(mut query, after)| async move {
        let page = query(after).await?;
        let last = page.last().map(|entry| entry.key.clone());
        Ok(last.map(|last| (page, (query, Some(last)))))
    })
    .boxed()
}
