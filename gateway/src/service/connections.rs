//! Holds back each connection's replies and events until the store has committed what they show.
//!
//! The tree is changed as soon as a write arrives, so it is ahead of the store. This is the only
//! way out to a client, and it keeps the frames of a connection in the order in which they were
//! made.

use std::{
    collections::{HashMap, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use bytes::BytesMut;
use tokio::{sync::Notify, time::Instant};

use crate::{
    config::GatewayConfig,
    tree::Identities,
    watches::ConnectionId,
    wire::{self, EventKind, ZkSessionId, Zxid},
};

/// Reading from a connection pauses at these amounts.
const UNANSWERED_BYTES: usize = 4 << 20;
const UNSENT_BYTES: usize = 1 << 20;

/// What a connection's task is to do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Flow {
    Read,
    /// Write, but read nothing for now.
    Pause,
    /// Write what has been collected, and close.
    Finish,
    /// Close at once.
    Abort,
}

#[derive(Debug)]
pub(super) struct Connections {
    config: Arc<GatewayConfig>,
    open: HashMap<ConnectionId, Connection>,
    /// The frames that wait for a commit, oldest first. Their zxids never decrease.
    held: VecDeque<HeldFrame>,
    committed: Zxid,
    pub(super) traffic: Traffic,
}

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) session: Option<ZkSessionId>,
    pub(super) identities: Identities,
    pub(super) opened: Instant,
    /// When the client last got an answer. It is `None` until its first frame is answered.
    ///
    /// While too much output waits, the client's pings are not read. During that time, this is also
    /// updated whenever the client reads some of the output.
    last_answer: Option<Instant>,
    /// The store's zxid when the connection last had nothing held back.
    pub(super) settled_zxid: Zxid,
    state: State,
    wake: Arc<Notify>,
    /// Frames that the connection's task may take.
    ready: Vec<u8>,
    /// The bytes that the task has taken and not yet written.
    taken_bytes: usize,
    held_bytes: usize,
    unanswered: usize,
    unanswered_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// It is closed after the frames that it has been given.
    Finishing,
    Aborted,
}

/// The request that a frame answers.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) time: Instant,
    pub(crate) bytes: usize,
}

#[derive(Debug)]
struct HeldFrame {
    until: Zxid,
    to: ConnectionId,
    bytes: Vec<u8>,
    answers: Option<Arrival>,
}

/// Totals since this gateway began to serve.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Traffic {
    pub(crate) received: u64,
    pub(crate) replies: u64,
    pub(crate) events: u64,
    /// How long replies waited for the store.
    pub(crate) min_wait: Option<Duration>,
    pub(crate) max_wait: Duration,
    pub(crate) total_wait: Duration,
}

impl Connections {
    pub(super) fn new(config: Arc<GatewayConfig>, committed: Zxid) -> Self {
        let (open, held, traffic) = Default::default();
        Self { config, open, held, committed, traffic }
    }

    pub(super) fn add(
        &mut self,
        id: ConnectionId,
        session: Option<ZkSessionId>,
        identities: Identities,
        wake: Arc<Notify>,
    ) {
        let connection = Connection {
            session,
            identities,
            opened: Instant::now(),
            last_answer: None,
            settled_zxid: self.committed,
            state: State::Open,
            wake,
            ready: Vec::new(),
            taken_bytes: 0,
            held_bytes: 0,
            unanswered: 0,
            unanswered_bytes: 0,
        };
        self.open.insert(id, connection);
    }

