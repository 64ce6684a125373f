//! Moving a running cluster to another store.

mod copy;
mod expiring;
mod migrator;
mod readiness;

use std::time::Duration;

use futures::Stream;
use rollkeep_api::{Error, ErrorKind, Result, Setting};

use self::migrator::Migrator;
use crate::{Client, Config, Resolved};

/// Moves a namespace to another store, and its running clients with it.
///
/// Every client must name the target in `registry.next` beforehand. They see the move as one lost
/// session: locks are lost, writes wait a moment, and registrations are published in the target.
/// Until [`Step::Decided`], any failure leaves the cluster on the source, and the move can be tried
/// again; after it, the clients complete the move by themselves. The source's data stays.
///
/// A key with a time to live moves with at least the time that it has left. If the target cannot
/// hold such keys, the move is refused while the source has one.
///
/// ```
/// # use rollkeep::{Client, Config, migration::Migration};
/// use futures::TryStreamExt;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
///
/// let client = Client::connect(Config::from("memory:old").set("next", "memory:new")).await?;
/// client.put("/settings/mode", "fast").await?;
///
/// let mut steps = Migration::new("memory:old", "memory:new").run();
/// while let Some(step) = steps.try_next().await? {
///     println!("{step}");
/// }
/// assert!(client.exists("/settings/mode").await?);
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a migration does nothing until it is run"]
pub struct Migration {
    source: Config,
    /// `None` for the source's `next`.
    target: Option<Config>,
    is_dry_run: bool,
}

/// A part of a [`Migration`] that is done. They come in this order.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// The target is empty, and every client knows and reaches it. A dry run ends here.
    #[non_exhaustive]
    Checked {
        /// How many clients will move.
        clients: usize,
    },
    /// The persistent entries are copied, while the cluster still runs.
    #[non_exhaustive]
    Copied {
        /// How many.
        entries: usize,
    },
    /// The source is frozen, and the clients are told to stop.
    Frozen,
    /// Every client has stopped writing and given up its locks, or its session has ended.
    Acknowledged,
    /// The last changes are copied, and the target is read back and found equal.
    #[non_exhaustive]
    Verified {
        /// How many entries were copied, including the keys with a time to live.
        entries: usize,
    },
    /// The source is marked as moved. The migration can no longer be undone.
    Decided,
    /// The target is open.
    #[non_exhaustive]
    Completed {
        /// The time since the source was frozen.
        #[serde(rename = "frozen_seconds", serialize_with = "crate::seconds::serialize")]
        frozen_for: Duration,
    },
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Checked { clients } => {
                write!(f, "checked: the target is empty; clients that reach it: {clients}")
            }
            Self::Copied { entries } => write!(f, "copied: entries: {entries}"),
            Self::Frozen => f.write_str("frozen: waiting for the clients to stop"),
            Self::Acknowledged => f.write_str("acknowledged: no client writes or holds a lock"),
            Self::Verified { entries } => {
                write!(f, "verified: entries equal in both stores: {entries}")
            }
            Self::Decided => f.write_str("decided: the registry has moved"),
            Self::Completed { frozen_for } => {
                write!(f, "completed: the target is open, after {frozen_for:.2?}")
            }
        }
    }
}

impl Migration {
    /// A move between the stores that two URLs or configurations name.
    pub fn new(source: impl Into<Config>, target: impl Into<Config>) -> Self {
        Self { source: source.into(), target: Some(target.into()), is_dry_run: false }
    }

    /// A move to the store that a configuration names in `registry.next`, as the clients' does.
    pub fn to_next(source: impl Into<Config>) -> Self {
        Self { source: source.into(), target: None, is_dry_run: false }
    }

    /// Stops after [`Step::Checked`], leaving both stores as they were.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Runs the migration as the stream is read. Keep reading without delay: the cluster cannot
    /// write from [`Step::Frozen`] to [`Step::Decided`].
    ///
    /// A refusal, such as a target that is not empty, is an error of the kind
    /// [`ConditionFailed`](ErrorKind::ConditionFailed). Run again after a decision, it completes
    /// the move.
    ///
    /// # Cancel safety
    ///
    /// Dropping the stream is like any other failure: before [`Step::Decided`] the cluster stays on
    /// the source, and after it the clients complete the move.
    pub fn run(self) -> impl Stream<Item = Result<Step>> + Send + Unpin + 'static {
        Box::pin(async_stream::try_stream! {
            let (source, target) = self.resolve()?;
            let source = Client::connect_as_migrator(source).await?;
            let target = Client::connect_as_migrator(target).await;
            let mut outcome = target.as_ref().map(drop).map_err(Clone::clone);
            if let Ok(target) = &target {
                for await step in Migrator::new(&source, target).steps(self.is_dry_run) {
                    match step {
                        Ok(step) => yield step,
                        Err(error) => outcome = Err(error),
                    }
                }
            }
            // Closing the session ends the freeze after a failure, so it comes before the error is
            // returned.
            let _ = source.close().await;
            if let Ok(target) = target {
                let _ = target.close().await;
            }
            outcome?;
        })
    }

    /// The source, and the target.
    fn resolve(&self) -> Result<(Resolved, Resolved)> {
        let source = for_migrator(&self.source, "").resolve()?;
        let target = match &self.target {
            Some(target) => Some(for_migrator(target, "").resolve()?),
            None if source.next().is_none() => None,
            None => for_migrator(&self.source, "next.").resolve()?.next().cloned(),
        };
        let unset = || Error::new(ErrorKind::Config, "no target is named: set registry.next");
        Ok((source, target.ok_or_else(unset)?))
    }
}

/// Gives the migrator a short session timeout, because a freeze lasts that long after the migrator
/// is killed.
fn for_migrator(config: &Config, block: &str) -> Config {
    let key = |setting: Setting| format!("{block}{}", setting.name);
    config
        .clone()
        .set(&key(Setting::HEARTBEAT_INTERVAL), "1s")
        .set(&key(Setting::SESSION_TIMEOUT), "6s")
        .set(&key(Setting::DISCONNECT_STRATEGY), "waiting")
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::ConditionFailed, message).with_operation("migrate")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_store_is_opened_with_a_short_session_too() {
        let source = Config::from("memory:old").without_environment();
        let error = Migration::to_next(source.clone()).resolve().unwrap_err();
        assert!(error.to_string().contains("set registry.next"), "{error}");

        let moving = Migration::to_next(source.set("next", "memory:new?session-timeout=1m"));
        let (_, target) = moving.resolve().unwrap();
        assert_eq!(target.settings().url().unwrap().unwrap().path(), "new");
        assert_eq!(target.settings().text(&Setting::SESSION_TIMEOUT), Some("6s"));
    }

    #[test]
    fn a_step_has_plain_numbers_in_json() {
        let step = Step::Completed { frozen_for: Duration::from_millis(1500) };
        let json = serde_json::to_string(&step).unwrap();
        assert_eq!(json, r#"{"step":"completed","frozen_seconds":1.5}"#);
    }
}
