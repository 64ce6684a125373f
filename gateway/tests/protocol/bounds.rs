//! Each bound costs the client that passes it its connection, and costs a bystander nothing.

use std::{net::Ipv4Addr, time::Duration};

use anyhow::{Context, Result};

use crate::{
    client::{
        Code, Hello, Message, Op, Request, Session, WatchLists, flags, watch_mode, watch_type,
    },
    running::{LONG, Running, config},
    wait::until,
};

const MIB: usize = 1 << 20;

trials![
    connections_past_the_bound_are_closed_until_one_leaves,
    one_address_cannot_take_every_connection,
    abandoned_sessions_are_bounded_for_each_address,
    a_connection_that_never_shakes_hands_loses_its_place,
    a_frame_with_an_impossible_length_closes_the_connection,
    requests_past_the_bound_wait_and_are_all_answered,
    a_watch_past_the_bound_closes_the_connection,
    a_watch_that_fired_or_was_removed_no_longer_counts,
    watches_with_very_long_paths_reach_the_bound_sooner,
    a_client_that_reads_no_events_is_closed_and_keeps_its_session,
    a_client_that_reads_late_gets_every_reply,
    a_client_that_stops_reading_loses_its_connection_and_then_its_session,
    one_request_cannot_ask_for_more_than_the_unsent_bound,
];

fn connections_past_the_bound_are_closed_until_one_leaves() -> Result<()> {
    let gateway = Running::start(config().max_connections(2))?;
    let (mut bystander, second) = (gateway.session()?, gateway.session()?);
    assert!(!is_admitted(&gateway, Ipv4Addr::LOCALHOST)?);
    assert!(!is_admitted(&gateway, Ipv4Addr::new(127, 0, 0, 2))?);
    expect_served(&mut bystander)?;

    drop(second);
    until("the place is free", || is_admitted(&gateway, Ipv4Addr::LOCALHOST))
}

fn one_address_cannot_take_every_connection() -> Result<()> {
    let gateway = Running::start(config().max_connections_per_address(2))?;
    let (mut bystander, second) = (gateway.session()?, gateway.session()?);
    assert!(!is_admitted(&gateway, Ipv4Addr::LOCALHOST)?);
    assert!(is_admitted(&gateway, Ipv4Addr::new(127, 0, 0, 2))?);
    expect_served(&mut bystander)?;

    drop(second);
    until("the place is free", || is_admitted(&gateway, Ipv4Addr::LOCALHOST))
}

fn abandoned_sessions_are_bounded_for_each_address() -> Result<()> {
    // There may be ten sessions for each allowed connection.
    let gateway = Running::start(config().max_connections_per_address(3))?;
    let mut bystander = gateway.session()?;
    let mut open_and_abandon = || {
        let mut connection = gateway.connect()?;
        let grant = connection.greet(&Hello::new(LONG))?;
        connection.finish_writing()?;
        connection.expect_closed()?;
        expect_served(&mut bystander).map(|()| grant.is_some())
    };
    for _ in 1..30 {
        until("a session is granted", &mut open_and_abandon)?;
    }
    assert!(!open_and_abandon()?);
    assert!(is_admitted(&gateway, Ipv4Addr::new(127, 0, 0, 2))?);

    bystander.ok(Request::Close)?;
    until("the place is free", || is_admitted(&gateway, Ipv4Addr::LOCALHOST))
}

fn a_connection_that_never_shakes_hands_loses_its_place() -> Result<()> {
    let gateway = Running::start(config().max_connections(3))?;
    let mut bystander = gateway.session()?;
    let (mut silent, mut unfinished) = (gateway.connect()?, gateway.connect()?);
    unfinished.write(&[0, 0, 0, 45, 0, 0])?;
    silent.expect_closed()?;
    unfinished.expect_closed()?;
    until("a place is free", || is_admitted(&gateway, Ipv4Addr::LOCALHOST))?;
    expect_served(&mut bystander)
}

fn a_frame_with_an_impossible_length_closes_the_connection() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut bystander = gateway.session()?;
    for length in [i32::MIN, -1, 0, MIB as i32, i32::MAX] {
        for mut connection in [gateway.connect()?, gateway.session()?.connection] {
            connection.write(&length.to_be_bytes())?;
            connection.expect_closed().with_context(|| format!("after the length {length}"))?;
        }
    }
    expect_served(&mut bystander)
}

/// A ping overtakes every request that the gateway has read, so it shows how far that has read.
fn requests_past_the_bound_wait_and_are_all_answered() -> Result<()> {
    const BOUND: usize = 4;
    const WRITES: usize = 500;
    let gateway = Running::start(config().max_unanswered_requests(BOUND))?;
    let mut session = gateway.session()?;
    let mut requests = vec![Request::set("/", "x"); WRITES];
    requests.push(Request::Ping);

    let messages = session.exchange(&requests)?;
    let is_ping = |it: &Message| matches!(it, Message::Reply(reply) if reply.op == Op::Ping);
    let answered_first = messages.iter().position(is_ping).context("the ping was not answered")?;
    assert!(answered_first >= WRITES - BOUND, "only {answered_first} were answered first");
    assert_eq!(session.stat("/")?.map(|stat| stat.version), Some(WRITES as i32));
    Ok(())
}

