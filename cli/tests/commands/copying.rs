//! `copy-from-zookeeper` and `copy-to-zookeeper`, with a real ZooKeeper.

use std::{
    collections::BTreeMap,
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use rollkeep_test_servers::{Kind, PASSWORD, Port, Server, Setup, shared, zookeeper_status};
use rustix::process::Signal;
use serde_json::json;
use tokio::runtime::Runtime;
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, Permission, Stat};

use crate::{Case, Shell, cases, running_gateway::RunningGateway, shell::eventually};

pub const CASES: &[Case] = cases![
    a_tree_moves_in_with_its_acls_stats_and_counters,
    a_key_with_a_time_to_live_still_expires_after_it_has_moved_in,
    the_way_in_names_what_it_could_not_copy_and_a_refused_way_out_is_undone,
    a_node_that_changes_during_the_copy_is_reported,
    a_tree_moves_out_with_its_data_and_acls,
    a_subtree_moves_out_beside_other_nodes_and_overwrites_nothing,
    a_wrong_zookeeper_is_refused_and_no_password_is_shown,
];

const OPEN: Acls = Acls::anyone_all();
const PRIVATE: Acls = Acls::creator_all();

type Nodes = BTreeMap<String, (Vec<u8>, Vec<Acl>, Stat)>;

/// A session of the account `admin`, with blocking calls.
struct Session {
    client: Client,
    runtime: Runtime,
}

impl Session {
    fn open(address: impl ToString) -> Result<Self> {
        let runtime = Runtime::new()?;
        let connector = Client::connector()
            .with_session_timeout(Duration::from_secs(40))
            .with_auth("digest", format!("admin:{PASSWORD}").as_bytes());
        Ok(Self { client: runtime.block_on(connector.connect(&address.to_string()))?, runtime })
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, zookeeper_client::Error>>) -> Result<T> {
        Ok(self.runtime.block_on(call)?)
    }

    fn create(&self, path: &str, data: &[u8], acl: Acls) -> Result<()> {
        let options = CreateMode::Persistent.with_acls(acl);
        self.wait(self.client.create(path, data, &options)).map(drop).context(path.to_owned())
    }

    /// Creates an empty node that is open to all, and returns its sequence number if it has one.
    fn create_as(&self, mode: CreateMode, path: &str) -> Result<i64> {
        Ok(self.wait(self.client.create(path, b"", &mode.with_acls(OPEN)))?.1.into_i64())
    }

    /// Creates more children than a copy has requests in flight.
    fn create_many(&self, parent: &str) -> Result<()> {
        let paths: Vec<_> = (0..600).map(|number| format!("{parent}/{number}")).collect();
        let options = CreateMode::Persistent.with_acls(OPEN);
        let creates = paths.iter().map(|path| self.client.create(path, path.as_bytes(), &options));
        self.wait(try_join_all(creates)).map(drop)
    }

    fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.wait(self.client.check_stat(path))?.is_some())
    }

    /// Every node but `/zookeeper` and its children.
    fn nodes(&self) -> Result<Nodes> {
        let (client, mut nodes, mut level) = (&self.client, Nodes::new(), vec!["/".to_owned()]);
        while !level.is_empty() {
            let read = level.iter().map(async |path| {
                tokio::try_join!(
                    client.get_data(path),
                    client.get_acl(path),
                    client.list_children(path)
                )
            });
            let found = self.wait(try_join_all(read))?;
            for (path, ((data, stat), (acl, _), names)) in
                std::mem::take(&mut level).iter().zip(found)
            {
                level.extend(names.iter().map(|it| format!("{}/{it}", path.trim_end_matches('/'))));
                nodes.insert(path.clone(), (data, acl, stat));
            }
            level.retain(|path| path != "/zookeeper");
        }
        Ok(nodes)
    }
}

fn url_with_account(server: &Server) -> String {
    server.url_at(format_args!("admin:{PASSWORD}@{}", server.setup().address()))
}

fn zxid(status: &str) -> Result<i64> {
    let digits = status.lines().find_map(|line| line.strip_prefix("Zxid: 0x"));
    Ok(i64::from_str_radix(digits.context("no zxid")?, 16)?)
}

fn ensure_same(expected: &Nodes, found: &Nodes, same_stat: fn(&Stat, &Stat) -> bool) -> Result<()> {
    ensure!(expected.keys().eq(found.keys()), "found {:?}", found.keys());
    for ((path, (data, acl, stat)), other) in expected.iter().zip(found.values()) {
        ensure!(*data == other.0, "{path} has other data");
        ensure!(*acl == other.1, "{path} has {:?}, not {acl:?}", other.1);
        ensure!(same_stat(stat, &other.2), "{path} has {:?}, not {stat:?}", other.2);
    }
    Ok(())
}

