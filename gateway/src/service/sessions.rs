//! Opens, resumes and expires sessions.

use std::{net::IpAddr, sync::Arc, time::Duration};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use tokio::{sync::Notify, time::Instant};

use super::{Arrival, Service, authentication, count_exceeded_limit, unix_millis};
use crate::{
    journal::EntryTimes,
    random,
    tree::{Identities, ZkSession},
    watches::ConnectionId,
    wire::{self, Connect, Password, ZkSessionId},
};

/// The most time that sessions get after an outage, on top of their timeout. kazoo doubles its
/// pause between attempts to connect, up to about this long.
const MAX_EXTRA_TIME: Duration = Duration::from_secs(60);
/// How long a connection may stay without being admitted.
const AUTHENTICATION_TIME: Duration = Duration::from_secs(10);
/// A session outlives its connection, so there may be this many for each allowed connection.
const SESSIONS_PER_CONNECTION: usize = 10;

#[derive(Debug)]
pub(super) struct SessionTimer {
    timeout: Duration,
    /// The session lasts at least until then. Answers on its connection extend that.
    deadline: Instant,
    connection: Option<ConnectionId>,
    /// The address that it counts against. A loaded session has none.
    opened_by: Option<IpAddr>,
}

impl Service {
    /// Decides how much extra time the stored sessions get after a takeover.
    ///
    /// `outage` is the longest that the clients can have been without a gateway, if that is known.
    /// `newest` holds the times of the newest journal entry.
    pub(crate) fn grant_extra_time(
        &mut self,
        outage: Option<Duration>,
        newest: Option<EntryTimes>,
    ) {
        let Some(newest) = newest else { return };
        let now = unix_millis();

        let outage = time_between(newest.written, now).min(outage.unwrap_or(Duration::MAX));
        // Clients may still be in the long pauses that an earlier outage caused.
        let extra = outage
            .saturating_add(time_between(newest.written, newest.extra_time_ends))
            .min(MAX_EXTRA_TIME);
        self.extra_time_ends = now.saturating_add(extra.as_millis().try_into().unwrap_or(0));
    }

    /// Gives every stored session its whole timeout, counted from the end of the extra time.
    pub(crate) fn start_timers(&mut self) {
        let extra = time_between(unix_millis(), self.extra_time_ends);
        let start = Instant::now() + extra.min(MAX_EXTRA_TIME);
        for (&id, &ZkSession { timeout, .. }) in self.tree.sessions() {
            self.timers.insert(
                id,
                SessionTimer {
                    timeout,
                    deadline: start + timeout,
                    connection: None,
                    opened_by: None,
                },
            );
        }
    }

    /// Answers a connection's first frame. `wake` is notified when there is more to collect.
    pub(crate) fn connect(
        &mut self,
        request: &Connect,
        address: IpAddr,
        wake: Arc<Notify>,
    ) -> ConnectionId {
        let id = self.next_connection;
        self.next_connection.0 += 1;
        if self.is_stopping || (request.session.is_none() && !self.has_room_for_a_session(address))
        {
            return id;
        }
        let now = Instant::now();
        let granted = match request.session {
            Some(session) => self.resume(session, request),
            None => Some(self.open_session(request.timeout_millis, address)),
        };
        if let Some(timer) = granted.and_then(|(session, _)| self.timers.get_mut(&session)) {
            timer.deadline = now + timer.timeout;
            if let Some(old) = timer.connection.replace(id) {
                self.connections.abort(old);
            }
        }
        self.connections.add(id, granted.map(|it| it.0), Identities::new(address), wake);
        self.connections.traffic.received += 1;
        let mut frame = Vec::new();
        let reply = granted.map(|(id, session)| (id, session.timeout, session.password));
        wire::put_connected(&mut frame, reply, request.knows_read_only);
        self.connections.send(id, self.tree.zxid(), frame, Some(Arrival { time: now, bytes: 0 }));
        if granted.is_none() {
            self.connections.finish(id);
        }
        id
    }

    /// Forgets a connection that has closed. Its session goes on until its timeout.
    pub(crate) fn disconnect(&mut self, id: ConnectionId) {
        self.watches.remove_connection(id);
        let Some(connection) = self.connections.remove(id) else { return };
        if let Some(timer) = connection.session.and_then(|session| self.timers.get_mut(&session))
            && timer.connection.take_if(|current| *current == id).is_some()
        {
            let since = connection.silent_since(Instant::now());
            timer.deadline = timer.deadline.max(since + timer.timeout);
        }
    }

