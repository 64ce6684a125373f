//! The same random requests go to a real ZooKeeper and to the gateway, and the answers must agree.
//!
//! The sessions take turns, so both servers see one order. In its turn a session pipelines several
//! requests. Now and then the gateway hands over to another, which loads the tree from the store.
//!
//! | variable | meaning |
//! |---|---|
//! | `ROLLKEEP_SEED` | repeats a run |
//! | `ROLLKEEP_COMPARED_REQUESTS` | how many requests are compared, if not 100,000 |
//! | `ROLLKEEP_TEST_ZOOKEEPER` | a folder with the jars of another release |

mod coverage;
mod differences;
mod mapping;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use rollkeep_gateway::GatewayConfig;
use rollkeep_test_servers::{Kind, Server, Setup, Trial, trial, zookeeper_status};

use self::{coverage::Coverage, differences::Release, mapping::Mapping};
use crate::{
    client::{Hello, Message, Reply, Request, Session},
    generator::Generator,
    running::{self, LONG, Running},
    seed::{number_from, seeded},
    users::ROOT,
};

const REQUESTS: usize = 100_000;
const SESSIONS: usize = 5;
const HANDOVERS: usize = 10;

pub fn trials() -> Vec<Trial> {
    let name = "comparison::random_requests_get_the_same_answers_as_from_zookeeper";
    vec![trial(name, [Kind::ZooKeeper.need()], || seeded(compare))]
}

fn compare(random: Rng) -> Result<()> {
    let requests = number_from("ROLLKEEP_COMPARED_REQUESTS")?.unwrap_or(REQUESTS);
    let mut comparison = Comparison::start(random)?;
    for part in 1..=HANDOVERS {
        while comparison.coverage.requests() < requests * part / HANDOVERS {
            comparison.take_turn()?;
        }
        comparison.hand_over()?;
    }
    comparison.gateway.stop()?;
    comparison.coverage.check()
}

/// One thing on each server.
#[derive(Debug, Clone, Copy)]
struct Pair<T> {
    real: T,
    gateway: T,
}

enum Client {
    New,
    Connected(Box<Pair<Session>>),
    Disconnected(Pair<Hello>),
}

/// Whether the events of one change come in a fixed order.
#[derive(Clone, Copy, PartialEq)]
enum EventOrder {
    Fixed,
    /// ZooKeeper deletes a session's nodes in the order of a hash table.
    Any,
}

struct Comparison {
    zookeeper: Server,
    release: Release,
    gateway: Running,
    clients: [Client; SESSIONS],
    generator: Generator,
    mapping: Mapping,
    coverage: Coverage,
}

impl Comparison {
    fn start(random: Rng) -> Result<Self> {
        let zookeeper = Setup::new(Kind::ZooKeeper)?
            .option("extendedTypesEnabled", true)
            .option("DigestAuthenticationProvider.superDigest", ROOT.digest)
            .java_property("znode.container.checkIntervalMs", i32::MAX)
            .start()?;
        Ok(Self {
            release: Release::of(&zookeeper_status(zookeeper.setup().address())?)?,
            zookeeper,
            gateway: Running::start(config()?)?,
            clients: [const { Client::New }; _],
            generator: Generator::new(random),
            mapping: Mapping::new(),
            coverage: Coverage::default(),
        })
    }

    fn take_turn(&mut self) -> Result<()> {
        let client = self.generator.random.usize(..SESSIONS);
        if !matches!(self.clients[client], Client::Connected(_)) {
            return self.connect(client);
        }
        // ZooKeeper answers `auth` out of turn, and the gateway a ping, so these go first.
        let mut batch = match self.generator.random.u8(..100) {
            0 => return self.disconnect(client),
            1 => return self.close(client),
            2..5 => return self.send_nonsense(client),
            5..7 => vec![self.generator.auth()],
            7..9 => vec![Request::Ping],
            _ => Vec::new(),
        };
        self.add_requests(client, &mut batch);
        self.exchange(client, &batch, EventOrder::Fixed)
    }

    fn add_requests(&mut self, client: usize, batch: &mut Vec<Request>) {
        for _ in 0..self.generator.pick(&[1, 1, 2, 4, 8, 16, 40]) {
            batch.extend(self.release.comparable(client, self.generator.request()));
            if batch.last().is_some_and(differences::must_end_batch) {
                break;
            }
        }
    }

    fn connect(&mut self, client: usize) -> Result<()> {
        let hello = match &self.clients[client] {
            Client::Disconnected(hello) => hello.clone(),
            _ => Pair { real: Hello::new(LONG), gateway: Hello::new(LONG) },
        };
        let real = Session::open(self.zookeeper.setup().address(), &hello.real)?;
        let gateway = Session::open(self.gateway.address, &hello.gateway)?;
        ensure!(real.grant.timeout_ms == gateway.grant.timeout_ms, "the timeouts differ");
        self.mapping.add_session(Pair { real: real.id(), gateway: gateway.id() })?;
        self.clients[client] = Client::Connected(Box::new(Pair { real, gateway }));

        let logins = self.generator.random.usize(..3);
        let mut batch: Vec<_> = (0..logins).map(|_| self.generator.auth()).collect();
        let set_watches = self.generator.set_watches(hello.gateway.seen_zxid);
        batch.extend(self.release.comparable(client, set_watches));
        self.add_requests(client, &mut batch);
        self.exchange(client, &batch, EventOrder::Fixed)
    }

