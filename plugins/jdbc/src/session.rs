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
        reader::{self, ReaderHandle},
        trim, wake_up, watch,
    },
    connect::{
        connection::{CLOSE_TIMEOUT, Connection},
        database::Database,
        dialer::Dialer,
        pool::{HostConnection, Pool},
    },
    context::{
        cluster_size::{ClusterSize, SESSION_ID_LIMIT},
        contact::Contact,
        restore_detector::RestoreDetector,
        session_context::SessionContext,
        signals::WakeUp,
    },
    listing::{self, Walk},
    liveness::{
        expiry::{self, When},
        heartbeat::Heartbeat,
        opening::OpenAttempt,
        setup,
    },
    settings::Options,
    sql::{dialect::Dialect, schema::TableNames},
    write::{
        queue::{self, QueuedCommit},
        transaction::random_id,
    },
};

const QUEUE_LENGTH: usize = 1024;
/// The longest that opening waits for overdue sessions to be ended.
const FIRST_EXPIRY_WAIT: Duration = Duration::from_millis(500);

pub(crate) struct SqlSession {
    context: Arc<SessionContext>,
    heartbeat: Arc<Heartbeat>,
    commit_queue: mpsc::Sender<QueuedCommit>,
    reader: Arc<ReaderHandle>,
    /// The background tasks. They all end when the session ends.
    tasks: TaskTracker,
}

impl SqlSession {
    pub async fn open(
        dialect: &'static Dialect,
        database: Arc<dyn Database>,
        schema: Option<String>,
        options: Options,
    ) -> Result<Self> {
        let opening = OpenAttempt::begin(database.hosts());
        let context = Arc::new(SessionContext {
            dialect,
            names: TableNames::new(schema, options.prefix.clone()),
            pool: Pool::new(Dialer::new(database, dialect), dialect, &options),
            contact: Contact::new(options.heartbeat_interval),
            cluster_size: ClusterSize::default(),
            options,
            id: (random_id() % SESSION_ID_LIMIT).max(1),
            ended: CancellationToken::new(),
            wake_up: WakeUp::default(),
            log_grew: Notify::new(),
            lacks_single_statement: OnceLock::new(),
            restore: RestoreDetector::default(),
        });
        let started =
            async { Heartbeat::start(&context, setup::ensure(&context).await?).await }.await;
        let has_waited = opening.end(&started, context.options.heartbeat_interval);
        let heartbeat = Arc::new(started?);
        if has_waited {
            context.contact.note_recovery();
        }

        let (commit_queue, commits) = mpsc::channel(QUEUE_LENGTH);
        let (reader, read_log) = reader::start(context.clone());
        let reader = Arc::new(reader);
        let session = Self { context, heartbeat, commit_queue, reader, tasks: TaskTracker::new() };
        session.spawn(|context| queue::run(context, commits));
        session.spawn(|_| read_log);
        session.spawn(wake_up::listen);
        session.spawn(async |context| context.pool.maintain().await);
        let (caught_up, first_expiry) = oneshot::channel();
        session.spawn(|context| expiry::run(context, session.heartbeat.clone(), caught_up));
        session.spawn(trim::run);
        session.spawn(wake_up::ring_after_commits);
        session.tasks.close();
        // Wait for the first expiry pass. Otherwise a client that runs a single command would see
        // members that died long ago.
        let _ = tokio::time::timeout(FIRST_EXPIRY_WAIT, first_expiry).await;
        Ok(session)
    }

    fn spawn<Task: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(Arc<SessionContext>) -> Task,
    ) {
        let ended = self.context.ended.clone();
        self.tasks.spawn(ended.run_until_cancelled_owned(task(self.context.clone())));
    }

    /// Ends the tasks, and returns the connections that are not in use.
    fn shut_down(&self) -> (Vec<HostConnection>, Option<Box<dyn Connection>>) {
        let pool = &self.context.pool;
        self.context.ended.cancel();
        (pool.close(), pool.dialer.database.take_own_connection())
    }

    async fn close_connections(&self) {
        let (connections, own) = self.shut_down();
        let close_all = async {
            join_all(connections.into_iter().map(HostConnection::close)).await;
            if let Some(connection) = own {
                connection.close().await;
            }
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, close_all).await;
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
        Session::new(self.context.session_id(), self.context.options.session_timeout)
    }

    async fn heartbeat(&self) -> Result<()> {
        self.heartbeat.beat(&self.context).await
    }

    async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        listing::get(&self.context, key).await
    }

    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a> {
        listing::list(&self.context, Walk::new(under.clone(), depth))
    }

    fn list_tickets<'a>(&'a self, lock: &'a Key, last: &'a Entry) -> Pages<'a> {
        let walk = Walk::new(lock.clone(), Depth::Children);
        listing::list(&self.context, walk.created_until(last.created))
    }

    async fn children(&self, under: &Key) -> Result<BTreeSet<String>> {
        listing::children(&self.context, under).await
    }

    async fn commit(&self, commit: Commit) -> Result<Outcome> {
        self.context.ensure_live()?;
        let (reply, outcome) = oneshot::channel();
        self.commit_queue
            .send(QueuedCommit { commit, reply })
            .await
            .map_err(|_| self.context.expire())?;
        let cut_short = || Error::new(ErrorKind::OutcomeUnknown, "the session ended mid-commit");
        outcome.await.map_err(|_| cut_short())?
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        watch::start(self.context.clone(), self.reader.clone(), watch).await
    }

    async fn close(&self) -> Result<()> {
        let _closing = Closing(self);
        let context = &*self.context;
        if context.ended.is_cancelled() {
            self.close_connections().await;
            return Ok(());
        }
        context.ended.cancel();
        self.tasks.wait().await;
        let end_session = async || {
            let _ = tokio::time::timeout(CLOSE_TIMEOUT, context.pool.save_abandoned()).await;
            expiry::end_session(context, context.id, When::Always).await
        };
        let mut ended = end_session().await;
        // The first attempt may have used an idle connection that the server closed long ago.
        if ended.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            ended = end_session().await;
        }
        if ended.is_ok() {
            wake_up::ring_doorbell(context).await;
        }
        self.close_connections().await;
        ended
    }
}
