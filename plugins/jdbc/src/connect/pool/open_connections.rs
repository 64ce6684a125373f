//! Keeps account of a pool's connections, and decides who gets an idle one.

use std::{
    collections::VecDeque,
    task::{Context, Poll, Waker},
    time::Duration,
};

use tokio::time::Instant;

use super::host_connection::{HostConnection, Role};
use crate::connect::failure::{Failure, Fault};

/// Past this many unread hints, they are replaced by the hint that any key may have changed.
const MOST_HINTS: usize = 1024;

/// Why a connection is wanted. An earlier purpose in this list is served first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Heartbeat,
    /// A script that must run on the connection that receives hints.
    Listening,
    Request,
}

#[derive(Default)]
pub(super) struct OpenConnections {
    /// The idle connections and when each was returned, oldest first.
    idle: Vec<(HostConnection, Instant)>,
    /// The roles of the connections that are in use.
    in_use: Vec<Role>,
    /// The purposes of the callers that wait for a connection.
    waiting: Vec<Purpose>,
    /// The hints that were received and not yet taken.
    hints: VecDeque<String>,
    /// Wakes the task that waits for hints.
    hint_waker: Option<Waker>,
}

impl OpenConnections {
    /// Takes an idle connection that was last used no longer ago than `within`. It prefers the one
    /// that receives hints and then the newest, so that the others can be closed.
    pub fn take(&mut self, purpose: Purpose, within: Duration) -> Option<HostConnection> {
        let is_for_listener = purpose == Purpose::Request && self.is_awaited(Purpose::Listening);
        let is_for_heartbeat = purpose != Purpose::Heartbeat
            && self.is_awaited(Purpose::Heartbeat)
            && self.idle_roles().filter(|role| role.serves_requests()).count() == 1;
        let fits = |&(_, (connection, since)): &(usize, &(HostConnection, Instant))| {
            let role = connection.role;
            suits(role, purpose)
                && since.elapsed() <= within
                && !(is_for_listener && role.receives_hints())
                && !(is_for_heartbeat && role.serves_requests())
        };
        let fitting = self.idle.iter().enumerate().filter(fits);
        let (index, _) = fitting.max_by_key(|(_, (it, _))| it.role.receives_hints())?;
        let (connection, _) = self.idle.remove(index);
        self.in_use.push(connection.role);
        Some(connection)
    }

    /// Whether a connection that suits this purpose is open, idle or not.
    pub fn has_any_for(&self, purpose: Purpose) -> bool {
        self.idle_roles().chain(self.in_use.iter().copied()).any(|role| suits(role, purpose))
    }

    /// Whether there are connections for requests, and all of them are in use.
    pub fn are_all_in_use(&self) -> bool {
        self.has_any_for(Purpose::Request) && !self.idle_roles().any(Role::serves_requests)
    }

    pub fn start_waiting(&mut self, purpose: Purpose) {
        self.waiting.push(purpose);
    }

    pub fn stop_waiting(&mut self, purpose: Purpose) {
        remove_one(&mut self.waiting, purpose);
    }

    /// Counts a connection that was just opened.
    pub fn start_use(&mut self, role: Role) {
        self.in_use.push(role);
    }

    /// Notes that a connection with this role is no longer in use, and keeps `connection` as idle.
    pub fn end_use(&mut self, role: Role, connection: Option<HostConnection>) {
        remove_one(&mut self.in_use, role);
        self.idle.extend(connection.map(|connection| (connection, Instant::now())));
        // A busy session may take the connection again before the listener's task gets to run.
        if role.receives_hints() {
            self.receive_hints();
        }
    }

    /// Removes the idle connections that `is_unwanted` picks by their role and their last use.
    pub fn remove_idle(
        &mut self,
        mut is_unwanted: impl FnMut(Role, Instant) -> bool,
    ) -> Vec<HostConnection> {
        let removed = self.idle.extract_if(.., |(it, since)| is_unwanted(it.role, *since));
        let removed: Vec<_> = removed.map(|(connection, _)| connection).collect();
        if removed.iter().any(|connection| connection.role.receives_hints()) {
            self.receive_hints();
        }
        removed
    }

    /// Removes the connections that have been idle for `timeout`. The one that receives hints stays,
    /// and so does the last one for requests.
    pub fn remove_spare(&mut self, timeout: Duration) -> Vec<HostConnection> {
        let roles = self.idle_roles().chain(self.in_use.iter().copied());
        let mut left = roles.filter(|role| role.serves_requests()).count();
        self.remove_idle(|role, since| {
            let is_spare = role == Role::Requests && left > 1 && since.elapsed() >= timeout;
            left -= usize::from(is_spare);
            is_spare
        })
    }

    /// Polls for the next hint. It fails if no connection receives them.
    pub fn poll_hint(&mut self, context: &mut Context<'_>) -> Poll<Result<String, Failure>> {
        self.read_hints(context);
        match self.hints.pop_front() {
            Some(hint) => Poll::Ready(Ok(hint)),
            None if self.has_any_for(Purpose::Listening) => {
                self.hint_waker = Some(context.waker().clone());
                Poll::Pending
            }
            None => Poll::Ready(Err(no_listening_connection())),
        }
    }

    /// Reads hints on behalf of the task that waits for them, and wakes it if there is news.
    fn receive_hints(&mut self) {
        let waker = self.hint_waker.clone().unwrap_or_else(|| Waker::noop().clone());
        self.read_hints(&mut Context::from_waker(&waker));
        if !self.hints.is_empty() || !self.has_any_for(Purpose::Listening) {
            waker.wake();
        }
    }

    /// Reads the hints that have arrived, if their connection is idle. While it is in use, its driver
    /// keeps them.
    fn read_hints(&mut self, context: &mut Context<'_>) {
        self.idle.retain_mut(|(connection, _)| {
            let receives_hints = connection.role.receives_hints();
            let Some(connection) = connection.ready().filter(|_| receives_hints) else {
                return true;
            };
            loop {
                match connection.poll_hint(context) {
                    Poll::Pending => return true,
                    Poll::Ready(Err(_)) => return false,
                    Poll::Ready(Ok(hint)) if self.hints.len() < MOST_HINTS => {
                        self.hints.push_back(hint);
                    }
                    Poll::Ready(Ok(_)) => self.hints = VecDeque::from(["*".to_owned()]),
                }
            }
        });
    }

    fn idle_roles(&self) -> impl Iterator<Item = Role> {
        self.idle.iter().map(|(connection, _)| connection.role)
    }

    fn is_awaited(&self, purpose: Purpose) -> bool {
        self.waiting.contains(&purpose)
    }
}

pub(super) fn no_listening_connection() -> Failure {
    Failure::new(Fault::ConnectionLost, "the listening connection was closed")
}

fn suits(role: Role, purpose: Purpose) -> bool {
    match purpose {
        Purpose::Listening => role.receives_hints(),
        Purpose::Heartbeat | Purpose::Request => role.serves_requests(),
    }
}

fn remove_one<T: PartialEq>(items: &mut Vec<T>, item: T) {
    if let Some(index) = items.iter().position(|other| *other == item) {
        items.swap_remove(index);
    }
}