    fn disconnect(&mut self, client: usize) -> Result<()> {
        self.collect_events(client, EventOrder::Fixed)?;
        self.drop_connections(client);
        Ok(())
    }

    fn drop_connections(&mut self, client: usize) {
        if let Client::Connected(pair) = &self.clients[client] {
            let hello = Pair { real: pair.real.resumption(), gateway: pair.gateway.resumption() };
            self.clients[client] = Client::Disconnected(hello);
        }
    }

    fn close(&mut self, client: usize) -> Result<()> {
        let mut batch = Vec::new();
        self.add_requests(client, &mut batch);
        batch.retain(|request| !differences::must_end_batch(request));
        batch.push(Request::Close);
        self.exchange(client, &batch, EventOrder::Any)?;
        if let Client::Connected(pair) = &mut self.clients[client] {
            pair.real.connection.expect_closed()?;
            pair.gateway.connection.expect_closed()?;
        }
        self.clients[client] = Client::New;
        (0..SESSIONS).try_for_each(|other| self.collect_events(other, EventOrder::Any))
    }

    fn send_nonsense(&mut self, client: usize) -> Result<()> {
        let nonsense = self.release.comparable(client, self.generator.nonsense());
        self.collect_events(client, EventOrder::Fixed)?;
        self.exchange(client, nonsense.as_slice(), EventOrder::Fixed)?;
        self.drop_connections(client);
        Ok(())
    }

    fn hand_over(&mut self) -> Result<()> {
        (0..SESSIONS).try_for_each(|client| self.disconnect(client))?;
        self.gateway.hand_over(config()?)?;
        // A takeover may raise the gateway's zxid, so ZooKeeper's must rise too.
        Session::open(self.zookeeper.setup().address(), &Hello::new(LONG))?.ok(Request::Close)?;
        Ok(())
    }

    fn collect_events(&mut self, client: usize, order: EventOrder) -> Result<()> {
        self.exchange(client, &[Request::Ping], order)
    }

    /// Sends the batch to both servers, if the client is connected, and compares all that comes.
    fn exchange(&mut self, client: usize, batch: &[Request], order: EventOrder) -> Result<()> {
        let Client::Connected(sessions) = &mut self.clients[client] else { return Ok(()) };
        let sent = self.coverage.requests();
        let context = || format!("after {sent} requests, client {client} sent{}", lines(batch));

        let mut gateway = sessions.gateway.exchange(batch).with_context(context)?;
        let for_zookeeper = batch.iter().zip(replies(&mut gateway)).map(|(request, reply)| {
            self.mapping.for_zookeeper(self.release.equivalent(request, reply))
        });
        let for_zookeeper = for_zookeeper.collect::<Result<Vec<_>>>()?;
        let mut real = sessions.real.exchange(&for_zookeeper).with_context(context)?;

        for ((request, real), gateway) in
            batch.iter().zip(replies(&mut real)).zip(replies(&mut gateway))
        {
            self.generator.learn(request, gateway);
            self.coverage.add_reply(gateway);
            self.release.align_replies(request, Pair { real, gateway });
        }
        if order == EventOrder::Any {
            [&mut real, &mut gateway].into_iter().for_each(|messages| sort_events(messages));
        }
        // Each list ends with the last reply, so one cannot be just the start of the other.
        for (mut real, mut gateway) in real.into_iter().zip(gateway) {
            if let (Message::Event(real), Message::Event(gateway)) = (&mut real, &mut gateway) {
                self.coverage.add_event(gateway);
                self.release.align_events(Pair { real, gateway });
            }
            let compared = self.mapping.compare(Pair { real: &real, gateway: &gateway });
            compared
                .with_context(|| format!("\nZooKeeper:   {real:?}\nthe gateway: {gateway:?}\n"))
                .with_context(context)?;
        }
        Ok(())
    }
}

/// Checkpoints are frequent, so that a handover loads both a checkpoint and a journal.
fn config() -> Result<GatewayConfig> {
    let config = running::config().super_account(ROOT.digest.parse()?);
    Ok(config.sweep_interval(LONG * 1000).checkpoint_after_bytes(256 * 1024))
}

fn replies(messages: &mut [Message]) -> impl Iterator<Item = &mut Reply> {
    messages.iter_mut().filter_map(|message| match message {
        Message::Reply(reply) => Some(reply),
        Message::Event(_) => None,
    })
}

/// Sorts each run of events between two replies.
fn sort_events(messages: &mut [Message]) {
    for events in messages.split_mut(|message| matches!(message, Message::Reply(_))) {
        events.sort_by_key(|message| match message {
            Message::Event(event) => Some((event.change, event.path.clone())),
            Message::Reply(_) => None,
        });
    }
}

fn lines(batch: &[Request]) -> String {
    batch.iter().map(|request| format!("\n  {request:?}")).collect::<Vec<_>>().concat()
}