    pub(super) fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
        self.open.remove(&id)
    }

    pub(super) fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.open.get(&id)
    }

    /// The connection, unless it is being closed.
    pub(super) fn get_open(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.open.get_mut(&id).filter(|connection| connection.state == State::Open)
    }

    pub(super) fn len(&self) -> usize {
        self.open.len()
    }

    pub(super) fn unanswered(&self) -> usize {
        self.open.values().map(|connection| connection.unanswered).sum()
    }

    /// The last transaction that the store has committed.
    pub(super) fn committed(&self) -> Zxid {
        self.committed
    }

    /// Sends a frame once the store has committed `until`. While the connection has frames held
    /// back, `until` must be the tree's zxid, or this frame would overtake them.
    pub(super) fn send(
        &mut self,
        to: ConnectionId,
        until: Zxid,
        bytes: Vec<u8>,
        answers: Option<Arrival>,
    ) {
        let (committed, limit) = (self.committed, self.config.max_unsent_bytes);
        let Some(connection) = self.open.get_mut(&to).filter(|it| it.state == State::Open) else {
            return;
        };
        if connection.unsent_bytes() + bytes.len() > limit {
            return self.abort_at_limit(to, "max-unsent-bytes");
        }
        if until <= committed {
            return connection.release(bytes, answers, &mut self.traffic);
        }
        if !connection.has_held_frames() {
            connection.settled_zxid = committed;
        }
        connection.held_bytes += bytes.len();
        if let Some(request) = answers {
            connection.unanswered += 1;
            connection.unanswered_bytes += request.bytes;
        }
        self.held.push_back(HeldFrame { until, to, bytes, answers });
    }

    /// Sends an event of the transaction `zxid`, as [`Self::send`] does.
    pub(super) fn send_event(
        &mut self,
        to: ConnectionId,
        until: Zxid,
        zxid: Zxid,
        kind: EventKind,
        path: &str,
    ) {
        let mut frame = Vec::new();
        wire::put_event(&mut frame, zxid, kind, path);
        self.send(to, until, frame, None);
    }

    /// Releases the frames that waited for this commit.
    pub(super) fn commit(&mut self, zxid: Zxid) {
        self.committed = zxid;
        while let Some(frame) = self.held.pop_front_if(|frame| frame.until <= zxid) {
            let Some(connection) = self.open.get_mut(&frame.to) else { continue };
            connection.held_bytes -= frame.bytes.len();
            if let Some(request) = frame.answers {
                connection.unanswered -= 1;
                connection.unanswered_bytes -= request.bytes;
            }
            if connection.state != State::Aborted {
                connection.release(frame.bytes, frame.answers, &mut self.traffic);
                connection.wake.notify_one();
            }
        }
    }

    /// Appends the frames that may be sent to `output`, which holds what is still to be written.
    pub(super) fn collect(&mut self, id: ConnectionId, output: &mut BytesMut) -> Flow {
        let Some(connection) = self.open.get_mut(&id) else { return Flow::Abort };
        let unsent_limit = UNSENT_BYTES.min(self.config.max_unsent_bytes / 2 + 1);
        if output.len() < connection.taken_bytes && connection.unsent_bytes() >= unsent_limit {
            connection.last_answer = Some(Instant::now());
        }
        output.extend_from_slice(&mem::take(&mut connection.ready));
        connection.taken_bytes = output.len();
        let must_wait = connection.last_answer.is_none()
            || connection.unanswered >= self.config.max_unanswered_requests
            || connection.unanswered_bytes >= UNANSWERED_BYTES
            || connection.unsent_bytes() >= unsent_limit;
        match connection.state {
            State::Aborted => Flow::Abort,
            State::Finishing if !connection.has_held_frames() => Flow::Finish,
            State::Open if !must_wait => Flow::Read,
            State::Open | State::Finishing => Flow::Pause,
        }
    }

    /// Closes a connection after the frames that it has been given.
    pub(super) fn finish(&mut self, id: ConnectionId) {
        self.open.get_mut(&id).into_iter().for_each(Connection::finish);
    }

    pub(super) fn finish_all(&mut self) {
        self.open.values_mut().for_each(Connection::finish);
    }

    /// Closes a connection, and sends it nothing more.
    pub(super) fn abort(&mut self, id: ConnectionId) {
        if let Some(connection) = self.open.get_mut(&id) {
            (connection.state, connection.ready) = (State::Aborted, Vec::new());
            connection.wake.notify_one();
        }
    }

    pub(super) fn abort_at_limit(&mut self, id: ConnectionId, setting: &'static str) {
        if let Some(connection) = self.get_open(id) {
            let address = connection.identities.address;
            tracing::warn!("closing a connection from {address}, because it exceeded {setting}");
            count_exceeded_limit(setting);
            self.abort(id);
        }
    }
}

impl Connection {
    pub(super) fn has_held_frames(&self) -> bool {
        self.held_bytes > 0
    }

    /// The time from which its session's timeout counts.
    pub(super) fn silent_since(&self, now: Instant) -> Instant {
        self.last_answer.filter(|_| self.unanswered == 0).unwrap_or(now)
    }

    fn unsent_bytes(&self) -> usize {
        self.ready.len() + self.taken_bytes + self.held_bytes
    }

    fn finish(&mut self) {
        if self.state == State::Open {
            self.state = State::Finishing;
            self.wake.notify_one();
        }
    }

    /// This does not wake the connection's task. A frame that is not held back is made on that
    /// task, because an event for another connection always waits for its own commit.
    fn release(&mut self, bytes: Vec<u8>, answers: Option<Arrival>, traffic: &mut Traffic) {
        if self.ready.is_empty() {
            self.ready = bytes;
        } else {
            self.ready.extend_from_slice(&bytes);
        }
        let Some(request) = answers else { return traffic.events += 1 };
        let wait = self.last_answer.insert(Instant::now()).duration_since(request.time);
        traffic.replies += 1;
        traffic.total_wait += wait;
        traffic.max_wait = traffic.max_wait.max(wait);
        traffic.min_wait = Some(traffic.min_wait.map_or(wait, |min| min.min(wait)));
    }
}

/// Counts a connection that was closed or refused because of this limit.
pub(crate) fn count_exceeded_limit(limit: &'static str) {
    metrics::counter!("rollkeep_gateway_limits_exceeded_total", "limit" => limit).increment(1);
}
