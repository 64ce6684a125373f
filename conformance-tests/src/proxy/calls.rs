//! A link's faults, applied to the calls on a back end that has no address.
//!
//! Each call is a connection of its own, with one request and one reply.

use std::{collections::BTreeSet, future::pending, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use rollkeep::{
    Config, Resolved,
    api::{
        Bytes, Capabilities, Changes, Commit, Condition, Depth, Entry, Error, ErrorKind,
        HistoryPages, Key, Outcome, Pages, Plugin, Registry, Result, Session, SessionAges,
        SessionId, Settings, Since, Ticket, TicketKind, Version, Watch, async_trait,
    },
};

use super::link::{Fate, FaultSwitch, Wire};

impl FaultSwitch {
    /// A configuration like `config`, whose calls to the back end go over this link.
    pub(crate) fn wrap(&self, config: &Config) -> Result<Config> {
        let plugin = LinkedPlugin { store: config.resolve()?, link: self.clone() };
        Ok(Config::new().without_environment().plugin(plugin))
    }
}

struct LinkedPlugin {
    store: Resolved,
    link: FaultSwitch,
}

#[async_trait]
impl Plugin for LinkedPlugin {
    fn name(&self) -> &'static str {
        "faulty-link"
    }

    fn capabilities(&self) -> Capabilities {
        self.store.plugin().capabilities()
    }

    fn prepare(&self, settings: &mut Settings) -> Result<()> {
        settings.clone_from(self.store.settings());
        Ok(())
    }

    async fn open(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        self.connect(self.store.plugin().open(settings)).await
    }

    async fn reopen(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        self.connect(self.store.plugin().reopen(settings)).await
    }

    async fn open_read_only(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        self.connect(self.store.plugin().open_read_only(settings)).await
    }
}

impl LinkedPlugin {
    async fn connect(
        &self,
        open: impl Future<Output = Result<Box<dyn Registry>>>,
    ) -> Result<Box<dyn Registry>> {
        let store = read(&self.link, open).await?.into();
        Ok(Box::new(LinkedSession { store, link: self.link.clone() }))
    }
}

struct LinkedSession {
    store: Arc<dyn Registry>,
    link: FaultSwitch,
}

#[async_trait]
impl Registry for LinkedSession {
    fn session(&self) -> Session {
        self.store.session()
    }

    async fn heartbeat(&self) -> Result<()> {
        read(&self.link, self.store.heartbeat()).await
    }

    async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        read(&self.link, self.store.get(key)).await
    }

    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a> {
        read_pages(&self.link, self.store.list(under, depth))
    }

    async fn commit(&self, commit: Commit) -> Result<Outcome> {
        let store = self.store.clone();
        write(&self.link, async move { store.commit(commit).await }).await
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        follow(&self.link, self.store.watch(watch)).await
    }

    async fn close(&self) -> Result<()> {
        read(&self.link, self.store.close()).await
    }

    async fn children(&self, under: &Key) -> Result<BTreeSet<String>> {
        read(&self.link, self.store.children(under)).await
    }

    async fn enqueue(&self, ticket: &Ticket, conditions: Vec<Condition>) -> Result<Outcome<Entry>> {
        let (store, ticket) = (self.store.clone(), ticket.clone());
        write(&self.link, async move { store.enqueue(&ticket, conditions).await }).await
    }

    fn ticket_kind(&self, entry: &Entry) -> Option<TicketKind> {
        self.store.ticket_kind(entry)
    }

    fn list_tickets<'a>(&'a self, lock: &'a Key, last: &'a Entry) -> Pages<'a> {
        read_pages(&self.link, self.store.list_tickets(lock, last))
    }

    async fn watch_ticket(&self, watch: Watch) -> Result<Changes> {
        follow(&self.link, self.store.watch_ticket(watch)).await
    }

    async fn put_with_ttl(
        &self,
        key: &Key,
        value: Bytes,
        ttl: Duration,
        conditions: Vec<Condition>,
    ) -> Result<Outcome> {
        let (store, key) = (self.store.clone(), key.clone());
        let put = async move { store.put_with_ttl(&key, value, ttl, conditions).await };
        write(&self.link, put).await
    }

    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        read(&self.link, self.store.time_to_live(key)).await
    }

    async fn session_ages(&self, sessions: &[SessionId]) -> Result<Vec<SessionAges>> {
        read(&self.link, self.store.session_ages(sessions)).await
    }

    async fn key_ages(&self, keys: &[Key]) -> Result<Vec<Option<Duration>>> {
        read(&self.link, self.store.key_ages(keys)).await
    }

    async fn end_session(&self, session: SessionId) -> Result<()> {
        let store = self.store.clone();
        write(&self.link, async move { store.end_session(session).await }).await
    }

    fn history<'a>(&'a self, watch: &'a Watch, since: Since) -> HistoryPages<'a> {
        read_pages(&self.link, self.store.history(watch, since))
    }

    async fn latest_version(&self) -> Result<Option<Version>> {
        read(&self.link, self.store.latest_version()).await
    }
}

