use std::{error::Error as StdError, fmt, sync::Arc};

use crate::key::Key;

/// A result with Rollkeep's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, to match on.
///
/// A write that fails with any kind but [`OutcomeUnknown`](Self::OutcomeUnknown) was not applied
/// and never will be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A key, value or transaction that not every store can hold.
    InvalidInput,
    /// A wrong setting, a missing database or table, or a set-up that cannot keep the contract.
    Config,
    /// Wrong credentials, a certificate that is not trusted, or missing rights.
    Denied,
    /// The store holds data in a format that this release does not know.
    Incompatible,
    /// The registry has moved to another store, or a move into this one has not finished.
    Moved,
    /// The store could not be reached, or did not answer in time. Trying again is safe.
    Unavailable,
    /// A write was sent and no answer came: it may or may not have been applied.
    OutcomeUnknown,
    /// The store no longer has the session. Back ends report this, and the client recovers.
    SessionExpired,
    /// A condition did not hold: the key exists, is absent or has another version.
    ConditionFailed,
    /// The write would put a key below an ephemeral one, or delete or make ephemeral a key that
    /// has descendants.
    TreeRule,
    /// The lock, registration or membership that the call relies on is no longer held.
    Lost,
    /// A stored value is not the text or JSON that was asked for.
    Decode,
    /// The client was closed, or gave up on the store as its disconnect strategy says.
    Closed,
    /// The store refused for a reason of its own, such as a full disk.
    Store,
    /// The store, or its back end, does not offer what was asked for.
    Unsupported,
}

/// A failure, with its kind and what is known of where it happened.
///
/// Its text is one whole message, the underlying cause included. It never holds a secret.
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
    /// An error of this kind. The message starts in lower case and has no final full stop.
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

    /// Adds the underlying error, whose text then follows the message.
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
    pub fn unknown_as_unavailable(self) -> Self {
        if self.kind() != ErrorKind::OutcomeUnknown {
            return self;
        }
        Self::new(ErrorKind::Unavailable, "a request went unanswered").with_source(self)
    }

    /// What went wrong.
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

/// The kind and the text, since this is what `unwrap` and a failed `main` print.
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
