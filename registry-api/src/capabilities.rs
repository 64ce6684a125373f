use std::time::Duration;

/// The ways in which one store may differ from the others.
///
/// The conformance suite reads these to choose its cases and how long it waits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Whether a watch may merge changes. If so, several quick changes to a key may be reported as
    /// one, a short-lived key may not be reported, and changes to different keys may arrive out of
    /// order. Each key's changes still arrive in order, and a subscriber still ends up with the
    /// store's content.
    pub merges_changes: bool,
    /// The shortest session timeout that the store grants with its usual settings.
    pub shortest_timeout: Duration,
    /// How much longer than its timeout plus one heartbeat interval the store may keep a dead
    /// session.
    pub expiry_slack: Duration,
    /// Whether the back end implements [`put_with_ttl`](crate::Registry::put_with_ttl). A server on
    /// which the feature is turned off may still refuse the call.
    pub has_ttl: bool,
    /// How long the store may keep a key after its time to live is over, while a client is
    /// connected.
    pub ttl_slack: Duration,
    /// Whether the back end implements [`history`](crate::Registry::history).
    pub has_history: bool,
    /// Whether the back end implements [`end_session`](crate::Registry::end_session).
    pub ends_other_sessions: bool,
}

impl Capabilities {
    /// Declares that watches may merge changes.
    #[must_use]
    pub fn with_merged_changes(self) -> Self {
        Self { merges_changes: true, ..self }
    }

    /// Declares the shortest session timeout.
    #[must_use]
    pub fn with_shortest_timeout(self, shortest_timeout: Duration) -> Self {
        Self { shortest_timeout, ..self }
    }

    /// Declares how late the store may be in ending a dead session.
    #[must_use]
    pub fn with_expiry_slack(self, expiry_slack: Duration) -> Self {
        Self { expiry_slack, ..self }
    }

    /// Declares that keys can have a time to live, and how late the store may be in removing them.
    #[must_use]
    pub fn with_ttl(self, ttl_slack: Duration) -> Self {
        Self { has_ttl: true, ttl_slack, ..self }
    }

    /// Declares that past changes can be read.
    #[must_use]
    pub fn with_history(self) -> Self {
        Self { has_history: true, ..self }
    }

    /// Declares that one session can end another.
    #[must_use]
    pub fn with_ending_other_sessions(self) -> Self {
        Self { ends_other_sessions: true, ..self }
    }
}
