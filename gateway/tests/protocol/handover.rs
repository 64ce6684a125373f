//! Several gateways on one store, and a store that was restored.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::{
    client::{Change, Code, Message, Op, Request, WatchLists, flags},
    running::{Running, config},
    wait::until,
};

trials![
    a_standby_takes_over_sessions_nodes_and_the_zxid,
    a_client_learns_of_changes_that_it_missed_during_a_handover,
    a_stop_under_load_loses_no_answered_write,
    a_session_gets_its_whole_timeout_again_and_then_expires,
    a_closed_session_stays_closed_and_its_id_is_not_used_again,
    restored_ends_every_session_and_lifts_the_zxid,
];

fn a_standby_takes_over_sessions_nodes_and_the_zxid() -> Result<()> {
    let mut first = Running::start(config())?;
    let second = first.standby(config())?;
    let mut old = first.session()?;
    old.ok(Request::create("/mine", flags::EPHEMERAL))?;
    let stat = old.stat("/mine")?;
    assert_eq!(second.connect()?.greet(&old.resumption())?, None);
    assert!(first.status.is_serving() && !second.status.is_serving());

    first.stop()?;
    old.connection.expect_closed()?;
    second.wait_until_serving()?;
    assert!(!first.status.is_serving());
    let mut new = second.resume(&old)?;
    assert_eq!(new.grant, old.grant);
    assert_eq!(new.stat("/mine")?, stat);
    assert!(new.call(Request::set("/mine", "x"))?.zxid > old.seen_zxid);

    new.ok(Request::Close)?;
    assert!(!second.session()?.exists("/mine")?);
    Ok(())
}

fn a_client_learns_of_changes_that_it_missed_during_a_handover() -> Result<()> {
    let mut gateway = Running::start(config())?;
    let mut watcher = gateway.session()?;
    let paths = ["/changed", "/same"].map(String::from);
    for path in &paths {
        watcher.ok(Request::create(path, flags::PERSISTENT))?;
    }
    gateway.hand_over(config())?;
    let mut writer = gateway.session()?;
    writer.ok(Request::set("/changed", "x"))?;

    let mut watcher = gateway.resume(&watcher)?;
    let lists = WatchLists { data: paths.into(), ..WatchLists::default() };
    watcher.ok(Request::SetWatches { op: Op::SetWatches, seen_zxid: watcher.seen_zxid, lists })?;
    assert_eq!(watcher.events()?, [(Change::Data, "/changed".into())]);
    writer.ok(Request::set("/same", "x"))?;
    assert_eq!(watcher.events()?, [(Change::Data, "/same".into())]);
    Ok(())
}

fn a_stop_under_load_loses_no_answered_write() -> Result<()> {
    let mut gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    for _ in 0..5 {
        let before = session.stat("/")?.context("the root is gone")?.version;
        session.send(&vec![Request::set("/", "x"); 2_000])?;
        session.reply()?;
        gateway.hand_over(config())?;

        let mut answered = 1;
        while let Some(message) = session.receive()? {
            assert!(matches!(message, Message::Reply(reply) if reply.code == Code::Ok));
            answered += 1;
        }
        session = gateway.resume(&session)?;
        let applied = session.stat("/")?.context("the root is gone")?.version - before;
        assert!((answered..=2_000).contains(&applied), "{answered} answered, {applied} applied");
    }
    Ok(())
}

fn a_session_gets_its_whole_timeout_again_and_then_expires() -> Result<()> {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let mut gateway = Running::start(config())?;
    let mut observer = gateway.session()?;
    let mut silent = gateway.session_with_timeout(TIMEOUT)?;
    silent.ok(Request::create("/silent", flags::EPHEMERAL))?;
    gateway.session_with_timeout(TIMEOUT / 3)?.ok(Request::create("/brief", flags::EPHEMERAL))?;
    until("a part of the timeout has passed", || Ok(!observer.exists("/brief")?))?;

    let before_takeover = Instant::now();
    gateway.hand_over(config())?;
    let mut observer = gateway.resume(&observer)?;
    until("the node is gone", || Ok(!observer.exists("/silent")?))?;
    assert!(before_takeover.elapsed() >= TIMEOUT);
    gateway.expect_expired(&silent.resumption())
}

fn a_closed_session_stays_closed_and_its_id_is_not_used_again() -> Result<()> {
    let mut gateway = Running::start(config())?;
    let mut closed = gateway.session()?;
    closed.ok(Request::Close)?;
    gateway.hand_over(config())?;
    assert_ne!(gateway.session()?.id(), closed.id());
    gateway.expect_expired(&closed.resumption())
}

fn restored_ends_every_session_and_lifts_the_zxid() -> Result<()> {
    let mut gateway = Running::start(config())?;
    let mut old = gateway.session()?;
    old.ok(Request::create("/ephemeral", flags::EPHEMERAL))?;
    old.ok(Request::create("/persistent", flags::PERSISTENT))?;

    gateway.hand_over(config().restored())?;
    gateway.expect_expired(&old.resumption())?;
    let mut new = gateway.session()?;
    assert_eq!(new.children("/")?, ["persistent", "zookeeper"]);
    // It must pass the zxids of all writes that the backup lacks.
    assert!(new.seen_zxid > old.seen_zxid + 1_000_000_000);

    gateway.hand_over(config())?;
    gateway.expect_expired(&old.resumption())?;
    assert!(gateway.resume(&new)?.call(Request::Ping)?.zxid >= new.seen_zxid);
    Ok(())
}
