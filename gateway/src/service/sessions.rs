//! Opens, resumes and expires sessions.

use std::{net::IpAddr, sync::Arc, time::Duration};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use tokio::{sync::Notify, time::Instant};

use super::{Arrival, Service};
use crate::{
    random,
    tree::{Identities, ZkSession},
    watches::ConnectionId,
    wire::{self, Connect, Password, ZkSessionId},
};

#[derive(Debug)]
pub(super) struct SessionTimer {
    timeout: Duration,
    /// The session lasts at least until then. Answers on its connection extend that.
    deadline: Instant,
    connection: Option<ConnectionId>,
}

impl Service {
    /// Gives every stored session its whole timeout and this much more.
    pub(crate) fn start_timers(&mut self, extra: Duration) {
        let start = Instant::now() + extra;
        for (&id, &ZkSession { timeout, .. }) in self.tree.sessions() {
            self.timers
                .insert(id, SessionTimer { timeout, deadline: start + timeout, connection: None });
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
        if self.is_stopping {
            return id;
        }
        let now = Instant::now();
        let granted = match request.session {
            Some(session) => self.resume(session, request),
            None => Some(self.open_session(request.timeout_millis)),
        };
        if let Some((session, ZkSession { timeout, .. })) = granted {
            let timer = SessionTimer { timeout, deadline: now + timeout, connection: Some(id) };
            if let Some(old) = self.timers.insert(session, timer).and_then(|old| old.connection) {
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
            let since =
                if connection.awaits_an_answer() { Instant::now() } else { connection.last_answer };
            timer.deadline = timer.deadline.max(since + timer.timeout);
        }
    }

    /// Ends the sessions whose time is up. `paused` is how long this process has just been unable
    /// to run. That time does not count, since the clients' pings may still be unread.
    pub(crate) fn expire_sessions(&mut self, paused: Duration) {
        let now = Instant::now();
        let mut expired = Vec::new();
        for (&session, timer) in &mut self.timers {
            if let Some(connection) = timer.connection.and_then(|id| self.connections.get(id)) {
                let since =
                    if connection.awaits_an_answer() { now } else { connection.last_answer };
                timer.deadline = timer.deadline.max(since + timer.timeout);
            }
            if !paused.is_zero() {
                timer.deadline =
                    timer.deadline.max((timer.deadline + paused).min(now + timer.timeout));
            }
            if timer.deadline < now {
                expired.push(session);
            }
        }
        for session in expired {
            tracing::info!("session {session} has expired");
            metrics::counter!("rollkeep_gateway_sessions_expired_total").increment(1);
            self.end_session_and_connection(session);
        }
    }

    pub(super) fn end_session(&mut self, session: ZkSessionId) {
        self.timers.remove(&session);
        let effects = self.tree.end_session(session);
        self.record(effects);
    }

    fn end_session_and_connection(&mut self, session: ZkSessionId) {
        if let Some(id) = self.timers.get(&session).and_then(|timer| timer.connection) {
            self.connections.abort(id);
        }
        self.end_session(session);
    }

    fn open_session(&mut self, asked_millis: i32) -> (ZkSessionId, ZkSession) {
        let asked = Duration::from_millis(asked_millis.try_into().unwrap_or(0));
        let timeout =
            asked.clamp(self.settings.min_session_timeout, self.settings.max_session_timeout);
        let session = ZkSession { timeout, password: Password(random::bytes()) };
        // Ids are positive, because ZooKeeper marks containers and TTL nodes with negative owners.
        let id = loop {
            let id = ZkSessionId(i64::from_ne_bytes(random::bytes()) & i64::MAX);
            if id.0 != 0 && !self.tree.sessions().contains_key(&id) {
                break id;
            }
        };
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
                 {committed}; if the store was restored from a backup, serve with --restored"
            );
            self.end_session_and_connection(id);
            return None;
        }
        Some((id, session))
    }
}
