//! Past changes, read from a watch that starts at an old revision.
//!
//! Each page opens a stream of its own, so nothing is held between two pages.

mod catch_up;

use etcd_client::{Event, EventType};
use rollkeep_api::{Error, ErrorKind, HistoryPage, PastChange, Result, Since, Watch};

use self::catch_up::{CatchUp, Reply};
use crate::{connection::MemberConnection, layout::Layout, watch};

/// A new store is at revision 1.
const FIRST_CHANGE: i64 = 2;
/// A page ends with the revision that takes it past this size.
const PAGE_BYTES: usize = 4 << 20;
/// etcd sends up to 1,000 revisions at a time to a watch that is behind. A page has fewer, so the
/// first of those batches either fills the page or is the last.
const PAGE_REVISIONS: usize = 900;

/// A walk over the revisions from a given one to the one that was current when the walk began.
pub(crate) struct History {
    watch: Watch,
    /// The first revision of the next page.
    next: i64,
    /// The last revision. The first page finds it out.
    last: Option<i64>,
}

/// How an attempt to read a page ended.
enum Reading {
    /// The changes, and the revision after them.
    Page(Vec<PastChange>, i64),
    /// etcd has discarded what came before this revision.
    Compacted(i64),
}

impl History {
    pub fn new(layout: &Layout, watch: &Watch, since: Since) -> Result<Self> {
        let Since::Version(version) = since else {
            let message = "etcd does not record when a change was made: ask for the changes since \
                           a version instead";
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let next = i64::try_from(version.get()).unwrap_or(i64::MAX).max(FIRST_CHANGE);
        Ok(Self { watch: watch::within_namespace(layout, watch.clone()), next, last: None })
    }

    pub fn is_finished(&self) -> bool {
        self.last.is_some_and(|last| self.next > last)
    }

    pub async fn page(&mut self, connection: &MemberConnection) -> Result<HistoryPage> {
        let last = match self.last {
            Some(last) => last,
            None => *self.last.insert(connection.probe().await?),
        };
        // A compaction can discard the deletes of its own revision, and a watch that starts exactly
        // there is not told. A watch that starts one revision earlier is.
        let (mut start, mut follows_gap) = (self.next - 1, false);
        while self.next <= last {
            match self.read(connection, start, last).await? {
                Reading::Page(changes, next) => {
                    self.next = next;
                    return Ok(HistoryPage::new(changes, follows_gap));
                }
                Reading::Compacted(oldest) => {
                    (self.next, start, follows_gap) = (oldest, oldest, true)
                }
            }
        }
        Ok(HistoryPage::new(Vec::new(), follows_gap))
    }

    /// Watches from the revision `start`, and keeps the changes from `self.next` on.
    async fn read(&self, connection: &MemberConnection, start: i64, last: i64) -> Result<Reading> {
        let mut catch_up = CatchUp::start(connection, &self.watch, start).await?;
        let (mut changes, mut bytes) = (Vec::new(), 0);
        let (mut revisions, mut previous) = (0, 0);
        loop {
            let reply = match catch_up.next().await? {
                Reply::Events(reply) => reply,
                Reply::Compacted(oldest) => return Ok(Reading::Compacted(oldest)),
                Reply::CaughtUp => return Ok(Reading::Page(changes, last + 1)),
            };
            for event in reply.events() {
                let Some(pair) = event.kv() else { continue };
                let revision = pair.mod_revision();
                // A page never ends inside a revision, which may be spread over several replies.
                if revision != previous {
                    if revision > last || revisions == PAGE_REVISIONS || bytes >= PAGE_BYTES {
                        return Ok(Reading::Page(changes, revision));
                    }
                    (revisions, previous) = (revisions + 1, revision);
                }
                if revision >= self.next {
                    bytes += pair.key().len() + pair.value().len();
                    changes.extend(self.change(&connection.layout, event));
                }
            }
        }
    }

    fn change(&self, layout: &Layout, event: &Event) -> Option<PastChange> {
        let entry = layout.entry(event.kv()?).filter(|entry| self.watch.covers(&entry.key))?;
        Some(match event.event_type() {
            EventType::Put => PastChange::put(entry),
            EventType::Delete => PastChange::delete(entry.key, entry.version),
        })
    }
}
