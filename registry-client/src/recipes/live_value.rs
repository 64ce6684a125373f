//! Follows one key that holds a setting as JSON.

use std::{fmt, sync::Arc};

use rollkeep_api::{Bytes, Entry, Error, Event, IntoKey, Key, Result, Scope, Version};
use serde::de::DeserializeOwned;

use crate::{Client, input, primitives::subscription::LocalCopy};

/// A setting that is stored in one key as JSON. The client keeps a decoded copy, and updates it in
/// the background. [`Client::live_value`] creates it.
///
/// | if the key | [`get`](Self::get) returns |
/// |---|---|
/// | holds a valid `T` | that value |
/// | does not exist | the default |
/// | holds anything else | the same as before, and [`decode_error`](Self::decode_error) says why |
///
/// Reading the value does not contact the store, so the value can be slightly out of date. If the
/// client cannot receive changes, it keeps the last value, and [`stale_reason`](Self::stale_reason)
/// says why. Clones share one copy of the value.
pub struct LiveValue<T> {
    key: Key,
    copy: LocalCopy<Decoded<T>>,
    /// The last [`Decoded::changes`] that [`Self::changed`] has reported.
    changes_reported: u64,
}

impl Client {
    /// Follows a key that holds a `T` as JSON, and returns once it has read the current value.
    /// `default` is used while the key does not exist.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = rollkeep::Client::connect("memory:").await?;
    /// let mut limit = client.live_value::<u32>("/settings/limit", 10).await?;
    /// assert_eq!(*limit.get(), 10);
    /// client.put("/settings/limit", "25").await?;
    /// limit.changed().await?;
    /// assert_eq!(*limit.get(), 25);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn live_value<T>(&self, key: impl IntoKey, default: T) -> Result<LiveValue<T>>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let key = self.context("subscribe", None, input::key(key))?;
        let decoded = Decoded::new(default);
        let copy = LocalCopy::start(self, &key, Scope::Key, decoded, Decoded::apply).await?;
        let changes_reported = copy.read(|decoded| decoded.changes);
        Ok(LiveValue { key, copy, changes_reported })
    }
}

impl<T> LiveValue<T> {
    /// The key that holds the setting.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Returns the latest valid value, or the default if there is none.
    pub fn get(&self) -> Arc<T> {
        self.copy.read(|decoded| decoded.value().clone())
    }

    /// Waits until the value of [`get`](Self::get) may have changed. If it has changed since the
    /// previous call, or since this handle was created, the call returns at once. Fails once the
    /// client has ended.
    ///
    /// Writing the same bytes again does not count as a change. Neither does writing a value that
    /// cannot be decoded.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, no change is missed: the next call reports it.
    pub async fn changed(&mut self) -> Result<()> {
        loop {
            let changes = self.copy.read(|decoded| decoded.changes);
            if std::mem::replace(&mut self.changes_reported, changes) != changes {
                return Ok(());
            }
            self.copy.changed().await?;
        }
    }

    /// Returns the error if the key's current value cannot be decoded, and is therefore ignored.
    /// Returns `None` if the value is valid or the key does not exist.
    ///
    /// The client also logs a warning for each value that it ignores. The error may quote a part of
    /// the value, but the warning never does.
    pub fn decode_error(&self) -> Option<Error> {
        self.copy.read(|decoded| decoded.error.clone())
    }

    /// Waits until there is a [`decode_error`](Self::decode_error), and returns it. If the client
    /// ends first, the future returns the reason why it ended.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, so it can be dropped at any time.
    pub fn decode_failed(&self) -> impl Future<Output = Error> + use<T> {
        let mut live = self.clone();
        async move {
            loop {
                if let Some(error) = live.decode_error() {
                    return error;
                }
                if let Err(reason) = live.copy.changed().await {
                    return reason;
                }
            }
        }
    }

    /// Returns the reason why the value may be out of date, or `None` while changes are arriving.
    /// It works like [`Mirror::stale_reason`](crate::Mirror::stale_reason).
    pub fn stale_reason(&self) -> Option<Error> {
        self.copy.stale_reason()
    }

    /// Waits until there is a [`stale_reason`](Self::stale_reason), and returns it.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, so it can be dropped at any time.
    pub fn stale(&self) -> impl Future<Output = Error> + use<T> {
        self.copy.clone().stale()
    }
}

impl<T> Clone for LiveValue<T> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), copy: self.copy.clone(), ..*self }
    }
}

/// The output does not include the value, because a setting may hold a secret.
impl<T> fmt::Debug for LiveValue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveValue").field("key", &self.key).finish_non_exhaustive()
    }
}

struct Decoded<T> {
    default: Arc<T>,
    /// `None` while the default applies.
    good: Option<GoodValue<T>>,
    /// Set if the last event was a removal: the version at which the removed key was created, and
    /// its last good value.
    removed: Option<(Version, GoodValue<T>)>,
    error: Option<Error>,
    /// How often the value has changed.
    changes: u64,
}

struct GoodValue<T> {
    value: Arc<T>,
    json: Bytes,
}

impl<T> Decoded<T> {
    fn new(default: T) -> Self {
        Self { default: default.into(), good: None, removed: None, error: None, changes: 0 }
    }

    fn value(&self) -> &Arc<T> {
        self.good.as_ref().map_or(&self.default, |good| &good.value)
    }
}

impl<T: DeserializeOwned> Decoded<T> {
    fn apply(&mut self, event: Event) {
        match event {
            Event::Added { entry, .. } | Event::Updated { entry, .. } => self.write(entry),
            Event::Removed { entry, .. } => {
                self.removed = self.good.take().map(|good| (entry.created, good));
                self.changes += u64::from(self.removed.is_some());
                self.error = None;
            }
            _ => {}
        }
    }

    fn write(&mut self, entry: Entry) {
        // A change of owner is reported as a removal and an addition, but deletes nothing.
        if let Some((_, good)) =
            self.removed.take().filter(|(created, _)| *created == entry.created)
        {
            self.good = Some(good);
            self.changes += 1;
        }
        self.error = None;
        if self.good.as_ref().is_some_and(|good| good.json == entry.value) {
            return;
        }
        match entry.json::<T>() {
            Ok(value) => {
                self.good = Some(GoodValue { value: value.into(), json: entry.value });
                self.changes += 1;
            }
            Err(error) => {
                // The error can quote the value, and a setting may hold a secret.
                tracing::warn!(
                    key = %entry.key,
                    version = %entry.version,
                    "a setting's new value is ignored, because it cannot be decoded",
                );
                self.error = Some(error);
            }
        }
    }
}
