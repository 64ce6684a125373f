//! One key as a typed setting that follows the store.

use std::{fmt, sync::Arc};

use rollkeep_api::{Bytes, Entry, Error, Event, IntoKey, Key, Result, Scope, Version};
use serde::de::DeserializeOwned;

use crate::{Client, input, primitives::subscription::LocalCopy};

/// The latest valid value of one key, decoded from JSON and kept current in the background.
///
/// | the key | [`get`](Self::get) returns |
/// |---|---|
/// | holds a `T` | that value |
/// | is absent, or was deleted | the default |
/// | holds anything else | what it returned before; [`decode_error`](Self::decode_error) says why |
///
/// Reading it makes no call to the store. It lags a little. While changes cannot reach it, it
/// keeps its value, and [`stale_reason`](Self::stale_reason) says why. Clones share the value.
pub struct LiveValue<T> {
    key: Key,
    copy: LocalCopy<Decoded<T>>,
    /// The last [`Decoded::changes`] that [`Self::changed`] has reported.
    changes_reported: u64,
}

impl Client {
    /// Follows a key that holds a `T` as JSON. It returns once the present value is read.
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
    /// The call only reads, and leaves nothing behind if it is dropped.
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
    /// The key that is followed.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The latest valid value, or the default.
    pub fn get(&self) -> Arc<T> {
        self.copy.read(|decoded| decoded.value().clone())
    }

    /// Waits until [`get`](Self::get) may return another value than at the last wait, or than when
    /// the handle was made. Fails once the client has ended.
    ///
    /// A value that cannot be decoded is no change. Neither is a write of the same bytes.
    ///
    /// # Cancel safety
    ///
    /// A dropped call misses no change.
    pub async fn changed(&mut self) -> Result<()> {
        loop {
            let changes = self.copy.read(|decoded| decoded.changes);
            if std::mem::replace(&mut self.changes_reported, changes) != changes {
                return Ok(());
            }
            self.copy.changed().await?;
        }
    }

    /// Why the key's present value is ignored; `None` if it is valid or absent. Each ignored value
    /// is also logged as a warning. The error can quote a part of the value, but the warning does
    /// not.
    pub fn decode_error(&self) -> Option<Error> {
        self.copy.read(|decoded| decoded.error.clone())
    }

    /// Completes as soon as there is a [`decode_error`](Self::decode_error), and returns it. If the
    /// client ends first, it returns the reason for that.
    ///
    /// # Cancel safety
    ///
    /// The future only waits.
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

    /// Why the value may be out of date, as for a [`Mirror`](crate::Mirror::stale_reason).
    pub fn stale_reason(&self) -> Option<Error> {
        self.copy.stale_reason()
    }

    /// Completes as soon as there is a [`stale_reason`](Self::stale_reason), and returns it.
    ///
    /// # Cancel safety
    ///
    /// The future only waits.
    pub fn stale(&self) -> impl Future<Output = Error> + use<T> {
        self.copy.clone().stale()
    }
}

impl<T> Clone for LiveValue<T> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), copy: self.copy.clone(), ..*self }
    }
}

/// It leaves the value out, since a setting may hold a secret.
impl<T> fmt::Debug for LiveValue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveValue").field("key", &self.key).finish_non_exhaustive()
    }
}

struct Decoded<T> {
    default: Arc<T>,
    /// `None` while the default applies.
    good: Option<GoodValue<T>>,
    /// The good value before the last event, if that was a removal, and when its key was created.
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
