//! Declares tests, connects clients and waits for things.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use rollkeep::{Client, Config, ErrorKind, Event, Subscription, api::Registry};
use rollkeep_test_servers::{Kind, Need, Server, Trial, trial};
pub use rollkeep_test_servers::{soon, until};
use tokio::time::timeout;

/// How long something that should be prompt may take on a busy machine.
pub const WAIT_LIMIT: Duration = Duration::from_secs(40);
pub const BOTH: [Kind; 2] = [Kind::ZooKeeper, Kind::Etcd];

/// A test named `kind::topic::function`, with any needs beside its server.
macro_rules! case {
    ($kind:expr, $body:ident $(, $need:expr)*) => {
        $crate::frame::declare($kind, module_path!(), stringify!($body), vec![$($need),*], $body)
    };
}
pub(crate) use case;

/// The body runs on a thread of its own, so it may block while the clients go on.
pub fn declare<F: Future<Output = Result<()>>>(
    kind: Kind,
    module: &str,
    name: &str,
    mut needs: Vec<Need>,
    body: impl FnOnce(Kind) -> F + Send + 'static,
) -> Trial {
    needs.extend([kind.need(), kind.linked()]);
    if kind == Kind::Etcd {
        needs.push(Need::new("etcdctl", kind.program("etcdctl").map(drop)));
    }
    let topic = module.rsplit("::").next().unwrap_or_default();
    trial(format!("{kind}::{topic}::{name}"), needs, move || {
        let runtime = tokio::runtime::Runtime::new()?;
        runtime
            .block_on(async { timeout(WAIT_LIMIT * 6, body(kind)).await.context("the test hung")? })
    })
}

/// A configuration whose session is long enough for a busy machine.
pub fn config(url: impl Into<String>) -> Config {
    Config::from(url.into()).without_environment().set("connection-timeout", "30s")
}

/// A client of a server, in a namespace.
pub async fn connect(server: &Server, namespace: &str) -> Result<Client> {
    Ok(Client::connect(config(format!("{}/{namespace}", server.url()))).await?)
}

/// A back end's session without a client, so nothing sends heartbeats or tries a call again.
pub async fn bare_session(config: Config) -> Result<Box<dyn Registry>> {
    let resolved = config.set("session-timeout", "5m").set("connection-timeout", "2m").resolve()?;
    Ok(resolved.plugin().open(resolved.settings()).await?)
}

/// The ids of all of etcd's leases, in hexadecimal.
pub fn leases(server: &Server) -> Result<Vec<String>> {
    Ok(server.etcdctl("lease list")?.lines().skip(1).map(str::to_owned).collect())
}

pub fn address(server: &Server) -> SocketAddr {
    server.setup().address()
}

/// Sends a request to the server's port, and reads the number on the reply's line with this start.
pub fn counter(server: &Server, request: &str, start: &str) -> Result<usize> {
    let (mut stream, mut reply) = (TcpStream::connect(address(server))?, String::new());
    stream.write_all(request.as_bytes())?;
    stream.read_to_string(&mut reply)?;
    let number = reply.lines().find_map(|line| line.strip_prefix(start));
    Ok(number.with_context(|| format!("the reply has no {start}"))?.trim().parse()?)
}

/// The bare driver, to play another program and to see the znodes as they are.
pub async fn driver(server: &Server) -> Result<zookeeper_client::Client> {
    let connector = zookeeper_client::Client::connector().with_session_timeout(WAIT_LIMIT);
    Ok(connector.connect(&address(server).to_string()).await?)
}

/// Checks the next event, written as `added /a=1`. Markers of being in sync are passed over.
pub async fn expect_event(events: &mut Subscription, expected: &str) -> Result<Event> {
    loop {
        let event = soon(expected, events.try_next()).await??.context("the events ended")?;
        let (verb, entry) = match &event {
            Event::Added { entry, .. } => ("added", entry),
            Event::Updated { entry, .. } => ("updated", entry),
            Event::Removed { entry, .. } => ("removed", entry),
            _ => continue,
        };
        assert_eq!(format!("{verb} {}={}", entry.key, entry.text()?), expected);
        return Ok(event);
    }
}

/// The entries below a key, written as `/a=1`.
pub async fn listed(client: &Client, under: &str) -> Result<Vec<String>> {
    let entries = client.list(under).await?;
    entries.iter().map(|entry| Ok(format!("{}={}", entry.key, entry.text()?))).collect()
}

/// Checks that connecting fails for good, with this cause and without the secret.
pub async fn expect_refusal(config: Config, kind: ErrorKind, cause: &str) -> Result<()> {
    let Err(error) = Client::connect(config).await else { bail!("connected in spite of {cause}") };
    let text = format!("{error} {error:?}");
    ensure!(error.kind() == kind && text.contains(cause), "expected {kind:?}, {cause}: {text}");
    ensure!(!text.contains(SECRET), "a secret is shown: {text}");
    Ok(())
}

/// Every password, right or wrong, contains it.
pub const SECRET: &str = "s3cret";
