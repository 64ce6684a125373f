//! Moves the bytes of one connection between its socket and the service.

use std::{
    io::{self, ErrorKind},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use bytes::BytesMut;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    sync::{Notify, watch},
    time::{Instant, timeout, timeout_at},
};
use tokio_rustls::TlsAcceptor;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use super::{four_letter_words, term::Term};
use crate::{
    config::GatewayConfig,
    service::{Arrival, Flow},
    watches::ConnectionId,
    wire::{Connect, LENGTH_BYTES, MAX_REQUEST_BYTES, Request},
};

/// How long a client has for TLS and its first frame.
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// How long a client has to read its last frames.
const CLOSE_TIME: Duration = Duration::from_secs(5);
/// How long one connection may keep a thread before others get a turn. The heartbeats that keep the
/// leadership are among those others.
const TURN_TIME: Duration = Duration::from_millis(1);
/// A real first frame has 44 or 45 bytes.
const MAX_CONNECT_BYTES: usize = 1024;
/// Most connections are idle, so they get a small buffer until they send more.
const SMALL_READ_BYTES: usize = 1024;
const LARGE_READ_BYTES: usize = 32 * 1024;

/// A connection that has not sent its first frame.
pub(super) struct Handshake {
    pub(super) config: Arc<GatewayConfig>,
    pub(super) current: watch::Receiver<Option<Arc<Term>>>,
    pub(super) address: IpAddr,
}

impl Handshake {
    /// Serves the connection until it closes.
    pub(super) async fn run(self, socket: TcpStream, tls: Option<TlsAcceptor>) -> io::Result<()> {
        socket.set_nodelay(true)?;
        let deadline = Instant::now() + HANDSHAKE_TIME;
        match tls {
            // Boxed so that a plain connection's task does not carry the space for TLS.
            Some(tls) => {
                Box::pin(async {
                    self.run_on(timeout_at(deadline, tls.accept(socket)).await??, deadline).await
                })
                .await
            }
            None => self.run_on(socket, deadline).await,
        }
    }

    async fn run_on(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        deadline: Instant,
    ) -> io::Result<()> {
        let mut first = [0; LENGTH_BYTES];
        timeout_at(deadline, stream.read_exact(&mut first)).await??;
        let statistics = || self.term().map(|term| term.service.lock().statistics());
        if let Some(answer) = four_letter_words::answer(&first, &self.config, statistics) {
            return close(stream, answer.as_bytes()).await;
        }
        let length = usize::try_from(u32::from_be_bytes(first)).unwrap_or(usize::MAX);
        if length > MAX_CONNECT_BYTES {
            return Err(not_zookeeper());
        }
        let mut frame = vec![0; length];
        timeout_at(deadline, stream.read_exact(&mut frame)).await??;
        let request = Connect::decode(&frame).map_err(|_| not_zookeeper())?;

        let Some(term) = self.term() else { return Ok(()) };
        let wake = Arc::new(Notify::new());
        let counted = term.connections.token();
        let id = term.service.lock().connect(&request, self.address, wake.clone());
        let connection = Connected { term: &term, id, wake };
        let last = term.ended.run_until_cancelled(connection.exchange(&mut stream)).await;
        drop(connection);
        let Some(last) = last.transpose()?.flatten() else { return Ok(()) };
        // A stop waits for the answers to be written, but not for the client to hang up.
        let written = timeout(CLOSE_TIME, stream.write_all(&last));
        term.ended.run_until_cancelled(written).await.transpose()?.transpose()?;
        drop((counted, term));
        close(stream, &[]).await
    }

    fn term(&self) -> Option<Arc<Term>> {
        self.current.borrow().clone().filter(|term| term.is_leader())
    }
}

/// A connection that the service knows. Dropping it makes the service forget it.
struct Connected<'a> {
    term: &'a Term,
    id: ConnectionId,
    wake: Arc<Notify>,
}

impl Connected<'_> {
    /// Returns the last bytes to write if the service closes the connection in good order.
    async fn exchange(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
    ) -> io::Result<Option<BytesMut>> {
        let (mut reader, mut writer) = tokio::io::split(stream);
        let mut frames =
            LengthDelimitedCodec::builder().max_frame_length(MAX_REQUEST_BYTES).new_codec();
        let mut input = BytesMut::with_capacity(SMALL_READ_BYTES);
        let mut output = BytesMut::new();
        let mut is_flushed = true;
        loop {
            let mut flow = self.term.service.lock().collect(self.id, &mut output);
            let mut turn_start = Instant::now();
            while flow == Flow::Read
                && let Some(frame) = frames.decode(&mut input)?
            {
                let arrival = Arrival { time: Instant::now(), bytes: frame.len() };
                let (xid, request) = Request::decode(&frame).ok_or_else(not_zookeeper)?;
                if input.is_empty() {
                    input = BytesMut::with_capacity(SMALL_READ_BYTES);
                }
                flow = {
                    let mut service = self.term.service.lock();
                    service.handle(self.id, xid, request, arrival);
                    service.collect(self.id, &mut output)
                };
                if turn_start.elapsed() > TURN_TIME {
                    tokio::task::yield_now().await;
                    turn_start = Instant::now();
                }
            }
            // This comes after the frames were made, so they were made while no other gateway
            // served.
            if flow == Flow::Abort || !self.term.is_leader() {
                return Ok(None);
            }
            if flow == Flow::Finish {
                return Ok(Some(output));
            }
            if !input.is_empty() && input.capacity() - input.len() < SMALL_READ_BYTES {
                input.reserve(LARGE_READ_BYTES);
            }
            let has_output = !output.is_empty() || !is_flushed;
            tokio::select! {
                biased;
                written = write_some(&mut writer, &mut output, &mut is_flushed), if has_output => written?,
                () = self.wake.notified() => {}
                read = reader.read_buf(&mut input), if flow == Flow::Read => {
                    if read? == 0 {
                        return Ok(None);
                    }
                }
            }
        }
    }
}

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        self.term.service.lock().disconnect(self.id);
    }
}

/// Writes part of `output`, and flushes once it is empty. It can be cancelled and called again.
async fn write_some(
    writer: &mut (impl AsyncWrite + Unpin),
    output: &mut BytesMut,
    is_flushed: &mut bool,
) -> io::Result<()> {
    if !output.is_empty() {
        if writer.write_buf(output).await? == 0 {
            return Err(ErrorKind::WriteZero.into());
        }
        *is_flushed = false;
    }
    if output.is_empty() {
        // Frees the buffer, which may have grown for one large reply.
        *output = BytesMut::new();
        writer.flush().await?;
        *is_flushed = true;
    }
    Ok(())
}

/// Writes the last bytes and closes. It reads until the client hangs up, because closing a socket
/// with unread input resets it, and the client could then lose those bytes.
async fn close(mut stream: impl AsyncRead + AsyncWrite + Unpin, last: &[u8]) -> io::Result<()> {
    timeout(CLOSE_TIME, async {
        stream.write_all(last).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
    })
    .await?
}

fn not_zookeeper() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the client does not speak ZooKeeper's protocol")
}