/// Makes nodes of several shapes, with ACLs that would stop a copy if it set them first.
fn plant(session: &Session) -> Result<()> {
    let client = &session.client;
    session.create("/app", "héllo".as_bytes(), OPEN)?;
    session.create("/app/节点 1", &[0, 255, 10], PRIVATE)?;
    session.create("/app/many", b"", OPEN)?;
    session.create_many("/app/many")?;
    session.create("/app/sealed", b"", OPEN)?;
    session.create("/app/sealed/large", b"", OPEN)?;
    // The longest request: its header, the path, the data and the version.
    let largest = vec![7; 0xf_ffff - 8 - (4 + "/app/sealed/large".len()) - 4 - 4];
    session.wait(client.set_data("/app/sealed/large", &largest, None))?;
    let local = [Acl::new(Permission::READ, AuthId::new("ip", "127.0.0.0/8"))];
    session.wait(client.set_acl("/app/sealed/large", &local, None))?;
    session.wait(client.set_acl("/app/sealed", &Acls::anyone_read(), None))?;
    session.wait(client.set_data("/", b"root", None)).map(drop)
}

fn a_tree_moves_in_with_its_acls_stats_and_counters(shell: &Shell) -> Result<()> {
    let zookeeper = Server::start(Kind::ZooKeeper)?;
    let address = zookeeper.setup().address();
    let source = Session::open(address)?;
    plant(&source)?;
    source.create("/queue", b"", OPEN)?;
    for mode in [CreateMode::PersistentSequential, CreateMode::EphemeralSequential].repeat(2) {
        source.create_as(mode, "/queue/item-")?;
    }
    source.wait(source.client.delete("/queue/item-0000000000", None))?;

    let copy = format!("rollkeep copy-from-zookeeper {}", url_with_account(&zookeeper));
    let expected = json!({ "nodes": 607, "ephemerals": 2, "problems": [] });
    ensure!(shell.json(&format!("{copy} --dry-run --json"))? == expected);
    shell.prints("rollkeep ls", "")?;
    let said = shell.run(0, &copy)?.stderr();
    ensure!(said.contains("checked: 607") && said.contains("Containers and TTL"), "{said}");
    shell.fails(1, &copy, &["not empty"])?;

    // With its ephemeral nodes deleted, the source must look like the copy.
    for path in ["/queue/item-0000000001", "/queue/item-0000000003"] {
        source.wait(source.client.delete(path, None))?;
    }
    let gateway = RunningGateway::serving(shell, "")?;
    let target = Session::open(&gateway.address)?;
    let (mut expected, found) = (source.nodes()?, target.nodes()?);
    expected.get_mut("/queue").context("no queue")?.2.pzxid = found["/queue"].2.pzxid;
    ensure_same(&expected, &found, Stat::eq)?;
    ensure!(target.create_as(CreateMode::PersistentSequential, "/queue/item-")? == 4);
    ensure!(zxid(&gateway.four_letter_word("srvr")?)? > zxid(&zookeeper_status(address)?)?);
    shell.fails(1, &copy, &["stop every gateway"])
}

fn a_key_with_a_time_to_live_still_expires_after_it_has_moved_in(shell: &Shell) -> Result<()> {
    // This server keeps an expired node for an hour, so the copy finds it.
    let setup = Setup::new(Kind::ZooKeeper)?.option("extendedTypesEnabled", true);
    let zookeeper = setup.java_property("znode.container.checkIntervalMs", 3_600_000).start()?;
    let put = format!("env -u REGISTRY_NAMESPACE rollkeep --url {}/app put", zookeeper.url());
    shell.run(0, &format!("{put} /short on --ttl 1s && {put} /long on --ttl 1h"))?;
    shell.run(0, &format!("rollkeep copy-from-zookeeper {}", zookeeper.url()))?;
    ensure!(Session::open(zookeeper.setup().address())?.exists("/app/short")?);

    let gateway = RunningGateway::serving(shell, "--sweep-interval 100ms")?;
    let target = Session::open(&gateway.address)?;
    eventually("the sweep", || Ok(!target.exists("/app/short")?))?;
    ensure!(target.exists("/app/long")?);
    Ok(())
}

