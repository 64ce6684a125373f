//! The connection that receives hints through `LISTEN`.

use std::{
    pin::pin,
    task::{Context, Poll},
    time::Duration,
};

use rollkeep_api::async_trait;
use rollkeep_jdbc::{
    Connection, Failure, Fault, Notifications, Requests, StatementResult, Wire, run_script,
};
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};
use tokio::time::timeout;

use crate::wire::PostgresWire;

/// How long to wait for the test notification.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const START_TIMEOUT: Duration = Duration::from_secs(8);

/// A reader says what it follows by holding a shared advisory lock for each digest. A writer tries
/// to take the locks of its hint's digests, and notifies if one of them is held.
pub(crate) const NOTIFICATIONS: Notifications = Notifications {
    // Each notification wakes every listener of the database, whatever its channel. So the slots
    // belong to the database and not to a prefix.
    take_slot: "SELECT slot FROM generate_series(1, 128) slot \
                WHERE pg_try_advisory_lock(hashtext('rollkeep listeners'), slot) LIMIT 1",
    follow: |prefix, digests| {
        let digests: Vec<_> = digests.iter().map(|it| it.cast_signed().to_string()).collect();
        vec![
            format!("LISTEN {prefix}changes"),
            format!(
                "SELECT COUNT(pg_advisory_lock_shared(hashtext('{prefix}changes'), digest)) \
                 FROM unnest('{{{}}}'::integer[]) digest",
                digests.join(",")
            ),
        ]
    },
    unlock: "SELECT pg_advisory_unlock_all()",
    stop: "UNLISTEN *",
};

/// Opens a connection for hints. Returns `None` if a test notification does not arrive on it.
///
/// Behind a pooler `LISTEN` succeeds, but on a server connection that other clients then use. The
/// test uses its own channel, so that such a connection does not receive the hint of every commit.
pub(crate) async fn open(
    options: PgConnectOptions,
    lock_wait: Duration,
    prefix: &str,
    requests: &dyn Requests,
) -> Result<Option<Box<dyn Connection>>, Failure> {
    let open = async {
        let sender = requests.run("SELECT pg_backend_pid()".to_owned()).await?;
        let process = sender.rows.first().map(|row| row.number(0)).transpose()?;
        let probe = format!("{prefix}probe_{}", process.unwrap_or_default());

        let mut connection =
            ListeningConnection::connect(options).await.map_err(PostgresWire::failure)?;
        connection.run(&[format!("LISTEN {probe}")], &mut Vec::new()).await?;
        requests.run(format!("NOTIFY {probe}")).await?;
        let Ok(heard) = timeout(PROBE_TIMEOUT, connection.next_hint()).await else {
            return Ok(None);
        };
        heard?;
        // No other client uses this server connection, so it can keep settings.
        let set_up = [
            format!("UNLISTEN {probe}"),
            format!("SET lock_timeout = {}", lock_wait.as_millis()),
            "SET default_transaction_isolation = 'read committed'".to_owned(),
        ];
        connection.run(&set_up, &mut Vec::new()).await?;
        Ok(Some(Box::new(connection) as _))
    };
    timeout(START_TIMEOUT, open).await.unwrap_or_else(|_| Err(lost()))
}

/// The driver receives notifications only on a connection from one of its pools.
struct ListeningConnection(Option<PgListener>);

impl ListeningConnection {
    async fn connect(options: PgConnectOptions) -> sqlx::Result<Self> {
        let pool = PgPoolOptions::new().max_connections(1).max_lifetime(None).idle_timeout(None);
        let pool = pool.connect_lazy_with(options.disable_statement_logging());
        let mut listener = PgListener::connect_with(&pool).await?;
        // Otherwise the driver would reconnect silently, and hide that hints were missed.
        listener.eager_reconnect(false);
        Ok(Self(Some(listener)))
    }

    fn driver(&mut self) -> Result<&mut PgListener, Failure> {
        self.0.as_mut().ok_or_else(lost)
    }

    /// This can be dropped without losing a hint, as the driver keeps a message that is half read.
    async fn next_hint(&mut self) -> Result<String, Failure> {
        let notification = self.driver()?.try_recv().await.map_err(PostgresWire::failure)?;
        Ok(notification.ok_or_else(lost)?.payload().to_owned())
    }
}

#[async_trait]
impl Connection for ListeningConnection {
    async fn run(
        &mut self,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        run_script::<PostgresWire>(self.driver()?, script, false, results).await
    }

    async fn commit(
        &mut self,
        script: &[String],
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        run_script::<PostgresWire>(self.driver()?, script, true, results).await
    }

    fn poll_hint(&mut self, context: &mut Context<'_>) -> Poll<Result<String, Failure>> {
        pin!(self.next_hint()).poll(context)
    }

    /// The driver has no orderly close for it, so this only closes the socket.
    async fn close(self: Box<Self>) {}
}

/// A dropped `PgListener` spawns a task that sends `UNLISTEN`, which never ends on a dead
/// connection. So it is dropped inside a runtime that has shut down, which drops that task and the
/// socket at once.
impl Drop for ListeningConnection {
    fn drop(&mut self) {
        if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().build() {
            let ended = runtime.handle().clone();
            runtime.shutdown_background();
            let _entered = ended.enter();
            self.0 = None;
        }
    }
}

fn lost() -> Failure {
    Failure::new(Fault::ConnectionLost, "the connection was lost")
}
