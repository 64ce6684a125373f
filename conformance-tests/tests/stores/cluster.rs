//! Three members whose traffic among themselves can be cut.

use std::{fs, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use rollkeep_test_servers::{Kind, Port, Server, Setup, zookeeper_status};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::frame::{address, until};

const MEMBERS: usize = 3;

pub struct Cluster {
    pub members: Vec<Server>,
    isolated: watch::Sender<Option<usize>>,
    ports: Vec<Port>,
    relays: JoinSet<Result<()>>,
}

/// Tells from a connection's first bytes which member opened it.
type Sender = Arc<dyn Fn(&str) -> Option<usize> + Send + Sync>;

impl Cluster {
    pub async fn start(kind: Kind) -> Result<Self> {
        Self::start_with(kind, |setup| setup).await
    }

    pub async fn start_with(kind: Kind, adjust: impl Fn(Setup) -> Setup) -> Result<Self> {
        let (members, isolated, ports, relays) = Default::default();
        let mut cluster = Self { members, isolated, ports, relays };
        let setups =
            (0..MEMBERS).map(|_| Setup::new(kind).map(&adjust)).collect::<Result<Vec<_>>>()?;
        let setups = match kind {
            Kind::Etcd => cluster.wire_etcd(setups).await?,
            _ => cluster.wire_zookeeper(setups).await?,
        };
        cluster.members = setups.into_iter().map(Setup::spawn).collect::<Result<_>>()?;
        cluster.members.iter().try_for_each(Server::wait_until_ready)?;
        Ok(cluster)
    }

    pub async fn leader(&self) -> Result<usize> {
        let leads = |member: &Server| match member.kind() {
            Kind::Etcd => member
                .etcdctl("endpoint status")
                .is_ok_and(|status| status.split(", ").nth(4) == Some("true")),
            _ => zookeeper_status(address(member)).is_ok_and(|it| it.contains("Mode: leader")),
        };
        let mut leader = None;
        until("a leader", async || {
            leader = self.members.iter().position(leads);
            Ok(leader.is_some())
        })
        .await?;
        leader.context("no leader")
    }

    /// Silences the member's links to the others for good. Clients still reach it.
    pub fn isolate(&self, member: usize) {
        self.isolated.send_replace(Some(member));
    }

    /// Every member is known to the others by one address, and names itself in each request.
    async fn wire_etcd(&mut self, setups: Vec<Setup>) -> Result<Vec<Setup>> {
        let fronts = (0..MEMBERS).map(|_| self.port()).collect::<Result<Vec<_>>>()?;
        let urls: Vec<String> = fronts.iter().map(|front| format!("http://{front}")).collect();
        let all: Vec<String> =
            urls.iter().enumerate().map(|(n, url)| format!("m{n}={url}")).collect();
        let mut wired = Vec::new();
        for (to, setup) in setups.into_iter().enumerate() {
            let headers: Vec<String> =
                urls.iter().map(|url| format!("X-Peerurls: {url}")).collect();
            let sender = move |request: &str| headers.iter().position(|it| request.contains(it));
            self.relay(fronts[to], setup.peer_address(), Arc::new(sender), to).await?;
            let setup = setup.option("name", format!("m{to}")).option("pre-vote", true);
            let setup = setup.option("initial-advertise-peer-urls", &urls[to]);
            wired.push(setup.option("initial-cluster", all.join(",")));
        }
        Ok(wired)
    }

    /// Each member has addresses of its own for following the others. Votes are not relayed, so an
    /// isolated member knows the leader and cannot reach it.
    async fn wire_zookeeper(&mut self, setups: Vec<Setup>) -> Result<Vec<Setup>> {
        let quorum: Vec<SocketAddr> = setups.iter().map(Setup::peer_address).collect();
        let election = (0..MEMBERS).map(|_| self.port()).collect::<Result<Vec<_>>>()?;
        let mut wired = Vec::new();
        for (from, mut setup) in setups.into_iter().enumerate() {
            fs::create_dir(setup.data())?;
            fs::write(setup.data().join("myid"), (from + 1).to_string())?;
            for to in 0..MEMBERS {
                let mut front = quorum[to];
                if to != from {
                    front = self.port()?;
                    self.relay(front, quorum[to], Arc::new(move |_| Some(from)), to).await?;
                }
                let addresses = format!("{front}:{}", election[to].port());
                setup = setup.option(&format!("server.{}", to + 1), addresses);
            }
            wired.push(setup);
        }
        Ok(wired)
    }

    fn port(&mut self) -> Result<SocketAddr> {
        Ok(self.ports.push_mut(Port::free()?).address())
    }

    async fn relay(
        &mut self,
        front: SocketAddr,
        back: SocketAddr,
        sender: Sender,
        to: usize,
    ) -> Result<()> {
        let (listener, isolated) = (TcpListener::bind(front).await?, self.isolated.subscribe());
        self.relays.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (stream, _) = listener.accept().await?;
                connections.spawn(carry(stream, back, sender.clone(), to, isolated.clone()));
            }
        });
        Ok(())
    }
}

async fn carry(
    mut stream: TcpStream,
    back: SocketAddr,
    sender: Sender,
    to: usize,
    mut isolated: watch::Receiver<Option<usize>>,
) -> Result<()> {
    // A follower calls before its new leader listens. It would call again if it were refused, but
    // takes a relay that hangs up for a lost leader.
    let connect = async {
        loop {
            match TcpStream::connect(back).await {
                Ok(onward) => return onward,
                Err(_) => sleep(Duration::from_millis(20)).await,
            }
        }
    };
    let mut onward = timeout(Duration::from_secs(2), connect).await?;
    stream.set_nodelay(true).and(onward.set_nodelay(true))?;
    let mut first = Vec::with_capacity(4096);
    stream.read_buf(&mut first).await?;
    let from = sender(&String::from_utf8_lossy(&first));
    let forward = async {
        onward.write_all(&first).await?;
        copy_bidirectional(&mut stream, &mut onward).await
    };
    tokio::select! {
        biased;
        _ = isolated.wait_for(|it| it.is_some_and(|member| member == to || Some(member) == from)) => {}
        ended = forward => return Ok(ended.map(drop)?),
    }
    std::future::pending().await
}