    /// Ends the sessions whose time is up. `paused` is how long this process has just been unable
    /// to run. That time does not count, since the clients' pings may still be unread.
    pub(crate) fn expire_sessions(&mut self, paused: Duration) {
        let now = Instant::now();
        let (mut expired, mut not_admitted) = (Vec::new(), Vec::new());
        for (&session, timer) in &mut self.timers {
            if let Some(connection) = timer.connection.and_then(|id| self.connections.get(id)) {
                timer.deadline = timer.deadline.max(connection.silent_since(now) + timer.timeout);
                if !authentication::is_admitted(&self.config, &connection.identities)
                    && now > connection.opened + AUTHENTICATION_TIME
                {
                    not_admitted.extend(timer.connection);
                }
            }
            if !paused.is_zero() {
                timer.deadline =
                    timer.deadline.max((timer.deadline + paused).min(now + timer.timeout));
            }
            if timer.deadline < now {
                expired.push(session);
            }
        }
        not_admitted.into_iter().for_each(|id| self.connections.abort(id));
        for session in expired {
            tracing::info!("session {session} has expired");
            metrics::counter!("rollkeep_gateway_sessions_expired_total").increment(1);
            self.end_session_and_connection(session);
        }
    }

    pub(super) fn end_session(&mut self, session: ZkSessionId) {
        if let Some(address) = self.timers.remove(&session).and_then(|timer| timer.opened_by) {
            self.sessions_by_address.remove(address);
        }
        let effects = self.tree.end_session(session);
        self.record(effects);
    }

    fn end_session_and_connection(&mut self, session: ZkSessionId) {
        if let Some(id) = self.timers.get(&session).and_then(|timer| timer.connection) {
            self.connections.abort(id);
        }
        self.end_session(session);
    }

    fn has_room_for_a_session(&self, address: IpAddr) -> bool {
        let limit = |connections: usize| connections.saturating_mul(SESSIONS_PER_CONNECTION);
        let has_room = self.timers.len() < limit(self.config.max_connections)
            && self.sessions_by_address.of(address)
                < limit(self.config.max_connections_per_address);
        if !has_room {
            tracing::debug!("refusing a session from {address}, because there are too many");
            count_exceeded_limit("sessions");
        }
        has_room
    }

    fn open_session(&mut self, asked_millis: i32, address: IpAddr) -> (ZkSessionId, ZkSession) {
        let asked = Duration::from_millis(asked_millis.try_into().unwrap_or(0));
        let timeout = asked.clamp(self.config.min_session_timeout, self.config.max_session_timeout);
        let session = ZkSession { timeout, password: Password(random::bytes()) };
        // Ids are positive, because ZooKeeper marks containers and TTL nodes with negative owners.
        let id = loop {
            let id = ZkSessionId(i64::from_ne_bytes(random::bytes()) & i64::MAX);
            if id.0 != 0 && !self.tree.sessions().contains_key(&id) {
                break id;
            }
        };
        let deadline = Instant::now() + timeout;
        self.timers.insert(
            id,
            SessionTimer { timeout, deadline, connection: None, opened_by: Some(address) },
        );
        self.sessions_by_address.add(address);
        let effects = self.tree.open_session(id, session);
        self.record(effects);
        (id, session)
    }

    fn resume(&mut self, id: ZkSessionId, request: &Connect) -> Option<(ZkSessionId, ZkSession)> {
        let session = *self.tree.sessions().get(&id)?;
        verify_slices_are_equal(&session.password.0, &request.password).ok()?;
        let (seen, committed) = (request.last_zxid_seen, self.connections.committed());
        if seen > committed {
            tracing::warn!(
                "ending session {id}: its client has seen zxid {seen}, but the store has only \
                 reached {committed}. If the store was restored from a backup, start one gateway \
                 with --restored"
            );
            self.end_session_and_connection(id);
            return None;
        }
        Some((id, session))
    }
}

/// The time between two moments, given in milliseconds. It is zero if `to` is the earlier one.
fn time_between(from: i64, to: i64) -> Duration {
    Duration::from_millis(to.saturating_sub(from).try_into().unwrap_or(0))
}
