//! One connection of the pool, and what is known about it.

use futures::{FutureExt, future::BoxFuture};
use tokio_util::sync::CancellationToken;

use crate::connect::{
    connection::Connection,
    failure::{Failure, Fault},
    rows::StatementResult,
};

/// What a connection is used for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// Requests and heartbeats.
    Requests,
    /// The same, and it receives hints.
    RequestsAndHints,
    /// It only receives hints, because requests go through a pooler.
    Hints,
    /// It belongs to the application's pool, and is used for one request.
    Borrowed,
}

impl Role {
    pub fn serves_requests(self) -> bool {
        matches!(self, Self::Requests | Self::RequestsAndHints)
    }

    pub fn receives_hints(self) -> bool {
        matches!(self, Self::RequestsAndHints | Self::Hints)
    }
}

/// A connection, with the host that it leads to and the generation in which it was opened.
pub(crate) struct HostConnection {
    state: State,
    host: usize,
    pub(super) generation: CancellationToken,
    pub(super) role: Role,
    /// Whether a script has succeeded on it.
    pub(super) has_succeeded: bool,
    pub(super) may_be_in_transaction: bool,
    /// Whether the last response was [truncated](StatementResult::is_truncated).
    pub(super) has_unread_rows: bool,
    /// Whether it got an error that a new connection might not get, such as a missing right.
    pub(super) should_be_replaced: bool,
}

enum State {
    Ready(Box<dyn Connection>),
    /// The script owns the connection. So if its caller stops waiting, someone else can read the
    /// rest of the response.
    Running(BoxFuture<'static, Response>),
    Closed,
}

type Response = (Box<dyn Connection>, Vec<StatementResult>, Result<(), Failure>);

impl HostConnection {
    pub(super) fn new(
        connection: Box<dyn Connection>,
        host: usize,
        generation: CancellationToken,
        role: Role,
    ) -> Self {
        Self {
            state: State::Ready(connection),
            host,
            generation,
            role,
            has_succeeded: role.receives_hints(),
            may_be_in_transaction: false,
            has_unread_rows: false,
            should_be_replaced: false,
        }
    }

    /// The index of the host that it leads to.
    pub fn host(&self) -> usize {
        self.host
    }

    pub async fn close(self) {
        if let State::Ready(connection) = self.state {
            connection.close().await;
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed)
    }

    /// The driver's connection, unless it is closed or runs a script.
    pub(super) fn ready(&mut self) -> Option<&mut dyn Connection> {
        match &mut self.state {
            State::Ready(connection) => Some(connection.as_mut()),
            _ => None,
        }
    }

    /// Moves the connection out, and leaves a closed one.
    pub(super) fn take(&mut self) -> Self {
        let state = std::mem::replace(&mut self.state, State::Closed);
        Self { state, generation: self.generation.clone(), ..*self }
    }

    /// Prepares a script, which [`finish`](Self::finish) then runs. The connection must be ready.
    pub(super) fn start(&mut self, script: Vec<String>, commits: bool) {
        let State::Ready(mut connection) = std::mem::replace(&mut self.state, State::Closed) else {
            return;
        };
        let run = async move {
            let mut results = Vec::with_capacity(script.len());
            let result = match commits {
                true => connection.commit(&script, &mut results).await,
                false => connection.run(&script, &mut results).await,
            };
            (connection, results, result)
        };
        self.state = State::Running(run.boxed());
    }

    /// Waits for the response to the script that was started, if there is one. The connection is
    /// closed if the failure says that it is broken.
    pub(super) async fn finish(
        &mut self,
        results: &mut Vec<StatementResult>,
    ) -> Result<(), Failure> {
        let (connection, result);
        (connection, *results, result) = match &mut self.state {
            State::Running(script) => script.await,
            State::Ready(_) => return Ok(()),
            State::Closed => {
                return Err(Failure::new(Fault::ConnectionLost, "the connection was closed"));
            }
        };
        self.has_unread_rows = results.last().is_some_and(|last| last.is_truncated);
        let is_usable = match result.as_ref().map_err(|failure| failure.fault) {
            Ok(()) | Err(Fault::Busy | Fault::NoTable | Fault::Full) => true,
            Err(Fault::Denied | Fault::Config | Fault::Other) => {
                self.should_be_replaced = true;
                true
            }
            Err(_) => false,
        };
        self.state = if is_usable { State::Ready(connection) } else { State::Closed };
        result
    }
}
