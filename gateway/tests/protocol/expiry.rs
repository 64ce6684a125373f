//! The end of a session whose client falls silent.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::{
    client::{Change, Op, Request, flags, watch_mode},
    running::{Running, config},
    wait::until,
};

const TIMEOUT: Duration = Duration::from_secs(2);

trials![
    a_silent_session_expires_but_not_before_its_timeout,
    a_lost_connection_does_not_end_its_session_early,
    pings_reads_and_resuming_each_keep_a_session_alive,
    an_expired_sessions_nodes_go_in_one_change,
];

fn a_silent_session_expires_but_not_before_its_timeout() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut watcher = gateway.session()?;
    let mut silent = gateway.session_with_timeout(TIMEOUT)?;
    silent.ok(Request::create("/silent", flags::EPHEMERAL))?;
    watcher.ok(Request::watch(Op::Exists, "/silent"))?;
    let before_last_answer = Instant::now();
    silent.ok(Request::Ping)?;

    let event = watcher.event()?;
    assert!(before_last_answer.elapsed() >= TIMEOUT);
    assert_eq!((event.change, event.path.as_str()), (Change::Deleted, "/silent"));
    silent.connection.expect_closed()?;
    gateway.expect_expired(&silent.resumption())
}

fn a_lost_connection_does_not_end_its_session_early() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut watcher = gateway.session()?;
    let mut lost = gateway.session_with_timeout(TIMEOUT)?;
    let before_last_answer = Instant::now();
    lost.ok(Request::create("/lost", flags::EPHEMERAL))?;
    drop(lost);

    until("the node is gone", || Ok(!watcher.exists("/lost")?))?;
    assert!(before_last_answer.elapsed() >= TIMEOUT);
    Ok(())
}

fn pings_reads_and_resuming_each_keep_a_session_alive() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut pinging = gateway.session_with_timeout(TIMEOUT)?;
    let mut reading = gateway.session_with_timeout(TIMEOUT)?;
    let mut resuming = gateway.session_with_timeout(TIMEOUT)?;
    gateway.session_with_timeout(TIMEOUT * 2)?.ok(Request::create("/silent", flags::EPHEMERAL))?;

    until("a silent session with a longer timeout has expired", || {
        pinging.ok(Request::Ping)?;
        resuming = gateway.resume(&resuming)?;
        Ok(!reading.exists("/silent")?)
    })?;
    for mut session in [pinging, reading, resuming] {
        session.ok(Request::create("/alive-", flags::EPHEMERAL_SEQUENTIAL))?;
    }
    Ok(())
}

fn an_expired_sessions_nodes_go_in_one_change() -> Result<()> {
    const NODES: usize = 500;
    let gateway = Running::start(config())?;
    let mut watcher = gateway.session()?;
    watcher.ok(Request::create("/group", flags::PERSISTENT))?;
    watcher.ok(Request::create("/group/stays", flags::EPHEMERAL))?;
    let mut owner = gateway.session_with_timeout(TIMEOUT)?;
    owner.ok(Request::Multi(vec![
        Request::create("/group/n", flags::EPHEMERAL_SEQUENTIAL);
        NODES
    ]))?;
    watcher.ok(Request::add_watch("/group", watch_mode::RECURSIVE))?;

    until("the nodes are gone", || {
        let left = watcher.children("/group")?.len() - 1;
        assert!(left == 0 || left == NODES, "{left} nodes were left for a moment");
        Ok(left == 0)
    })?;
    let zxid = watcher.stat("/group")?.context("the parent is gone")?.pzxid;
    for _ in 0..NODES {
        let event = watcher.event()?;
        assert_eq!((event.change, event.zxid), (Change::Deleted, zxid));
    }
    assert_eq!(watcher.events()?, []);
    assert_eq!(watcher.children("/group")?, ["stays"]);
    Ok(())
}
