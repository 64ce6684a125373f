//! A socket: frames, the handshake and the four-letter words.

use std::{
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::jute::{Reader, record};
use crate::wait::DEADLINE;

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    socket: TcpStream,
}

/// A client's first frame.
#[derive(Debug, Clone)]
pub struct Hello {
    pub seen_zxid: i64,
    pub timeout_ms: i32,
    pub session: i64,
    pub password: Vec<u8>,
    /// Old clients leave this byte out.
    pub read_only: Option<bool>,
}

/// The answer to a [`Hello`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Grant {
    pub timeout_ms: i32,
    pub session: i64,
    pub password: Vec<u8>,
    pub read_only: Option<bool>,
}

impl Hello {
    /// Asks for a new session.
    pub fn new(timeout: Duration) -> Self {
        let (timeout_ms, password) = (timeout.as_millis() as i32, vec![0; 16]);
        Self { seen_zxid: 0, timeout_ms, session: 0, password, read_only: Some(false) }
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { seen_zxid, timeout_ms, session, password, read_only } = self;
        let mut bytes = record(&[&0_i32, seen_zxid, timeout_ms, session, password]);
        bytes.extend(read_only.map(u8::from));
        bytes
    }
}

/// The payload with its length before it.
pub fn framed(payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as i32).to_be_bytes(), payload].concat()
}

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Self> {
        Self::plain(TcpStream::connect(address)?)
    }

    pub fn plain(socket: TcpStream) -> Result<Self> {
        Self::new(Box::new(socket.try_clone()?), socket)
    }

    /// The TLS handshake happens with the first read or write.
    pub fn tls(address: SocketAddr, config: ClientConfig) -> Result<Self> {
        let socket = TcpStream::connect(address)?;
        let tls = ClientConnection::new(Arc::new(config), address.ip().into())?;
        Self::new(Box::new(StreamOwned::new(tls, socket.try_clone()?)), socket)
    }

    fn new(stream: Box<dyn Stream>, socket: TcpStream) -> Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(DEADLINE))?;
        socket.set_write_timeout(Some(DEADLINE))?;
        Ok(Self { stream: BufReader::new(stream), socket })
    }

    /// Succeeds also if the server has closed the connection. The next read shows that.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let stream = self.stream.get_mut();
        unless_closed(stream.write_all(bytes).and_then(|()| stream.flush())).map(drop)
    }

    /// Tells the server that nothing more will be sent.
    pub fn finish_writing(&self) -> Result<()> {
        unless_closed(self.socket.shutdown(Shutdown::Write)).map(drop)
    }

    /// The next frame's payload, or `None` once the server has closed the connection.
    pub fn frame(&mut self) -> Result<Option<Vec<u8>>> {
        let mut length = [0; 4];
        if unless_closed(self.stream.read_exact(&mut length))?.is_none() {
            return Ok(None);
        }
        let mut payload = vec![0; i32::from_be_bytes(length).try_into()?];
        Ok(unless_closed(self.stream.read_exact(&mut payload))?.map(|()| payload))
    }

    /// All that the server sends until it closes the connection.
    pub fn rest(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        unless_closed(self.stream.read_to_end(&mut bytes))?;
        Ok(bytes)
    }

    /// Waits until the server closes the connection, which must be all that it does.
    pub fn expect_closed(&mut self) -> Result<()> {
        let sent = unless_closed(self.stream.fill_buf())?.unwrap_or_default();
        ensure!(sent.is_empty(), "the server sent {} bytes instead of closing", sent.len());
        Ok(())
    }

    /// `None` if the server closes the connection without an answer.
    pub fn greet(&mut self, hello: &Hello) -> Result<Option<Grant>> {
        self.write(&framed(&hello.encode()))?;
        self.grant()
    }

    /// Reads the answer to a [`Hello`].
    pub fn grant(&mut self) -> Result<Option<Grant>> {
        let Some(frame) = self.frame()? else { return Ok(None) };
        let mut reader = Reader(&frame);
        ensure!(reader.int()? == 0, "the protocol's version is not 0");
        let (timeout_ms, session) = (reader.int()?, reader.long()?);
        let password = reader.buffer()?.context("the password is null")?;
        let read_only = reader.boolean().ok();
        reader.end()?;
        Ok(Some(Grant { timeout_ms, session, password, read_only }))
    }

    /// The answer to a four-letter word.
    pub fn ask(mut self, word: &str) -> Result<String> {
        self.write(word.as_bytes())?;
        Ok(String::from_utf8(self.rest()?)?)
    }
}

/// A timeout stays an error, so a server that hangs is never taken for one that closes.
fn unless_closed<T>(result: io::Result<T>) -> Result<Option<T>> {
    use ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, UnexpectedEof};
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) => match error.kind() {
            BrokenPipe | ConnectionReset | NotConnected | UnexpectedEof => Ok(None),
            _ => Err(error).context("talking to the server"),
        },
    }
}