fn the_way_in_names_what_it_could_not_copy_and_a_refused_way_out_is_undone(
    shell: &Shell,
) -> Result<()> {
    let sasl = "org.apache.zookeeper.server.auth.SASLAuthenticationProvider";
    let zookeeper = Setup::new(Kind::ZooKeeper)?.option("authProvider.1", sasl).start()?;
    let source = Session::open(zookeeper.setup().address())?;
    let readable_and = |id| [Acl::new(Permission::ALL, id), Acls::anyone_read()[0].clone()];
    source.create("/refused", b"", OPEN)?;
    source.create("/refused/a-hidden", b"", PRIVATE)?;
    source.create("/refused/a-hidden/child", b"", OPEN)?;
    source.create("/refused/b-masked", b"", Acls::new(&readable_and(AuthId::authed())))?;
    let kerberos = readable_and(AuthId::new("sasl", "app"));
    source.create("/refused/c-kerberos", b"", Acls::new(&kerberos))?;
    source.create("/zookeeper/quota/refused", b"", OPEN)?;

    let copy = format!("rollkeep copy-from-zookeeper {}", zookeeper.url());
    let report = shell.run(1, &format!("{copy} --dry-run --json"))?.stdout();
    let expected = json!({ "nodes": 3, "ephemerals": 0, "problems": [
        { "path": "/refused/a-hidden", "kind": "unreadable" },
        { "path": "/refused/b-masked", "kind": "masked_acl" },
        { "path": "/refused/c-kerberos", "kind": "unmatched_acl" },
        { "path": "/zookeeper/quota", "kind": "quota" },
    ]});
    ensure!(serde_json::from_str::<serde_json::Value>(&report)? == expected, report);
    shell.fails(2, &format!("{copy}/refused/a-hidden"), &["/refused/a-hidden"])?;
    let lines = shell.run(1, &copy)?.stdout();
    ensure!(lines.lines().count() == 4 && lines.starts_with("/refused/a-hidden: the account"));

    // This server does not know the scheme `sasl`.
    let plain = shared(Kind::ZooKeeper)?;
    let line = format!("rollkeep copy-to-zookeeper {}", plain.url());
    shell.fails(3, &line, &["nothing was copied", "/refused/c-kerberos"])?;
    ensure!(!Session::open(plain.setup().address())?.exists("/refused")?);
    Ok(())
}

fn a_node_that_changes_during_the_copy_is_reported(shell: &Shell) -> Result<()> {
    let zookeeper = shared(Kind::ZooKeeper)?;
    let source = Session::open(zookeeper.setup().address())?;
    for path in ["/changing", "/changing/busy", "/changing/quiet"] {
        source.create(path, b"", OPEN)?;
    }
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                source.wait(source.client.set_data("/changing/busy", b"", None)).unwrap();
            }
        });
        // A copy can fall between two writes. Then it is made again, as the manual says.
        let copy = format!("rollkeep copy-from-zookeeper {}/changing", zookeeper.url());
        let reported = eventually("a changed node", || {
            let lines = shell.run(0, &format!("{copy}; rollkeep rm -r /gateway"))?.stdout();
            let expected = "/changing/busy: it changed in ZooKeeper during the copy\n";
            ensure!(lines.is_empty() || lines == expected, lines);
            Ok(lines == expected)
        });
        is_done.store(true, Ordering::Relaxed);
        reported
    })?;
    let report =
        shell.json(&format!("rollkeep copy-from-zookeeper --json {}/changing", zookeeper.url()))?;
    ensure!(report == json!({ "nodes": 3, "ephemerals": 0, "problems": [] }), "{report}");
    Ok(())
}

fn a_tree_moves_out_with_its_data_and_acls(shell: &Shell) -> Result<()> {
    let zookeeper = Setup::new(Kind::ZooKeeper)?.with_ttl_nodes().start()?;
    let gateway = RunningGateway::serving(shell, "--sweep-interval 1h")?;
    let source = Session::open(&gateway.address)?;
    plant(&source)?;
    source.create("/private", b"", PRIVATE)?;
    source.create("/private/child", b"", PRIVATE)?;
    source.create_as(CreateMode::Container, "/container")?;
    let lasting = CreateMode::Persistent.with_acls(OPEN).with_ttl(Duration::from_secs(5));
    source.wait(source.client.create("/ttl", b"", &lasting))?;
    let last_children = ["/container/child", "/ttl/child"];
    last_children.iter().try_for_each(|path| source.create(path, b"", OPEN))?;
    let expected = source.nodes()?;
    source.create_as(CreateMode::Ephemeral, "/app/member")?;

    let copy = format!("rollkeep copy-to-zookeeper {}", url_with_account(&zookeeper));
    shell.fails(1, &copy, &["stop every gateway"])?;
    gateway.stop(Signal::TERM)?;
    let said = shell.run(0, &copy)?.stderr();
    ensure!(said.contains("copied: 611; ephemeral nodes left out: 1"), "{said}");
    ensure!(said.contains("Stats and sequence counters"), "{said}");
    let target = Session::open(zookeeper.setup().address())?;
    ensure_same(&expected, &target.nodes()?, |one, other| one.num_children == other.num_children)?;
    shell.fails(1, &copy, &["already has /app"])?;

    last_children.iter().try_for_each(|path| target.wait(target.client.delete(path, None)))?;
    eventually("the sweep", || Ok(!target.exists("/container")? && !target.exists("/ttl")?))
}