fn read_pages<'a, Page: Send + 'a>(
    link: &'a FaultSwitch,
    pages: BoxStream<'a, Result<Page>>,
) -> BoxStream<'a, Result<Page>> {
    stream::try_unfold(pages, async |mut pages| {
        let page = read(link, async { pages.next().await.transpose() }).await?;
        Ok(page.map(|page| (page, pages)))
    })
    .boxed()
}

/// Opens a watch, whose changes are the replies on one connection.
async fn follow(
    link: &FaultSwitch,
    open: impl Future<Output = Result<Changes>>,
) -> Result<Changes> {
    let wire = link.connect();
    let changes = read(link, open).await?;
    let changes = stream::unfold((changes, wire), |(mut changes, wire)| async move {
        let next = async {
            let change = changes.next().await?;
            if wire.reply().await == Fate::Lost {
                // A watch that missed a change has to end.
                wire.passable().await;
                return None;
            }
            Some(change)
        };
        let change = wire.unless_cut(next).await??;
        Some((change, (changes, wire)))
    });
    Ok(changes.boxed())
}

/// Makes a call that is safe to repeat.
async fn read<T>(link: &FaultSwitch, call: impl Future<Output = Result<T>>) -> Result<T> {
    let wire = link.connect();
    let exchange = async {
        if wire.request().await == Fate::Lost {
            return pending().await;
        }
        receive(&wire, call.await).await
    };
    wire.unless_cut(exchange).await.unwrap_or_else(|| Err(cut(ErrorKind::Unavailable)))
}

/// Makes a call from a task, so that a held request can land after its caller has gone.
async fn write<T: Send + 'static>(
    link: &FaultSwitch,
    call: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let wire = Arc::new(link.connect());
    wire.unless_cut(async {}).await.ok_or_else(|| cut(ErrorKind::Unavailable))?;
    let sending = wire.clone();
    let sent = tokio::spawn(async move {
        match sending.unless_cut(sending.request()).await? {
            Fate::Lost => None,
            Fate::Arrives | Fate::ArrivesAfterHold => {
                let result = call.await;
                sending.note_answer();
                Some(result)
            }
        }
    });
    let exchange = async {
        match sent.await {
            Ok(Some(result)) => receive(&wire, result).await,
            Ok(None) | Err(_) => pending().await,
        }
    };
    wire.unless_cut(exchange).await.unwrap_or_else(|| Err(cut(ErrorKind::OutcomeUnknown)))
}

async fn receive<T>(wire: &Wire, reply: T) -> T {
    if wire.reply().await == Fate::Lost { pending().await } else { reply }
}

fn cut(kind: ErrorKind) -> Error {
    Error::new(kind, "the link was cut")
}
