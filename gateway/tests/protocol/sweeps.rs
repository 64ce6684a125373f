//! Containers and TTL nodes, which the gateway deletes by itself.

use std::time::{Duration, Instant};

use anyhow::Result;
use rollkeep_gateway::GatewayConfig;

use crate::{
    client::{Acl, Change, Create, Op, Request, Session, flags, permissions},
    running::{LONG, Running, config},
    wait::until,
};

trials![
    a_container_goes_only_after_its_last_child,
    nested_containers_go_when_their_ephemeral_child_does,
    a_ttl_node_goes_no_sooner_than_its_ttl_after_its_last_change,
    a_ttl_node_stays_while_it_has_children,
    a_sweep_needs_no_permission,
    the_next_gateway_sweeps_what_the_last_one_stored,
];

fn a_container_goes_only_after_its_last_child() -> Result<()> {
    let gateway = Running::start(sweeping())?;
    let mut session = gateway.session()?;
    for container in ["/unused", "/used"] {
        session.ok(Request::create(container, flags::CONTAINER))?;
    }
    session.ok(Request::create("/plain", flags::PERSISTENT))?;
    for child in ["/used/a", "/used/b", "/plain/a"] {
        session.ok(Request::create(child, flags::PERSISTENT))?;
    }
    session.ok(Request::Multi(vec![Request::delete("/used/a"), Request::delete("/plain/a")]))?;
    wait_for_sweep(&mut session)?;

    session.ok(Request::watch(Op::Exists, "/used"))?;
    session.ok(Request::delete("/used/b"))?;
    let event = session.event()?;
    assert_eq!((event.change, event.path.as_str()), (Change::Deleted, "/used"));
    assert_eq!(session.children("/")?, ["plain", "unused", "zookeeper"]);
    Ok(())
}

fn nested_containers_go_when_their_ephemeral_child_does() -> Result<()> {
    let gateway = Running::start(sweeping())?;
    let (mut owner, mut other) = (gateway.session()?, gateway.session()?);
    owner.ok(Request::create("/locks", flags::CONTAINER))?;
    owner.ok(Request::create("/locks/job", flags::CONTAINER))?;
    owner.ok(Request::create("/locks/job/ticket-", flags::EPHEMERAL_SEQUENTIAL))?;
    owner.ok(Request::Close)?;
    until("both containers are gone", || Ok(!other.exists("/locks")?))
}

fn a_ttl_node_goes_no_sooner_than_its_ttl_after_its_last_change() -> Result<()> {
    const TTL: Duration = Duration::from_secs(2);
    let gateway = Running::start(sweeping())?;
    let mut session = gateway.session()?;
    session.ok(with_ttl("/lasting", LONG))?;
    session.ok(with_ttl("/node", TTL))?;
    session.ok(with_ttl("/brief", TTL / 8))?;
    until("the brief node is gone", || Ok(!session.exists("/brief")?))?;

    let before_last_change = Instant::now();
    session.ok(Request::set("/node", "refreshed"))?;
    until("the node is gone", || Ok(!session.exists("/node")?))?;
    assert!(before_last_change.elapsed() >= TTL);
    assert!(session.exists("/lasting")?);
    Ok(())
}

fn a_ttl_node_stays_while_it_has_children() -> Result<()> {
    let gateway = Running::start(sweeping())?;
    let mut session = gateway.session()?;
    let child = Request::create("/parent/child", flags::PERSISTENT);
    session.ok(Request::Multi(vec![with_ttl("/parent", Duration::from_millis(1)), child]))?;
    wait_for_sweep(&mut session)?;

    session.ok(Request::delete("/parent/child"))?;
    until("the parent is gone", || Ok(!session.exists("/parent")?))
}

fn a_sweep_needs_no_permission() -> Result<()> {
    let gateway = Running::start(sweeping())?;
    let mut session = gateway.session()?;
    let acl = Acl::anyone(permissions::READ | permissions::CREATE);
    session.ok(Request::create_with_acl("/no-deletes", acl))?;
    session.ok(with_ttl("/no-deletes/node", Duration::from_millis(1)))?;
    until("the node is gone", || Ok(!session.exists("/no-deletes/node")?))
}

fn the_next_gateway_sweeps_what_the_last_one_stored() -> Result<()> {
    let mut gateway = Running::start(config().sweep_interval(LONG))?;
    let mut session = gateway.session()?;
    session.ok(Request::Multi(vec![
        with_ttl("/brief", Duration::from_millis(1)),
        with_ttl("/lasting", LONG),
        Request::create("/unused", flags::CONTAINER),
        Request::create("/used", flags::CONTAINER),
        Request::create("/used/child", flags::PERSISTENT),
        Request::delete("/used/child"),
    ]))?;

    gateway.hand_over(sweeping())?;
    let mut session = gateway.resume(&session)?;
    until("two nodes are gone", || Ok(session.children("/")? == ["lasting", "unused", "zookeeper"]))
}

fn sweeping() -> GatewayConfig {
    config().sweep_interval(Duration::from_millis(50))
}

fn with_ttl(path: &str, ttl: Duration) -> Request {
    Request::Create(Create { ttl: ttl.as_millis() as i64, ..Create::new(path, flags::TTL) })
}

/// Waits until a whole sweep has happened. The first marker may go in one that began earlier.
fn wait_for_sweep(session: &mut Session) -> Result<()> {
    for _ in 0..2 {
        session.ok(with_ttl("/marker", Duration::from_millis(1)))?;
        until("the marker is swept", || Ok(!session.exists("/marker")?))?;
    }
    Ok(())
}
