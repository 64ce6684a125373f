use std::{error::Error as StdError, fmt, sync::Arc};

use crate::key::Key;

/// A result with Rollkeep's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind of an [`Error`]. Match on it to decide what to do.
///
/// If a write fails with any kind other than [`OutcomeUnknown`](Self::OutcomeUnknown), it was not
/// applied and never will be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is not valid. For example, a key, a value or a transaction exceeds the
    /// [`limits`](crate::limits).
    InvalidInput,
    /// A setting is wrong, a database or table is missing, or the store is set up in a way that
    /// would break Rollkeep's guarantees.
    Config,
    /// The credentials are wrong, a certificate is not trusted, or the client lacks a right. A
    /// read-only client's writes also fail with this kind.
    Denied,
    /// The store holds data in a format that this release does not know.
    Incompatible,
    /// The registry was migrated to another store, or a migration into this store has not finished.
    Moved,
    /// The store could not be reached, or did not answer in time. Trying again is safe.
    Unavailable,
    /// A write was sent, but no answer came. It may or may not have been applied.
    OutcomeUnknown,
    /// The store no longer has the session. A back end reports this to the client, which then opens
    /// a new session.
    SessionExpired,
    /// A condition did not hold: the key exists, is absent or has another version.
    ConditionFailed,
    /// The write would put a key below an ephemeral key. Or it would delete a key that has
    /// descendants, or make such a key ephemeral.
    TreeRule,
    /// The lock, registration or membership that the call relies on is no longer held.
    Lost,
    /// A stored value is not the text or JSON that was asked for.
    Decode,
    /// The client has ended. It was closed, or it gave up on the store as its disconnect strategy
    /// says, or its tasks can no longer run.
    Closed,
    /// The store refused the request for a reason of its own, such as a full disk.
    Store,
    /// The store or its back end does not have this feature.
    Unsupported,
}

/// An error from Rollkeep. It has a [kind](Self::kind), and names the operation, the key and the
/// back end where they are known.
///
/// Its `Display` text is the complete message, including the underlying cause. It never contains a
/// secret.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    operation: Option<&'static str>,
    key: Option<Key>,
    backend: Option<String>,
    source: Option<Arc<dyn StdError + Send + Sync>>,
}

impl Error {
    /// Creates an error of this kind. Start the message in lower case, and do not end it with a
    /// full stop.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            operation: None,
            key: None,
            backend: None,
            source: None,
        }))
    }

    /// Adds the underlying error. Its text is shown after the message.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        self.0.source = Some(source.into().into());
        self
    }

    /// Names the call that failed.
    #[must_use]
    pub fn with_operation(mut self, operation: &'static str) -> Self {
        self.0.operation = Some(operation);
        self
    }

    /// Names the key that the failure is about.
    #[must_use]
    pub fn with_key(mut self, key: Key) -> Self {
        self.0.key = Some(key);
        self
    }

    /// Names the back end.
    #[must_use]
    pub fn with_backend(mut self, backend: impl Into<String>) -> Self {
        self.0.backend = Some(backend.into());
        self
    }

    /// Turns [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) into
    /// [`Unavailable`](ErrorKind::Unavailable), and leaves every other kind as it is.
    ///
    /// Use it only for a write that is safe to send again, because applying it twice has the same
    /// effect as applying it once.
    ///
    /// ```
    /// # use rollkeep_api::{Error, ErrorKind};
    /// let kind_after = |kind| Error::new(kind, "it failed").unknown_as_unavailable().kind();
    /// assert_eq!(kind_after(ErrorKind::OutcomeUnknown), ErrorKind::Unavailable);
    /// assert_eq!(kind_after(ErrorKind::Denied), ErrorKind::Denied);
    /// ```
    #[must_use]
    #[doc(hidden)]
    pub fn unknown_as_unavailable(self) -> Self {
        if self.kind() != ErrorKind::OutcomeUnknown {
            return self;
        }
        Self::new(ErrorKind::Unavailable, "the store did not answer a request").with_source(self)
    }

    /// The kind of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether making the same call again is safe, and may succeed once the store can be reached.
    ///
    /// It is false for [`OutcomeUnknown`](ErrorKind::OutcomeUnknown), because that write may have
    /// been applied. Repeat such a write only if applying it twice does no harm.
    ///
    /// ```
    /// use rollkeep_api::{Error, ErrorKind};
    ///
    /// let is_retryable = |kind| Error::new(kind, "it failed").is_retryable();
    /// assert!(is_retryable(ErrorKind::Unavailable));
    /// assert!(!is_retryable(ErrorKind::OutcomeUnknown));
    /// assert!(!is_retryable(ErrorKind::Denied));
    /// ```
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind(), ErrorKind::Unavailable | ErrorKind::SessionExpired)
    }

    /// The call that failed, such as `put`.
    pub fn operation(&self) -> Option<&'static str> {
        self.0.operation
    }

    /// The key that the failure is about.
    pub fn key(&self) -> Option<&Key> {
        self.0.key.as_ref()
    }

    /// The name of the back end.
    pub fn backend(&self) -> Option<&str> {
        self.0.backend.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let backend = self.backend().map(|name| format!("({name})"));
        let place = [self.operation(), self.key().map(Key::as_str), backend.as_deref()];
        let place: Vec<&str> = place.into_iter().flatten().collect();
        if !place.is_empty() {
            write!(f, "{}: ", place.join(" "))?;
        }
        f.write_str(&self.0.message)?;
        match &self.0.source {
            Some(source) => write!(f, ": {source}"),
            None => Ok(()),
        }
    }
}

/// Shows the kind and the message, because `unwrap` and a failed `main` print the `Debug` text.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }
}
