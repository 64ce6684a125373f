//! A few of ZooKeeper's requests, on one connection. Unlike a client library, this never retries,
//! reconnects or pings, so a test sees exactly what one gateway answers.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::soon;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

const TIMEOUT_MILLISECONDS: i32 = 40_000;
const ALL_RIGHTS: i32 = 31;
const ANY_VERSION: i32 = -1;
const NO_WATCH: [u8; 1] = [0];

/// Its calls give `None` if the gateway closes the connection without an answer.
pub struct Connection {
    stream: TcpStream,
    session: Session,
    last_xid: i32,
}

#[derive(Clone, Copy, Default)]
pub struct Session {
    id: [u8; 8],
    password: [u8; 16],
}

#[derive(Clone, Copy)]
pub enum Request<'a> {
    Create(&'a str, &'a [u8]),
    CreateEphemeral(&'a str),
    Get(&'a str),
    Set(&'a str, &'a [u8]),
    Children(&'a str),
    Close,
}

/// The body of a reply without an error. That of a `Get` holds the data and the whole `Stat`.
#[derive(PartialEq)]
pub struct Reply(Vec<u8>);

impl Connection {
    /// Resumes the session, or else opens a new one.
    pub async fn open(address: SocketAddr, resumed: Option<Session>) -> Result<Option<Self>> {
        let mut connection = Self::dial(address, resumed).await?;
        Ok(connection.await_session().await?.map(|()| connection))
    }

    /// Asks for a session, and does not wait for the answer.
    pub async fn dial(address: SocketAddr, resumed: Option<Session>) -> Result<Self> {
        let (stream, session) = (TcpStream::connect(address).await?, resumed.unwrap_or_default());
        let mut connection = Self { stream, session, last_xid: 0 };
        let (version_and_zxid, timeout) = (vec![0; 12], int(TIMEOUT_MILLISECONDS));
        let hello = [version_and_zxid, timeout, session.id.into(), buffer(session.password)];
        connection.write_frame(hello.concat()).await;
        Ok(connection)
    }

    pub async fn await_session(&mut self) -> Result<Option<()>> {
        let Some(frame) = self.read_frame().await? else { return Ok(None) };
        let mut rest = &frame[..];
        let (_version, timeout) = (take_int(&mut rest)?, take_int(&mut rest)?);
        ensure!(timeout > 0, "the session has expired");
        let id = take(&mut rest)?;
        self.session = Session { id, password: take_buffer(&mut rest)?.try_into()? };
        Ok(Some(()))
    }

    pub fn session(&self) -> Session {
        self.session
    }

    pub async fn call(&mut self, request: Request<'_>) -> Result<Option<Reply>> {
        self.send(request).await;
        self.receive().await
    }

    /// A call that must be answered.
    pub async fn ask(&mut self, request: Request<'_>) -> Result<Reply> {
        self.call(request).await?.context("the gateway closed the connection")
    }

    pub async fn send(&mut self, request: Request<'_>) {
        let create = |path, data, flags| {
            let open_acl = [int(1), int(ALL_RIGHTS), buffer("world"), buffer("anyone")].concat();
            [buffer(path), buffer(data), open_acl, int(flags)].concat()
        };
        let (opcode, body) = match request {
            Request::Create(path, data) => (1, create(path, data, 0)),
            Request::CreateEphemeral(path) => (1, create(path, &[], 1)),
            Request::Get(path) => (4, [buffer(path), NO_WATCH.into()].concat()),
            Request::Set(path, data) => {
                (5, [buffer(path), buffer(data), int(ANY_VERSION)].concat())
            }
            Request::Children(path) => (8, [buffer(path), NO_WATCH.into()].concat()),
            Request::Close => (-11, Vec::new()),
        };
        self.last_xid += 1;
        self.write_frame([int(self.last_xid), int(opcode), body].concat()).await;
    }

    pub async fn receive(&mut self) -> Result<Option<Reply>> {
        let Some(frame) = self.read_frame().await? else { return Ok(None) };
        let mut rest = &frame[..];
        let (xid, _zxid) = (take_int(&mut rest)?, take::<8>(&mut rest)?);
        let error = take_int(&mut rest)?;
        ensure!((xid, error) == (self.last_xid, 0), "the reply has xid {xid} and error {error}");
        Ok(Some(Reply(rest.to_vec())))
    }

    /// If the connection is closed, the next read says so.
    async fn write_frame(&mut self, frame: Vec<u8>) {
        let _ = self.stream.write_all(&buffer(frame)).await;
    }

    async fn read_frame(&mut self) -> Result<Option<Vec<u8>>> {
        let read = async {
            let mut frame = vec![0; self.stream.read_u32().await.ok()? as usize];
            self.stream.read_exact(&mut frame).await.ok()?;
            Some(frame)
        };
        soon("an answer or the connection's end", read).await
    }
}

impl Reply {
    /// The data that a `Get` found.
    pub fn data(&self) -> Result<&[u8]> {
        take_buffer(&mut &self.0[..])
    }

    /// The names that `Children` found.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut rest = &self.0[..];
        let count = take_int(&mut rest)?;
        (0..count).map(|_| Ok(str::from_utf8(take_buffer(&mut rest)?)?.to_owned())).collect()
    }
}

fn int(number: i32) -> Vec<u8> {
    number.to_be_bytes().into()
}

fn buffer(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&int(bytes.as_ref().len() as i32), bytes.as_ref()].concat()
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N]> {
    Ok(rest.split_off(..N).context("the reply is too short")?.try_into()?)
}

fn take_int(rest: &mut &[u8]) -> Result<i32> {
    take(rest).map(i32::from_be_bytes)
}

fn take_buffer<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = usize::try_from(take_int(rest)?)?;
    rest.split_off(..length).context("the reply is too short")
}
