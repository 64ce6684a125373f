//! Hints through `LISTEN` and `NOTIFY`.

use std::time::Duration;

use rollkeep_api::async_trait;
use rollkeep_jdbc::{Connection, Failure, Fault, Listener, SqlxConnection, Wire};
use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgListener, PgPoolOptions},
};
use tokio::time::timeout;

use crate::wire::PostgresWire;

/// How long to wait for the test notification.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const START_TIMEOUT: Duration = Duration::from_secs(8);

/// Starts to listen on `receiver`, if a test notification sent through `sender` arrives there.
///
/// Behind a pooler `LISTEN` succeeds, but on a server connection that other clients then use. The
/// test uses its own channel, so that such a connection does not receive the hint of every commit.
pub(crate) async fn start(
    receiver: PgConnectOptions,
    sender: PgConnectOptions,
    prefix: &str,
) -> Result<Option<Box<dyn Listener>>, Failure> {
    let start = async {
        let mut sender = SqlxConnection::<PostgresWire>::open(sender).await?;
        let mut results = Vec::new();
        sender.run(&["SELECT pg_backend_pid()".to_owned()], &mut results).await?;
        let process = results.first().and_then(|it| it.rows.first()).map(|row| row.number(0));
        let probe = format!("{prefix}probe_{}", process.transpose()?.unwrap_or_default());

        let mut hints = Hints::connect(receiver).await.map_err(PostgresWire::failure)?;
        hints.driver()?.listen(&probe).await.map_err(PostgresWire::failure)?;
        sender.run(&[format!("NOTIFY {probe}")], &mut results).await?;
        Box::new(sender).close().await;
        let Ok(heard) = timeout(PROBE_TIMEOUT, hints.next()).await else { return Ok(None) };
        heard?;
        let channel = format!("{prefix}changes");
        hints.driver()?.listen(&channel).await.map_err(PostgresWire::failure)?;
        Ok(Some(Box::new(hints) as _))
    };
    timeout(START_TIMEOUT, start).await.unwrap_or_else(|_| Err(lost()))
}

struct Hints(Option<PgListener>);

impl Hints {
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
}

#[async_trait]
impl Listener for Hints {
    async fn next(&mut self) -> Result<Option<String>, Failure> {
        let notification = self.driver()?.try_recv().await.map_err(PostgresWire::failure)?;
        Ok(Some(notification.ok_or_else(lost)?.payload().to_owned()))
    }
}

/// A dropped `PgListener` spawns a task that sends `UNLISTEN`, which never ends on a dead
/// connection. So it is dropped inside a runtime that has shut down, which drops that task and the
/// socket at once.
impl Drop for Hints {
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
