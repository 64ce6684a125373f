//! Answers the requests of a connected client.

use super::{Arrival, Service, authentication, unix_millis};
use crate::{
    tree::NodeKey,
    watches::ConnectionId,
    wire::{
        self, BadRequest, ErrorCode, Read, Request, Response, WatchKind, Write, ZkSessionId, Zxid,
    },
};

impl Service {
    pub(crate) fn handle(
        &mut self,
        id: ConnectionId,
        xid: i32,
        request: Result<Request, BadRequest>,
        arrival: Arrival,
    ) {
        let committed = self.connections.committed();
        let Some(connection) = self.connections.get_open(id) else { return };
        let Some(session) = connection.session else { return };
        let is_admitted =
            matches!(request, Ok(Request::Auth { .. } | Request::Sasl | Request::Close))
                || authentication::is_admitted(&self.config, &connection.identities);
        // A ping overtakes held frames, so it must not show a zxid that is later than theirs.
        let settled_zxid = match (connection.has_held_frames(), &request) {
            (false, Ok(request)) => self.shows_only_committed_state(request).then_some(committed),
            (true, Ok(Request::Ping)) => Some(connection.settled_zxid),
            _ => None,
        };
        self.connections.traffic.received += 1;
        let is_auth = matches!(request, Ok(Request::Auth { .. } | Request::Sasl));
        let is_last = matches!(
            request,
            Ok(Request::Close) | Err(BadRequest::UnknownType | BadRequest::Malformed)
        );
        let response = match request {
            _ if !is_admitted => Response::Error(ErrorCode::AuthenticationRequired),
            Ok(request) => self.answer(id, session, request).unwrap_or_else(Response::Error),
            Err(BadRequest::UnknownType) => Response::Error(ErrorCode::Unimplemented),
            Err(BadRequest::Malformed | BadRequest::UnknownValue) => {
                Response::Error(ErrorCode::Marshalling)
            }
        };
        let zxid = settled_zxid.unwrap_or(self.tree.zxid());
        let mut frame = Vec::with_capacity(128 + response.content_bytes());
        wire::put_reply(&mut frame, xid, if is_auth { Zxid(0) } else { zxid }, &response);
        self.connections.send(id, zxid, frame, Some(arrival));
        if is_last || !is_admitted || (is_auth && response != Response::Done) {
            self.connections.finish(id);
        }
    }

    /// Whether the request changes nothing, and reads only nodes that are the same in the store.
    /// Its answer then need not wait for the writes of other clients.
    fn shows_only_committed_state(&self, request: &Request) -> bool {
        let is_committed = |path: &str| {
            self.uncommitted.is_empty() || !self.uncommitted.contains_key(&NodeKey::of(path))
        };
        let reads_committed = |read: &Read| match read {
            Read::Exists { path, .. }
            | Read::Data { path, .. }
            | Read::Children { path, .. }
            | Read::Acl { path } => is_committed(path),
            Read::DescendantCount { .. } => false,
        };
        match request {
            Request::Ping | Request::Sync { .. } | Request::WhoAmI | Request::Auth { .. } => true,
            Request::Read(read) => reads_committed(read),
            Request::MultiRead(reads) => reads.iter().all(reads_committed),
            Request::Multi(writes) => writes
                .iter()
                .all(|write| matches!(write, Write::Check { path, .. } if is_committed(path))),
            _ => false,
        }
    }

    fn answer(
        &mut self,
        id: ConnectionId,
        session: ZkSessionId,
        request: Request,
    ) -> Result<Response, ErrorCode> {
        // `handle` has just found the connection.
        let connection = self.connections.get_open(id).ok_or(ErrorCode::RuntimeInconsistency)?;
        let caller = &mut connection.identities;
        match request {
            Request::Ping => Ok(Response::Done),
            Request::Sync { path } => Ok(Response::Synced { path }),
            Request::WhoAmI => Ok(Response::Identities(caller.names())),
            Request::Reconfig => Err(ErrorCode::ReconfigDisabled),
            Request::Sasl => Ok(Response::SaslRefused),
            Request::Auth { scheme, secret } => {
                authentication::authenticate(&self.config, caller, &scheme, &secret)
                    .map(|()| Response::Done)
            }
            Request::GetEphemerals { prefix } => {
                Ok(Response::Ephemerals(self.tree.ephemerals(session, &prefix)))
            }
            Request::Read(read) => {
                let result = self.tree.read(caller, &read);
                match (&read, &result) {
                    (Read::Exists { path, watch: true }, Ok(_) | Err(ErrorCode::NoNode))
                    | (Read::Data { path, watch: true }, Ok(_)) => {
                        self.add_watch(id, path, WatchKind::Data);
                    }
                    (Read::Children { path, watch: true, .. }, Ok(_)) => {
                        self.add_watch(id, path, WatchKind::Children);
                    }
                    _ => {}
                }
                result
            }
            Request::MultiRead(reads) => {
                let mut results = Vec::new();
                let mut bytes = 0;
                for read in &reads {
                    let result = self.tree.read(caller, read).unwrap_or_else(Response::Error);
                    bytes += result.content_bytes();
                    // A small request can ask for one large node many times.
                    if bytes > self.config.max_unsent_bytes {
                        self.connections.abort_at_limit(id, "max-unsent-bytes");
                        return Err(ErrorCode::Marshalling);
                    }
                    results.push(result);
                }
                Ok(Response::Multi(results))
            }
            Request::Write(write) => {
                let (mut results, effects) =
                    self.tree.write(session, caller, vec![write], unix_millis());
                self.record(effects);
                results.pop().ok_or(ErrorCode::RuntimeInconsistency)
            }
            Request::Multi(writes) => {
                let (results, effects) = self.tree.write(session, caller, writes, unix_millis());
                self.record(effects);
                Ok(Response::Multi(results))
            }
            Request::Watch(request) => self.answer_watch_request(id, request),
            Request::Close => {
                self.end_session(session);
                Ok(Response::Done)
            }
        }
    }
}
