//! A link's faults, applied to TCP connections.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    task::JoinSet,
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

use super::link::{Fate, FaultSwitch, Wire};

const CHUNK_BYTES: usize = 64 * 1024;
/// How long the store has to act on a held request before it learns that the client has left.
const HEAD_START: Duration = Duration::from_millis(100);

/// A loopback port that leads to a store over a [`FaultSwitch`]. Dropping it closes its connections.
#[derive(Debug)]
#[must_use = "the proxy stops when it is dropped"]
pub struct Proxy {
    address: SocketAddr,
    link: FaultSwitch,
    _accepting: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Listens on a free loopback port, and forwards to `store`, a `host:port`.
    pub async fn start(store: impl Into<String>) -> io::Result<Self> {
        Self::start_at((Ipv4Addr::LOCALHOST, 0).into(), store).await
    }

    /// Listens on `address`, and forwards to `store`.
    pub async fn start_at(address: SocketAddr, store: impl Into<String>) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        let link = FaultSwitch::default();
        let accepting = tokio::spawn(accept(listener, store.into().into(), link.clone()));
        Ok(Self { address, link, _accepting: AbortOnDropHandle::new(accepting) })
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The link's controls.
    pub fn link(&self) -> &FaultSwitch {
        &self.link
    }
}

async fn accept(listener: TcpListener, store: Arc<str>, link: FaultSwitch) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => {
                let Ok((client, _)) = accepted else { continue };
                let (store, wire) = (store.clone(), link.connect());
                connections.spawn(async move { wire.unless_cut(serve(client, &store, &wire)).await });
            }
        }
    }
}

async fn serve(mut client: TcpStream, store: &str, wire: &Wire) -> io::Result<()> {
    let mut store = TcpStream::connect(store).await?;
    client.set_nodelay(true)?;
    store.set_nodelay(true)?;
    let (from_client, to_client) = client.split();
    let (from_store, to_store) = store.split();
    // Neither direction ends the other: a held request outlives the client that sent it.
    tokio::join!(requests(from_client, to_store, wire), replies(from_store, to_client, wire));
    Ok(())
}

async fn requests(mut client: ReadHalf<'_>, mut store: WriteHalf<'_>, wire: &Wire) {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = client.read(&mut chunk).await {
        let fate = wire.request().await;
        if fate != Fate::Lost && store.write_all(&chunk[..length]).await.is_err() {
            return;
        }
        if fate == Fate::ArrivesAfterHold {
            sleep(HEAD_START).await;
        }
        if client.peek(&mut [0]).now_or_never().is_none() {
            wire.note_drained();
        }
    }
    wire.passable().await;
    let _ = store.shutdown().await;
}

async fn replies(mut store: ReadHalf<'_>, mut client: WriteHalf<'_>, wire: &Wire) {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let Ok(length @ 1..) = store.read(&mut chunk).await {
        wire.note_answer();
        if wire.reply().await != Fate::Lost {
            let _ = client.write_all(&chunk[..length]).await;
        }
    }
    if wire.reply().await != Fate::Lost {
        let _ = client.shutdown().await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, timeout};

    use super::*;
    use crate::proxy::Fault;

    /// A client, and the store's end of its connection.
    async fn connect(proxy: &Proxy, store: &TcpListener) -> (TcpStream, TcpStream) {
        let client = TcpStream::connect(proxy.address()).await.unwrap();
        (client, store.accept().await.unwrap().0)
    }

    async fn start() -> (Proxy, TcpListener) {
        let store = TcpListener::bind("127.0.0.1:0").await.unwrap();
        (Proxy::start(store.local_addr().unwrap().to_string()).await.unwrap(), store)
    }

    /// The next byte; `None` if the connection was closed.
    async fn next(stream: &mut TcpStream) -> Option<u8> {
        timeout(Duration::from_secs(30), stream.read_u8()).await.unwrap().ok()
    }

    async fn is_quiet(stream: &mut TcpStream) -> bool {
        timeout(Duration::from_millis(200), stream.read_u8()).await.is_err()
    }

    #[tokio::test]
    async fn a_cut_closes_old_and_new_connections_until_it_heals() {
        let (proxy, store) = start().await;
        let (mut client, mut server) = connect(&proxy, &store).await;
        proxy.link().set(Fault::Cut);
        assert_eq!((next(&mut client).await, next(&mut server).await), (None, None));
        assert_eq!(next(&mut TcpStream::connect(proxy.address()).await.unwrap()).await, None);
        proxy.link().heal();
        let (mut client, mut server) = connect(&proxy, &store).await;
        client.write_u8(1).await.unwrap();
        assert_eq!(next(&mut server).await, Some(1));
    }

    #[tokio::test]
    async fn a_black_hole_silences_a_connection_for_good() {
        let (proxy, store) = start().await;
        let (mut client, mut server) = connect(&proxy, &store).await;
        proxy.link().set(Fault::BlackHole);
        client.write_u8(1).await.unwrap();
        assert!(is_quiet(&mut server).await);
        proxy.link().heal();
        server.write_u8(2).await.unwrap();
        drop(server);
        assert!(is_quiet(&mut client).await);
    }

    #[tokio::test]
    async fn a_delay_holds_both_directions_up() {
        let (proxy, store) = start().await;
        let (mut client, mut server) = connect(&proxy, &store).await;
        let (delay, start) = (Duration::from_millis(50), Instant::now());
        proxy.link().set(Fault::Delay(delay));
        client.write_u8(1).await.unwrap();
        assert_eq!(next(&mut server).await, Some(1));
        server.write_u8(2).await.unwrap();
        assert_eq!(next(&mut client).await, Some(2));
        assert!(start.elapsed() >= 2 * delay);
    }

    #[tokio::test]
    async fn a_held_reply_is_passed_or_dropped() {
        let (proxy, store) = start().await;
        let (mut client, mut server) = connect(&proxy, &store).await;
        proxy.link().set(Fault::HoldReplies);
        server.write_u8(1).await.unwrap();
        assert!(is_quiet(&mut client).await);
        proxy.link().pass_replies(Instant::now());
        assert_eq!(next(&mut client).await, Some(1));
        client.write_u8(2).await.unwrap();
        assert_eq!(next(&mut server).await, Some(2));
        server.write_u8(3).await.unwrap();
        proxy.link().set(Fault::DropReplies);
        assert!(is_quiet(&mut client).await);
    }

    #[tokio::test]
    async fn a_held_request_is_delivered_after_its_client_hung_up() {
        let (proxy, store) = start().await;
        let (mut client, mut server) = connect(&proxy, &store).await;
        proxy.link().set(Fault::HoldRequests { after: 1 });
        client.write_u8(1).await.unwrap();
        assert_eq!(next(&mut server).await, Some(1));
        client.write_u8(2).await.unwrap();
        drop(client);
        assert!(is_quiet(&mut server).await);
        proxy.link().heal();
        assert!(is_quiet(&mut server).await);
        proxy.link().holds_a_request().await;
        proxy.link().deliver();
        assert_eq!((next(&mut server).await, next(&mut server).await), (Some(2), None));
    }
}