fn a_watch_past_the_bound_closes_the_connection() -> Result<()> {
    const BOUND: usize = 50;
    let gateway = Running::start(config().max_watches(BOUND))?;
    let mut bystander = gateway.session()?;
    let lists = WatchLists { exist: vec!["/more".into()], ..WatchLists::default() };
    for one_more in [
        Request::watch(Op::Exists, "/more"),
        Request::watch(Op::GetData, "/"),
        Request::watch(Op::GetChildren, "/"),
        Request::add_watch("/more", watch_mode::PERSISTENT),
        Request::add_watch("/more", watch_mode::RECURSIVE),
        Request::SetWatches { op: Op::SetWatches, seen_zxid: 0, lists },
    ] {
        let mut offender = gateway.session()?;
        // Setting a watch again adds nothing.
        for index in (0..BOUND).chain(0..BOUND) {
            let watch = Request::watch(Op::Exists, &format!("/{index}"));
            assert_eq!(offender.code(watch)?, Code::NoNode);
        }
        offender.send(&[one_more])?;
        offender.connection.rest()?;
    }
    bystander.call(Request::watch(Op::Exists, "/0"))?;
    bystander.ok(Request::create("/0", flags::PERSISTENT))?;
    assert_eq!(bystander.events()?.len(), 1);
    Ok(())
}

fn a_watch_that_fired_or_was_removed_no_longer_counts() -> Result<()> {
    let gateway = Running::start(config().max_watches(2))?;
    let mut session = gateway.session()?;
    for index in 0..20 {
        let path = format!("/{index:0>100}");
        session.call(Request::watch(Op::Exists, &path))?;
        session.ok(Request::create(&path, flags::PERSISTENT))?;
        session.ok(Request::watch(Op::GetChildren, &path))?;
        session.ok(Request::delete(&path))?;
        session.ok(Request::add_watch(&path, watch_mode::PERSISTENT))?;
        session.ok(Request::RemoveWatches { path, watch_type: watch_type::ANY })?;
    }
    assert_eq!(session.events()?.len(), 40);
    Ok(())
}

fn watches_with_very_long_paths_reach_the_bound_sooner() -> Result<()> {
    let gateway = Running::start(config().max_watches(100))?;
    let (mut bystander, mut offender) = (gateway.session()?, gateway.session()?);
    // The paths of 100 watches may take 25,600 bytes.
    let watch = |name: &str| Request::watch(Op::Exists, &format!("/{}", name.repeat(10_000)));
    for name in ["a", "b"] {
        assert_eq!(offender.code(watch(name))?, Code::NoNode);
    }
    offender.send(&[watch("c")])?;
    offender.connection.rest()?;
    expect_served(&mut bystander)
}

fn a_client_that_reads_no_events_is_closed_and_keeps_its_session() -> Result<()> {
    // Far more than the bound and the sockets' buffers hold together.
    const EVENTS: usize = 400;
    let gateway = Running::start(config().max_unsent_bytes(2 * MIB))?;
    let (mut bystander, mut offender) = (gateway.session()?, gateway.session()?);
    let path = format!("/{}", "p".repeat(MIB / 16));
    bystander.ok(Request::create(&path, flags::PERSISTENT))?;
    for session in [&mut bystander, &mut offender] {
        session.ok(Request::add_watch("/", watch_mode::RECURSIVE))?;
    }

    for _ in 0..EVENTS {
        bystander.ok(Request::set(&path, "x"))?;
    }
    assert_eq!(bystander.events()?.len(), EVENTS);
    assert!(offender.connection.rest()?.len() < EVENTS * path.len());
    expect_served(&mut gateway.resume(&offender)?)
}

fn a_client_that_reads_late_gets_every_reply() -> Result<()> {
    const READS: usize = 200;
    let gateway = Running::start(config())?;
    let (mut bystander, mut late) = (gateway.session()?, gateway.session()?);
    late.ok(Request::set("/", vec![1; MIB / 8]))?;
    late.send(&vec![Request::read(Op::GetData, "/"); READS])?;
    for _ in 0..100 {
        expect_served(&mut bystander)?;
    }
    for _ in 0..READS {
        assert_eq!(late.reply()?.code, Code::Ok);
    }
    Ok(())
}

fn a_client_that_stops_reading_loses_its_connection_and_then_its_session() -> Result<()> {
    const READS: usize = 2_000;
    let gateway = Running::start(config())?;
    let mut bystander = gateway.session()?;
    bystander.ok(Request::set("/", vec![1; MIB / 2]))?;
    let mut offender = gateway.session_with_timeout(Duration::from_secs(2))?;
    offender.ok(Request::create("/offender", flags::EPHEMERAL))?;
    offender.send(&vec![Request::read(Op::GetData, "/"); READS])?;

    until("the offender's session has ended", || {
        expect_served(&mut bystander)?;
        Ok(!bystander.exists("/offender")?)
    })?;
    assert!(offender.connection.rest()?.len() < READS * MIB / 2);
    Ok(())
}

fn one_request_cannot_ask_for_more_than_the_unsent_bound() -> Result<()> {
    let gateway = Running::start(config().max_unsent_bytes(4 * MIB))?;
    let (mut bystander, mut offender) = (gateway.session()?, gateway.session()?);
    bystander.ok(Request::set("/", vec![1; MIB / 2]))?;
    offender.send(&[Request::MultiRead(vec![Request::read(Op::GetData, "/"); 100])])?;
    offender.connection.expect_closed()?;
    expect_served(&mut bystander)
}

fn is_admitted(gateway: &Running, source: Ipv4Addr) -> Result<bool> {
    Ok(gateway.connect_from(source)?.greet(&Hello::new(LONG))?.is_some())
}

fn expect_served(session: &mut Session) -> Result<()> {
    session.ok(Request::create("/served-", flags::EPHEMERAL_SEQUENTIAL)).map(drop)
}
