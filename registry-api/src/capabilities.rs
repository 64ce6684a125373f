use std::time::Duration;

/// The ways in which a store may differ from the others. The conformance suite scales by them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// Quick changes to a key may merge, a short-lived key may go unseen, and order across keys
    /// is not kept. Each key's events are still in order, and the view converges.
    pub merges_changes: bool,
    /// The shortest session timeout that the store grants with its usual settings.
    pub shortest_timeout: Duration,
    /// How long after its timeout and one heartbeat interval a dead session may linger.
    pub expiry_slack: Duration,
    /// The back end implements [`put_with_ttl`](crate::Registry::put_with_ttl). A server on which
    /// the feature is turned off may still refuse it.
    pub has_ttl: bool,
    /// How long after its time to live a key may linger, while a client is connected.
    pub ttl_slack: Duration,
    /// The back end implements [`history`](crate::Registry::history).
    pub has_history: bool,
    /// The back end implements [`end_session`](crate::Registry::end_session).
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

    /// Declares how long a dead session may linger.
    #[must_use]
    pub fn with_expiry_slack(self, expiry_slack: Duration) -> Self {
        Self { expiry_slack, ..self }
    }

    /// Declares that keys can have a time to live, and how long an expired key may linger.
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
