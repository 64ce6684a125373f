//! Requests and their replies on one connection.

use std::{collections::VecDeque, net::SocketAddr};

use anyhow::{Context, Result, bail, ensure};

use super::{
    connection::{Connection, Grant, Hello, framed},
    jute::Reader,
    reply::{Body, Change, Code, Event, Message, Reply, Stat},
    request::{Op, Request},
};

const EVENT_XID: i32 = -1;
const PING_XID: i32 = -2;
const AUTH_XID: i32 = -4;
const SET_WATCHES_XID: i32 = -8;

/// Fails if any reply but a ping's comes out of order.
pub struct Session {
    pub connection: Connection,
    pub grant: Grant,
    /// The highest zxid of any reply.
    pub seen_zxid: i64,
    last_xid: i32,
    unanswered: VecDeque<(i32, Op)>,
    /// Events that came while [`Self::reply`] waited.
    events: Vec<Event>,
}

impl Session {
    pub fn open(address: SocketAddr, hello: &Hello) -> Result<Self> {
        Self::over(Connection::open(address)?, hello)
    }

    pub fn over(mut connection: Connection, hello: &Hello) -> Result<Self> {
        let grant = connection.greet(hello)?.context("the server refused the connection")?;
        ensure!(grant.timeout_ms > 0, "the session has expired");
        ensure!([0, grant.session].contains(&hello.session), "the session's id has changed");
        let (unanswered, events) = Default::default();
        Ok(Self { connection, grant, seen_zxid: hello.seen_zxid, last_xid: 0, unanswered, events })
    }

    pub fn id(&self) -> i64 {
        self.grant.session
    }

    /// The handshake that resumes this session.
    pub fn resumption(&self) -> Hello {
        let Grant { timeout_ms, session, password, read_only } = self.grant.clone();
        Hello { seen_zxid: self.seen_zxid, timeout_ms, session, password, read_only }
    }

    /// Sends the requests in one write.
    pub fn send(&mut self, requests: &[Request]) -> Result<()> {
        let mut bytes = Vec::new();
        for request in requests {
            self.last_xid += 1;
            let xid = match request.op() {
                Op::Ping => PING_XID,
                Op::Auth => AUTH_XID,
                Op::SetWatches | Op::SetWatches2 => SET_WATCHES_XID,
                _ => self.last_xid,
            };
            self.unanswered.push_back((xid, request.op()));
            bytes.extend(framed(&request.encode(xid)));
        }
        self.connection.write(&bytes)
    }

    /// The next reply or event, or `None` once the server has closed the connection.
    pub fn receive(&mut self) -> Result<Option<Message>> {
        let Some(frame) = self.connection.frame()? else { return Ok(None) };
        let mut reader = Reader(&frame);
        let message = match reader.int()? {
            EVENT_XID => Message::Event(Event::read(&mut reader)?),
            xid => {
                let op = self.take_unanswered(xid)?;
                let reply = Reply::read(op, &mut reader).with_context(|| format!("in {op:?}"))?;
                self.seen_zxid = self.seen_zxid.max(reply.zxid);
                Message::Reply(reply)
            }
        };
        reader.end().with_context(|| format!("after {message:?}"))?;
        Ok(Some(message))
    }

    /// Sends the requests, and gives all that comes up to the last reply.
    pub fn exchange(&mut self, requests: &[Request]) -> Result<Vec<Message>> {
        self.send(requests)?;
        let mut messages = Vec::new();
        while let Some(&(_, op)) = self.unanswered.front() {
            let closed = || format!("the server closed the connection before it answered {op:?}");
            messages.push(self.receive()?.with_context(closed)?);
        }
        Ok(messages)
    }

    pub fn reply(&mut self) -> Result<Reply> {
        loop {
            match self.receive()?.context("the server closed the connection")? {
                Message::Reply(reply) => return Ok(reply),
                Message::Event(event) => self.events.push(event),
            }
        }
    }

    pub fn call(&mut self, request: Request) -> Result<Reply> {
        self.send(&[request])?;
        self.reply()
    }

    pub fn code(&mut self, request: Request) -> Result<Code> {
        Ok(self.call(request)?.code)
    }

    /// Makes a request that must succeed, as must each part of a multi.
    pub fn ok(&mut self, request: Request) -> Result<Body> {
        let Reply { op, code, body, .. } = self.call(request)?;
        ensure!(code == Code::Ok, "{op:?} failed with {code:?}");
        if let Body::Results(results) = &body {
            ensure!(!results.iter().any(|it| matches!(it.1, Body::Failed(_))), "{op:?} failed");
        }
        Ok(body)
    }

    pub fn stat(&mut self, path: &str) -> Result<Option<Stat>> {
        match self.call(Request::read(Op::Exists, path))? {
            Reply { body: Body::Stat(stat), .. } => Ok(Some(stat)),
            Reply { code: Code::NoNode, .. } => Ok(None),
            other => bail!("exists gave {other:?}"),
        }
    }

    pub fn exists(&mut self, path: &str) -> Result<bool> {
        Ok(self.stat(path)?.is_some())
    }

    pub fn data(&mut self, path: &str) -> Result<Vec<u8>> {
        match self.ok(Request::read(Op::GetData, path))? {
            Body::Data(Some(data), _) => Ok(data),
            other => bail!("getData gave {other:?}"),
        }
    }

    pub fn children(&mut self, path: &str) -> Result<Vec<String>> {
        match self.ok(Request::read(Op::GetChildren, path))? {
            Body::Names(names) => Ok(names),
            other => bail!("getChildren gave {other:?}"),
        }
    }

    /// Waits for the next event.
    pub fn event(&mut self) -> Result<Event> {
        if !self.events.is_empty() {
            return Ok(self.events.remove(0));
        }
        match self.receive()? {
            Some(Message::Event(event)) => Ok(event),
            other => bail!("got {other:?} instead of an event"),
        }
    }

    /// Takes the events of all changes so far.
    pub fn events(&mut self) -> Result<Vec<(Change, String)>> {
        self.ok(Request::Sync("/".into()))?;
        Ok(self.events.drain(..).map(|event| (event.change, event.path)).collect())
    }

    fn take_unanswered(&mut self, xid: i32) -> Result<Op> {
        let position = self.unanswered.iter().position(|it| it.0 == xid);
        let in_order = position.filter(|&position| position == 0 || xid == PING_XID);
        let request = in_order.and_then(|position| self.unanswered.remove(position));
        Ok(request.with_context(|| format!("the reply with xid {xid} is out of order"))?.1)
    }
}
