//! One session with one database.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::join_all;
use rollkeep_api::{
    Changes, Commit, Depth, Entry, Error, ErrorKind, Key, Outcome, Pages, Registry, Result,
    Session, Watch, async_trait,
};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    changes::{
        reader::{self, Follower},
        trim, wake_up, watch,
    },
    connect::{
        connection::{Connection, GOODBYE},
        database::Database,
        dialer::Dialer,
        pool::{Link, Pool},
    },
    context::{
        contact::Contact, restore_detector::RestoreWatch, session_context::Store, signals::Bell,
    },
    listing,
    liveness::{
        expiry::{self, When},
        heartbeat::Heartbeat,
        opening::Opening,
        setup,
    },
    settings::Options,
    sql::{dialect::Dialect, schema::Names},
    write::{
        queue::{self, Request},
        transaction::random_id,
    },
};

const QUEUE_LENGTH: usize = 1024;
/// The longest that opening waits for overdue sessions to be ended.
const FIRST_REAPING: Duration = Duration::from_millis(500);

pub(crate) struct SqlSession {
    store: Arc<Store>,
    heartbeat: Arc<Heartbeat>,
    committer: mpsc::Sender<Request>,
    reader: mpsc::Sender<Follower>,
    /// They all end when the session does.
    tasks: TaskTracker,
}

impl SqlSession {
    pub async fn open(
        dialect: &'static Dialect,
        database: Arc<dyn Database>,
        schema: Option<String>,
        options: Options,
    ) -> Result<Self> {
        let opening = Opening::begin(database.hosts());
        let store = Arc::new(Store {
            dialect,
            names: Names::new(schema, options.prefix.clone()),
            pool: Pool::new(Dialer::new(database, dialect), dialect, &options),
            contact: Contact::new(options.heartbeat_interval),
            options,
            id: random_id(),
            ended: CancellationToken::new(),
            bell: Bell::default(),
            log_grew: Notify::new(),
            lacks_shortcut: OnceLock::new(),
            restore: RestoreWatch::default(),
        });
        let started = async { Heartbeat::start(&store, setup::ensure(&store).await?).await }.await;
        let has_waited = opening.end(&started, store.options.heartbeat_interval);
        let heartbeat = Arc::new(started?);
        if has_waited {
            store.contact.note_recovery();
        }

        let (committer, commits) = mpsc::channel(QUEUE_LENGTH);
        let (reader, followers) = mpsc::channel(QUEUE_LENGTH);
        let session = Self { store, heartbeat, committer, reader, tasks: TaskTracker::new() };
        session.spawn(|store| queue::run(store, commits));
        session.spawn(|store| reader::run(store, followers));
        let (caught_up, first_reaping) = oneshot::channel();
        session.spawn(|store| expiry::reap(store, session.heartbeat.clone(), caught_up));
        session.spawn(trim::run);
        session.spawn(wake_up::ring_after_commits);
        session.tasks.close();
        // A client that lives for one command must not see members that died long ago.
        let _ = tokio::time::timeout(FIRST_REAPING, first_reaping).await;
        Ok(session)
    }

    fn spawn<Task: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(Arc<Store>) -> Task,
    ) {
        let ended = self.store.ended.clone();
        self.tasks.spawn(ended.run_until_cancelled_owned(task(self.store.clone())));
    }

    /// Ends the tasks, and hands over the connections that are not in use.
    fn shut_down(&self) -> (Vec<Link>, Option<Box<dyn Connection>>) {
        let pool = &self.store.pool;
        self.store.ended.cancel();
        let links = pool.close().into_iter().chain(self.heartbeat.take_link()).collect();
        (links, pool.dialer.database.take_own_connection())
    }

    async fn close_connections(&self) {
        let (links, own) = self.shut_down();
        let close_all = async {
            join_all(links.into_iter().map(Link::close)).await;
            if let Some(connection) = own {
                connection.close().await;
            }
        };
        let _ = tokio::time::timeout(GOODBYE, close_all).await;
    }
}

/// Shuts the session down even if `close` is dropped halfway.
struct Closing<'a>(&'a SqlSession);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        self.0.shut_down();
    }
}

impl Drop for SqlSession {
    fn drop(&mut self) {
        self.shut_down();
    }
}

#[async_trait]
impl Registry for SqlSession {
    fn session(&self) -> Session {
        Session::new(self.store.session_id(), self.store.options.session_timeout)
    }

    async fn heartbeat(&self) -> Result<()> {
        self.heartbeat.beat(&self.store).await
    }

    async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        listing::get(&self.store, key).await
    }

    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a> {
        listing::list(&self.store, under, depth)
    }

    async fn children(&self, under: &Key) -> Result<BTreeSet<String>> {
        listing::children(&self.store, under).await
    }

    async fn commit(&self, commit: Commit) -> Result<Outcome> {
        self.store.ensure_live()?;
        let (reply, outcome) = oneshot::channel();
        self.committer.send(Request { commit, reply }).await.map_err(|_| self.store.expire())?;
        let cut_short = || Error::new(ErrorKind::OutcomeUnknown, "the session ended mid-commit");
        outcome.await.map_err(|_| cut_short())?
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        watch::start(self.store.clone(), self.reader.clone(), watch).await
    }

    async fn close(&self) -> Result<()> {
        let _closing = Closing(self);
        let store = &*self.store;
        if store.ended.is_cancelled() {
            self.close_connections().await;
            return Ok(());
        }
        store.ended.cancel();
        self.tasks.wait().await;
        let mut ended = expiry::end_session(store, store.id, When::Always).await;
        // The idle connection that it was given may have been closed long ago.
        if ended.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            ended = expiry::end_session(store, store.id, When::Always).await;
        }
        if ended.is_ok() {
            wake_up::ring_doorbell(store).await;
        }
        self.close_connections().await;
        ended
    }
}
