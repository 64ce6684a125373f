//! One session with one database.

use std::{
    collections::BTreeSet,
    sync::{Arc, Once, OnceLock},
    time::Duration,
};

use async_stream::try_stream;
use futures::{StreamExt, future::join_all, stream::BoxStream};
use rollkeep_api::{
    Access, Bytes, Changes, Commit, Condition, Depth, Entry, Error, ErrorKind, HistoryPages, Key,
    Outcome, Pages, Registry, Result, Session, SessionAges, SessionId, Since, Version, Watch,
    Write, async_trait,
};
use tokio::{
    sync::{self, Notify, SetOnce, mpsc, oneshot},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    ages,
    changes::{
        history, log,
        reader::{self, ReaderHandle},
        trim, wake_up, watch,
    },
    connect::{
        connection::{CLOSE_TIMEOUT, Connection},
        database::Database,
        dialer::Dialer,
        failure::Failure,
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
        expiry,
        heartbeat::Heartbeat,
        opening::OpenAttempt,
        restore,
        session_end::{When, end_session},
        setup,
    },
    settings::Options,
    sql::{dialect::Dialect, schema::TableNames, ttl_row::is_ttl_row},
    write::{
        queue::{self, QueuedCommit},
        transaction::random_id,
    },
};

const QUEUE_LENGTH: usize = 1024;
/// The longest that opening waits for one pass that removes overdue sessions and keys.
const EXPIRY_PASS_WAIT: Duration = Duration::from_millis(500);
/// The same for a read-only session. It is often closed after one read, so it should have finished,
/// or have warned, by then.
const READ_ONLY_EXPIRY_PASS_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct SqlSession {
    context: Arc<SessionContext>,
    heartbeat: Arc<Heartbeat>,
    commit_queue: mpsc::Sender<QueuedCommit>,
    reader: Arc<ReaderHandle>,
    /// The background tasks. They all end when the session ends.
    tasks: TaskTracker,
    /// A session may be dropped long after it has ended. It must not overwrite what a later one saved.
    save_once: Once,
}

impl SqlSession {
    pub async fn open(
        dialect: &'static Dialect,
        database: Arc<dyn Database>,
        schema: Option<String>,
        options: Options,
    ) -> Result<Self> {
        let opening = OpenAttempt::begin(database.hosts());
        let names = TableNames::new(schema, options.prefix.clone());
        let store = format!("{:?} {} {}", database.hosts(), options.database, names.meta);
        let context = Arc::new(SessionContext {
            dialect,
            names,
            pool: Pool::new(Dialer::new(database, dialect, &options), dialect, &options),
            contact: Contact::new(options.heartbeat_interval),
            cluster_size: ClusterSize::default(),
            options,
            id: (random_id() % SESSION_ID_LIMIT).max(1),
            is_set_up: SetOnce::new(),
            ended: CancellationToken::new(),
            wake_up: WakeUp::default(),
            log_grew: Notify::new(),
            ttl_stored: Notify::new(),
            lacks_single_statement: OnceLock::new(),
            restore: RestoreDetector::new(store),
        });
        let is_read_only = context.options.is_read_only;
        let started = match is_read_only {
            true => Heartbeat::start_read_only(&context).await,
            false => Self::start_writing(&context).await,
        };
        let has_waited = opening.end(&started, context.options.heartbeat_interval);
        let heartbeat = Arc::new(started?);
        if has_waited {
            context.contact.note_recovery();
        }

        let (commit_queue, commits) = mpsc::channel(QUEUE_LENGTH);
        let (reader, read_log) = reader::start(context.clone());
        let reader = Arc::new(reader);
        let (tasks, save_once) = (TaskTracker::new(), Once::new());
        let session = Self { context, heartbeat, commit_queue, reader, tasks, save_once };
        if !is_read_only {
            session.spawn(|context| queue::run(context, commits));
            session.spawn(trim::run);
        }
        session.spawn(|_| read_log);
        session.spawn(wake_up::listen);
        session.spawn(async |context| context.pool.maintain().await);
        let (progress, expiry_progress) = sync::watch::channel(());
        session.spawn(|context| expiry::run(context, session.heartbeat.clone(), progress));
        session.spawn(wake_up::ring_after_commits);
        session.tasks.close();
        session.wait_for_first_expiry(expiry_progress).await;
        Ok(session)
    }

    async fn start_writing(context: &SessionContext) -> Result<Heartbeat> {
        // Only a server can keep a client from opening its next session at once.
        let connection = match context.options.is_reopening && context.dialect.has_accounts {
            true => restore::reconnect(context).await?,
            false => context.pool.dial().await.map_err(Failure::at_start)?,
        };
        Heartbeat::start(context, setup::ensure(context, connection).await?).await
    }

    /// Without this wait, a client that runs a single command would see members that died long ago,
    /// and keys whose time is up. It ends early if a pass is held up.
    async fn wait_for_first_expiry(&self, mut progress: sync::watch::Receiver<()>) {
        let options = &self.context.options;
        let for_pass =
            if options.is_read_only { READ_ONLY_EXPIRY_PASS_WAIT } else { EXPIRY_PASS_WAIT };
        let for_all = (options.connection_timeout / 2).min(options.session_timeout / 4);
        let caught_up =
            async { while let Ok(Ok(())) = timeout(for_pass, progress.changed()).await {} };
        let _ = timeout(for_all.max(EXPIRY_PASS_WAIT), caught_up).await;
    }

