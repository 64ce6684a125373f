//! Opening and resuming a session.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};

use crate::{
    client::{Grant, Hello, Request, Session, flags, framed},
    running::{LONG, Running, config, default_config},
};

trials![
    the_read_only_byte_is_answered_only_if_it_was_sent,
    timeouts_are_kept_between_4_and_40_seconds,
    timeouts_are_kept_within_the_configured_bounds,
    each_session_gets_its_own_id_and_password,
    resuming_keeps_the_timeout_and_nodes_and_closes_the_old_connection,
    an_unknown_or_closed_session_is_told_that_it_expired,
    a_wrong_password_is_told_expired_and_leaves_the_session_alone,
    a_client_that_has_seen_a_later_zxid_is_told_that_it_expired,
    a_handshake_may_come_byte_by_byte,
    requests_may_follow_the_handshake_before_its_answer,
];

fn the_read_only_byte_is_answered_only_if_it_was_sent() -> Result<()> {
    let gateway = Running::start(config())?;
    for (sent, answered) in [(None, None), (Some(false), Some(false)), (Some(true), Some(false))] {
        let hello = Hello { read_only: sent, ..Hello::new(LONG) };
        let mut session = Session::open(gateway.address, &hello)?;
        assert_eq!(session.grant.read_only, answered);
        session.ok(Request::set("/", "it may write"))?;
    }
    Ok(())
}

fn timeouts_are_kept_between_4_and_40_seconds() -> Result<()> {
    let gateway = Running::start(default_config())?;
    let asked = [i32::MIN, 0, 3_999, 4_001, 39_999, 40_001, i32::MAX];
    assert_eq!(granted(&gateway, &asked)?, [4_000, 4_000, 4_000, 4_001, 39_999, 40_000, 40_000]);
    Ok(())
}

fn timeouts_are_kept_within_the_configured_bounds() -> Result<()> {
    let [least, most] = [2, 90].map(Duration::from_secs);
    let gateway = Running::start(config().min_session_timeout(least).max_session_timeout(most))?;
    assert_eq!(granted(&gateway, &[1, 3_000, 60_000, 90_001])?, [2_000, 3_000, 60_000, 90_000]);
    Ok(())
}

fn each_session_gets_its_own_id_and_password() -> Result<()> {
    // A password that was computed from the id would repeat on the second store.
    let mut passwords = HashSet::new();
    for _ in 0..2 {
        let (gateway, mut ids) = (Running::start(config())?, HashSet::from([0]));
        for _ in 0..20 {
            let Grant { session, password, .. } = gateway.session()?.grant;
            assert_eq!(password.len(), 16);
            assert!(ids.insert(session) && passwords.insert(password));
        }
    }
    Ok(())
}

fn resuming_keeps_the_timeout_and_nodes_and_closes_the_old_connection() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut old = gateway.session_with_timeout(LONG / 2)?;
    old.ok(Request::create("/mine", flags::EPHEMERAL))?;

    let mut new = gateway.resume(&old)?;
    assert_eq!(new.grant, old.grant);
    old.connection.expect_closed()?;
    assert_eq!(new.stat("/mine")?.map(|stat| stat.ephemeral_owner), Some(old.id()));
    Ok(())
}

fn an_unknown_or_closed_session_is_told_that_it_expired() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut closed = gateway.session()?;
    closed.ok(Request::Close)?;
    closed.connection.expect_closed()?;

    gateway.expect_expired(&closed.resumption())?;
    gateway.expect_expired(&Hello { session: 12_345, ..Hello::new(LONG) })?;
    gateway.expect_expired(&Hello { read_only: None, ..closed.resumption() })
}

fn a_wrong_password_is_told_expired_and_leaves_the_session_alone() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut owner = gateway.session()?;
    owner.ok(Request::create("/mine", flags::EPHEMERAL))?;

    let right = owner.grant.password.clone();
    let mut flipped = right.clone();
    flipped[15] ^= 1;
    for password in [flipped, Vec::new(), right[..15].to_vec(), [right, vec![0]].concat()] {
        gateway.expect_expired(&Hello { password, ..owner.resumption() })?;
    }
    assert!(owner.exists("/mine")?);
    Ok(())
}

fn a_client_that_has_seen_a_later_zxid_is_told_that_it_expired() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    session.ok(Request::create("/node", flags::PERSISTENT))?;
    let hello = gateway.resume(&session)?.resumption();
    gateway.expect_expired(&Hello { seen_zxid: hello.seen_zxid + 1, ..hello })
}

fn a_handshake_may_come_byte_by_byte() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut bystander = gateway.session()?;
    let mut connection = gateway.connect()?;
    for byte in framed(&Hello::new(LONG).encode()) {
        connection.write(&[byte])?;
        // The round trip gives the gateway time to read this byte alone.
        bystander.ok(Request::Ping)?;
    }
    assert_eq!(connection.grant()?.map(|grant| grant.timeout_ms), Some(bystander.grant.timeout_ms));
    Ok(())
}

fn requests_may_follow_the_handshake_before_its_answer() -> Result<()> {
    let gateway = Running::start(config())?;
    let frames = [Hello::new(LONG).encode(), Request::create("/early", flags::EPHEMERAL).encode(1)];
    let mut connection = gateway.connect()?;
    connection.write(&frames.map(|frame| framed(&frame)).concat())?;
    let grant = connection.grant()?.context("no session was granted")?;
    connection.frame()?.context("the request was not answered")?;

    let stat = gateway.session()?.stat("/early")?;
    assert_eq!(stat.map(|stat| stat.ephemeral_owner), Some(grant.session));
    Ok(())
}

fn granted(gateway: &Running, asked: &[i32]) -> Result<Vec<i32>> {
    let grant = |&timeout_ms: &i32| {
        let hello = Hello { timeout_ms, ..Hello::new(LONG) };
        Ok(Session::open(gateway.address, &hello)?.grant.timeout_ms)
    };
    asked.iter().map(grant).collect()
}
