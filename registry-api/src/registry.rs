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
/// Keys arrive validated and with their namespace. Calls come from many tasks at once. The client
/// sets the deadlines and does the retries: it may drop any future at any point, which must leave
/// the session usable. A dropped call may be stuck on a dead connection, so its connection should not
/// be used again. Dropping the value itself ends its tasks and connections.
///
/// Later releases add only provided methods, so a back end keeps compiling.
///
/// # Errors
///
/// The kind tells the client what it may do next:
///
/// | kind | meaning |
/// |---|---|
/// | [`Unavailable`](crate::ErrorKind::Unavailable) | nothing was or will be applied; the client tries again |
/// | [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) | a commit may have been applied, or still may be |
/// | [`SessionExpired`](crate::ErrorKind::SessionExpired) | the session is gone for good, and nothing was applied |
/// | any other | a definite failure, which the application is told |
#[async_trait]
pub trait Registry: Send + Sync + 'static {
    /// The session's id, and the timeout that the store granted.
    fn session(&self) -> Session;

    /// Renews the session, reconnecting as needed, and waiting behind no other call.
    ///
    /// `Ok` promises that the store keeps the session for a whole timeout from when this call
    /// began. Locks depend on that.
    async fn heartbeat(&self) -> Result<()>;

    /// Reads one key, seeing every commit that was answered before the call.
    async fn get(&self, key: &Key) -> Result<Option<Entry>>;

    /// The entries below a key, without the key itself, in pages of bounded size and in any order.
    ///
    /// A listing need not be a snapshot. It has each key at most once, and sees every commit that
    /// was answered before the call. [`pages_after`] builds one from a query with a cursor.
    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a>;

    /// Applies a commit atomically and durably. A session that has ended cannot own a key.
    async fn commit(&self, commit: Commit) -> Result<Outcome>;

    /// Follows a key, its descendants or both.
    async fn watch(&self, watch: Watch) -> Result<Changes>;

    /// Ends the session, removing its ephemeral keys at once.
    ///
    /// Whether or not the store answers, and even if the call is dropped, its watches end and no
    /// task or connection stays behind.
    async fn close(&self) -> Result<()>;

    /// The distinct next segments of the keys below a key.
    ///
    /// Override it where the store can do better than listing the whole subtree.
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
    /// Override it where the store itself has a part in naming the key, as with a sequence number.
    /// The name keeps to the rules of [`ticket_key`](Self::ticket_key).
    async fn enqueue(&self, ticket: &Ticket, conditions: Vec<Condition>) -> Result<Outcome<Entry>> {
        let key = self.ticket_key(ticket)?;
        let write = Write::PutEphemeral(key.clone(), ticket.value.clone());
        let outcome = self.commit(Commit::new(conditions, [write])).await?;
        let owner = Some(self.session().id);
        Ok(outcome.map(|version| Entry::new(key, ticket.value.clone(), version).with_owner(owner)))
    }

    /// The key that the provided [`enqueue`](Self::enqueue) stores a ticket under.
    ///
    /// Override it, with [`Ticket::key`], to follow the store's own lock layout. The last segment
    /// must contain the ticket's name, and fit
    /// [`TICKET_NAME_BYTES`](crate::limits::TICKET_NAME_BYTES).
    fn ticket_key(&self, ticket: &Ticket) -> Result<Key> {
        ticket.key("", "")
    }

    /// Whether an ephemeral entry is a ticket for the lock directly above it, and of what kind.
    ///
    /// Override it to also recognise the tickets of the store's own lock recipes.
    fn ticket_kind(&self, entry: &Entry) -> Option<TicketKind> {
        TicketKind::from_name(entry.key.name())
    }

    /// Lists a lock's queue from its head to `last`, a ticket that this session has stored.
    ///
    /// The listing has `last` and every ticket that was [created](Entry::created) no later, unless
    /// they are gone. The client ignores any other entry. Override it where the store can leave out
    /// the later tickets, so that the end of a wait costs the same however long the queue is.
    fn list_tickets<'a>(&'a self, lock: &'a Key, last: &'a Entry) -> Pages<'a> {
        let _ = last;
        self.list(lock, Depth::Children)
    }

    /// Follows one ticket that this session has stored or listed, to learn when it is removed.
    ///
    /// The watch has [`Scope::Key`](crate::Scope::Key). Its stream may end once the ticket is
    /// absent. Override it where that is cheaper than a lasting watch.
    async fn watch_ticket(&self, watch: Watch) -> Result<Changes> {
        self.watch(watch).await
    }

    /// Stores a key that the store removes after `ttl`, if the conditions hold.
    ///
    /// It is judged like a commit with one [`Write::PutEphemeral`], and the key's owner is then
    /// reported as [`SessionId::TTL`]. The key outlives this session, and is never removed before
    /// its time. Storing it again replaces both its value and its time to live, and watches report
    /// only a put. A back end that implements this declares
    /// [`with_ttl`](crate::Capabilities::with_ttl).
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

    /// How long a key has left to live; `None` if it is absent or has no time to live.
    ///
    /// Implement it together with [`put_with_ttl`](Self::put_with_ttl).
    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        let _ = key;
        Ok(None)
    }

    /// A version at least as high as every version that a key in the namespace has had, also a key
    /// that has since been deleted, and lower than the version of every later commit. `None` if the
    /// store cannot tell without a write.
    ///
    /// A read-only client needs it for an export. After `None`, that client stores one ephemeral
    /// key to find out, so implement this together with
    /// [`open_read_only`](crate::Plugin::open_read_only).
    async fn latest_version(&self) -> Result<Option<Version>> {
        Ok(None)
    }

    /// The ages of each of these sessions, in the same order. The client asks for at most 100.
    async fn session_ages(&self, sessions: &[SessionId]) -> Result<Vec<SessionAges>> {
        Ok(vec![SessionAges::default(); sessions.len()])
    }

    /// The time since each of these keys was created, in the same order. The client asks for at
    /// most 100. An age is `None` if the key is absent or the store cannot tell.
    async fn key_ages(&self, keys: &[Key]) -> Result<Vec<Option<Duration>>> {
        Ok(vec![None; keys.len()])
    }

    /// Ends another session as if it had expired, removing its ephemeral keys at once. It is no
    /// error if that session has already ended, so the call is safe to repeat.
    ///
    /// A back end that implements this declares
    /// [`with_ending_other_sessions`](crate::Capabilities::with_ending_other_sessions). On the
    /// others, the client deletes the session's keys one by one.
    async fn end_session(&self, session: SessionId) -> Result<()> {
        let _ = session;
        Err(unsupported("this back end cannot end another client's session"))
    }

    /// The changes that the watch covers and that the store still remembers, from `since` to the
    /// time of the call.
    ///
    /// A back end that implements this declares [`with_history`](crate::Capabilities::with_history).
    /// If it keeps no times, it refuses [`Since::Ago`] as [`Unsupported`](ErrorKind::Unsupported).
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
/// The list is closed, so that a back end can match on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Only the entries directly below. It is a hint: the client ignores deeper ones.
    Children,
    /// Every descendant.
    All,
}

/// A listing. Each page has its own deadline, and may be empty.
///
/// The stream may go unpolled for any time between two pages, so it should hold no connection then.
pub type Pages<'a> = BoxStream<'a, Result<Vec<Entry>>>;

/// Builds a listing from a query that gives, in key order, some entries after a key.
///
/// The first call gets `None`. The listing ends with the first empty page.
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