fn a_subtree_moves_out_beside_other_nodes_and_overwrites_nothing(shell: &Shell) -> Result<()> {
    let gateway = RunningGateway::serving(shell, "")?;
    let source = Session::open(&gateway.address)?;
    for path in ["/out", "/out/a", "/out/a/queue", "/out/ab", "/out/b"] {
        source.create(path, b"new", OPEN)?;
    }
    for _ in 0..2 {
        source.create_as(CreateMode::PersistentSequential, "/out/a/queue/item-")?;
    }
    source.wait(source.client.delete("/out/a/queue/item-0000000000", None))?;
    let lasting = CreateMode::Persistent.with_acls(OPEN).with_ttl(Duration::from_secs(3600));
    source.wait(source.client.create("/out/a/ttl", b"", &lasting))?;
    source.wait(source.client.set_acl("/out/a", &Acls::anyone_read(), None))?;
    gateway.stop(Signal::TERM)?;

    let zookeeper = Server::start(Kind::ZooKeeper)?;
    let copy = |top| format!("rollkeep copy-to-zookeeper --json {}{top}", zookeeper.url());
    let report = shell.run(1, &copy("/out/a"))?.stdout();
    let expected = json!({ "nodes": 5, "ephemerals": 0, "problems": [
        { "path": "/out/a/queue", "kind": "sequence_restarts" },
        { "path": "/out/a/ttl", "kind": "ttl_lost" },
    ]});
    ensure!(serde_json::from_str::<serde_json::Value>(&report)? == expected, report);
    let target = Session::open(zookeeper.setup().address())?;
    ensure!(target.wait(target.client.get_acl("/out/a"))?.0 == *Acls::anyone_read());
    ensure!(target.exists("/out/a/ttl")? && !target.exists("/out/ab")?);

    target.create("/out/b", b"old", OPEN)?;
    shell.fails(1, &copy("/out/b"), &["already has /out/b"])?;
    ensure!(target.wait(target.client.get_data("/out/b"))?.0 == b"old");
    shell.fails(1, &copy("/absent"), &["no persistent node"])?;
    shell.run(0, &copy("/out/ab"))?;
    ensure!(target.wait(target.client.get_data("/out/ab"))?.0 == b"new");
    Ok(())
}

fn a_wrong_zookeeper_is_refused_and_no_password_is_shown(shell: &Shell) -> Result<()> {
    let (nobody, zookeeper) = (Port::free()?, shared(Kind::ZooKeeper)?);
    let address = zookeeper.setup().address();
    Session::open(address)?.create("/guarded", b"", PRIVATE)?;
    let file = format!(
        "registry:\n  type: zookeeper\n  zookeeper:\n    namespace: guarded\n    \
         connect-string: {address}\n    digest: admin:{PASSWORD}\n"
    );
    fs::write(shell.path("application.yml"), file)?;
    fs::write(shell.path("password"), PASSWORD)?;
    let unreachable = nobody.address().to_string();
    let cases = [
        (2, format!("postgres://admin:{PASSWORD}@{unreachable}/app"), "postgres"),
        (3, format!("zookeeper://admin:{PASSWORD}@{unreachable}"), unreachable.as_str()),
        (2, format!("zookeeper://admin:not-{PASSWORD}@{address}/guarded"), "/guarded"),
        (1, format!("{}/absent", url_with_account(&zookeeper)), "/absent"),
        (
            0,
            format!("--dry-run 'zookeeper://admin@{address}/guarded?password-file=password'"),
            ": 1;",
        ),
        (0, "--zookeeper-config application.yml".to_owned(), "checked: 1;"),
    ];
    for (status, source, expected) in cases {
        let said =
            shell.run(status, &format!("rollkeep -vv copy-from-zookeeper {source}"))?.stderr();
        ensure!(said.contains(expected) && !said.contains(PASSWORD), "{source} gave {said}");
    }
    Ok(())
}