    /// Runs `read`, or returns `empty` if the store was never set up.
    async fn read_or<T>(&self, empty: T, read: impl Future<Output = Result<T>>) -> Result<T> {
        if setup::is_done(&self.context).await? { read.await } else { Ok(empty) }
    }

    /// Gives `pages`, or no page if the store was never set up.
    fn pages_or_none<'a, T: Send + 'a>(
        &'a self,
        pages: BoxStream<'a, Result<T>>,
    ) -> BoxStream<'a, Result<T>> {
        if self.context.is_set_up.initialized() {
            return pages;
        }
        try_stream! {
            if setup::is_done(&self.context).await? {
                for await page in pages {
                    yield page?;
                }
            }
        }
        .boxed()
    }

    fn ensure_may_write(&self) -> Result<()> {
        let is_read_only = self.context.options.is_read_only;
        let access = if is_read_only { Access::ReadOnly } else { Access::ReadWrite };
        access.check_writable()?;
        self.context.ensure_live()
    }

    async fn write(&self, commit: Commit, ttl: Option<Duration>) -> Result<Outcome> {
        self.ensure_may_write()?;
        let (reply, outcome) = oneshot::channel();
        self.commit_queue
            .send(QueuedCommit { commit, ttl, reply })
            .await
            .map_err(|_| self.context.expire())?;
        let cut_short = || Error::new(ErrorKind::OutcomeUnknown, "the session ended mid-commit");
        outcome.await.map_err(|_| cut_short())?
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
        if !self.context.options.is_read_only {
            self.save_once.call_once(|| self.context.restore.save());
        }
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
        let _ = timeout(CLOSE_TIMEOUT, close_all).await;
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
        self.read_or(None, listing::get(&self.context, key)).await
    }

    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a> {
        self.pages_or_none(listing::list(&self.context, Walk::new(under.clone(), depth)))
    }

    fn list_tickets<'a>(&'a self, lock: &'a Key, last: &'a Entry) -> Pages<'a> {
        let walk = Walk::new(lock.clone(), Depth::Children);
        self.pages_or_none(listing::list(&self.context, walk.created_until(last.created)))
    }

    async fn children(&self, under: &Key) -> Result<BTreeSet<String>> {
        self.read_or(BTreeSet::new(), listing::children(&self.context, under)).await
    }

    async fn commit(&self, commit: Commit) -> Result<Outcome> {
        self.write(commit, None).await
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        let (context, reader) = (self.context.clone(), self.reader.clone());
        match setup::is_done(&context).await? {
            true => watch::start(context, reader, watch).await,
            false => Ok(watch::start_empty(context, reader, watch)),
        }
    }

    async fn put_with_ttl(
        &self,
        key: &Key,
        value: Bytes,
        ttl: Duration,
        conditions: Vec<Condition>,
    ) -> Result<Outcome> {
        let commit = Commit::new(conditions, [Write::PutEphemeral(key.clone(), value)]);
        let outcome = self.write(commit, Some(ttl)).await?;
        self.context.ttl_stored.notify_one();
        Ok(outcome)
    }

    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        self.read_or(None, ages::time_to_live(&self.context, key)).await
    }

    async fn session_ages(&self, sessions: &[SessionId]) -> Result<Vec<SessionAges>> {
        let unknown = vec![SessionAges::default(); sessions.len()];
        self.read_or(unknown, ages::of_sessions(&self.context, sessions)).await
    }

    async fn key_ages(&self, keys: &[Key]) -> Result<Vec<Option<Duration>>> {
        self.read_or(vec![None; keys.len()], ages::of_keys(&self.context, keys)).await
    }

    async fn latest_version(&self) -> Result<Option<Version>> {
        self.read_or(Version::new(0), log::latest_version(&self.context)).await.map(Some)
    }

    async fn end_session(&self, session: SessionId) -> Result<()> {
        self.ensure_may_write()?;
        match session.get().cast_signed() {
            id if is_ttl_row(id) => Ok(()),
            id => end_session(&self.context, id, When::Always).await,
        }
    }

    fn history<'a>(&'a self, watch: &'a Watch, since: Since) -> HistoryPages<'a> {
        self.pages_or_none(history::read(&self.context, watch, since))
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
        if context.options.is_read_only {
            // It may just have expired another session.
            let _ = timeout(CLOSE_TIMEOUT, wake_up::ring_doorbell(context)).await;
            self.close_connections().await;
            return Ok(());
        }
        let end_own_session = async || {
            let _ = timeout(CLOSE_TIMEOUT, context.pool.save_abandoned()).await;
            end_session(context, context.id, When::Always).await
        };
        let mut ended = end_own_session().await;
        // The first attempt may have used an idle connection that the server closed long ago.
        if ended.as_ref().is_err_and(|error| error.kind() == ErrorKind::Unavailable) {
            ended = end_own_session().await;
        }
        if ended.is_ok() {
            wake_up::ring_doorbell(context).await;
        }
        self.close_connections().await;
        ended
    }
}
