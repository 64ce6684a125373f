//! Sends a commit's hint, unless no reader follows the changed keys.
//!
//! A listening reader holds a shared advisory lock for each digest that it follows. A writer that
//! gets the exclusive locks of all its digests knows that nobody has to be woken. It keeps them
//! until it commits, so a reader that starts to follow one of them waits for this commit.
//!
//! A connection's own locks never stand in its way. So a reader gets no hint for a commit that is
//! made on the connection on which it holds its locks.

/// The hint is sent without asking for locks in three cases:
///
/// - It is `*`.
/// - It has more than 128 digests, whose locks would take too much of the server's lock table.
/// - A session of release 0.1.0 is open, whose reader takes no locks. Only those have ids of 2^46
///   or more. `max` reads one entry of the index, while `EXISTS` could scan the table.
pub(crate) const ANNOUNCE: &str = "\
    SELECT pg_notify('{p}changes', hint) FROM (SELECT '{h}'::text) AS given (hint)
    WHERE CASE
        WHEN hint = '*' OR cardinality(string_to_array(hint, ' ')) > 128 THEN true
        WHEN (SELECT max(id) FROM {t}client_heartbeat) >= 70368744177664 THEN true
        ELSE EXISTS (
            SELECT FROM unnest(string_to_array(hint, ' ')) AS digest
            WHERE NOT pg_try_advisory_xact_lock(
                hashtext('{p}changes'), ('x' || lpad(digest, 8, '0'))::bit(32)::integer))
        END";
