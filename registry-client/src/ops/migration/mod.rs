//! Moves a running cluster to another store. See [`Migration`].

mod copy;
mod expiring;
mod migrator;
mod readiness;

use std::time::Duration;

use futures::Stream;
use rollkeep_api::{Error, ErrorKind, Result, Setting};

use self::migrator::Migrator;
use crate::{Client, Config, Resolved};

/// Moves a namespace from one store (the source) to another (the target), while its clients keep
/// running.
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
///
/// Every client must already have the target in its setting `registry.next`. For a client, the
/// migration looks like one lost session: it loses its locks, its writes wait for a moment, and it
/// publishes its registrations again in the target.
///
/// If the migration fails before [`Step::Decided`], the cluster stays on the source, and you can
/// try again. If it fails after that step, the clients complete the move by themselves. The data in
/// the source is not deleted.
///
/// A key with a time to live lasts at least as long in the target as it would have in the source.
/// If the source has such a key and the target does not support them, the migration is refused.
#[derive(Debug, Clone)]
#[must_use = "a migration does nothing until it is run"]
pub struct Migration {
    source: Config,
    /// `None` for the source's `next`.
    target: Option<Config>,
    is_dry_run: bool,
}

/// A step that a [`Migration`] has finished. The steps come in the order in which they are listed
/// here.
#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Step {
    /// The target is empty, and every client has it as `registry.next` and can reach it. A dry run
    /// ends here.
    #[non_exhaustive]
    Checked {
        /// How many clients will move.
        clients: usize,
    },
    /// The persistent entries have been copied. The clients are still using the source.
    #[non_exhaustive]
    Copied {
        /// How many entries were copied.
        entries: usize,
    },
    /// The source is frozen: the clients have been told to stop writing and to give up their locks.
    Frozen,
    /// Every client has stopped writing and given up its locks, or its session has ended.
    Acknowledged,
    /// The changes since the first copy have been copied too. The target has been read back, and it
    /// matches the source.
    #[non_exhaustive]
    Verified {
        /// How many entries were copied, including the keys with a time to live.
        entries: usize,
    },
    /// The source is marked as moved. The migration can no longer be undone.
    Decided,
    /// Clients can now use the target.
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
    /// Prepares a migration from `source` to `target`. Each is a URL or a [`Config`].
    pub fn new(source: impl Into<Config>, target: impl Into<Config>) -> Self {
        Self { source: source.into(), target: Some(target.into()), is_dry_run: false }
    }

    /// Prepares a migration to the store that `source` names in `registry.next`. So you can pass
    /// the same configuration that the clients use.
    pub fn to_next(source: impl Into<Config>) -> Self {
        Self { source: source.into(), target: None, is_dry_run: false }
    }

    /// Makes the migration stop after [`Step::Checked`], and leave both stores as they were.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Runs the migration, and reports each finished step as an item of a stream. The migration
    /// advances only while you read the stream. Read it without delay, because the clients cannot
    /// write from [`Step::Frozen`] until [`Step::Decided`].
    ///
    /// If a check fails, for example because the target is not empty, the error has the kind
    /// [`ConditionFailed`](ErrorKind::ConditionFailed). If an earlier run failed after
    /// [`Step::Decided`], running the migration again completes it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the stream has the same effect as a failure. Before [`Step::Decided`], the cluster
    /// stays on the source. After it, the clients complete the move.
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
        let unset =
            || Error::new(ErrorKind::Config, "the migration has no target: set registry.next");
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
