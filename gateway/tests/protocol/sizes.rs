//! ZooKeeper's limit on a request is the only one. The store's smaller limits never show.

use anyhow::{Result, ensure};

use crate::{
    client::{Body, Create, Request, Session, flags},
    running::{Running, config},
};

/// The longest frame, without its four bytes of length.
const LIMIT: usize = 1_048_575;

trials![
    the_largest_request_may_be_one_value,
    the_largest_request_may_be_one_path,
    the_largest_request_may_be_thousands_of_operations,
    a_reply_and_the_end_of_a_session_may_be_larger_than_any_request,
];

fn the_largest_request_may_be_one_value() -> Result<()> {
    let value = |length: usize| (0..length).map(|index| (index % 251) as u8).collect::<Vec<_>>();
    let create = |length| {
        let data = Some(value(length));
        Request::Create(Create { data, ..Create::new("/value", flags::PERSISTENT) })
    };
    check_limit(create, |session, length| Ok(session.data("/value")? == value(length)))
}

fn the_largest_request_may_be_one_path() -> Result<()> {
    let create = |length| Request::create(&format!("/{}", "p".repeat(length)), flags::EPHEMERAL);
    check_limit(create, |session, length| Ok(session.children("/")?.contains(&"p".repeat(length))))
}

fn the_largest_request_may_be_thousands_of_operations() -> Result<()> {
    const NODES: usize = 17_000;
    let multi = |length| {
        let nodes =
            (0..NODES).map(|index| Request::create(&format!("/{index}"), flags::PERSISTENT));
        Request::Multi(nodes.chain([Request::set("/0", vec![7; length])]).collect())
    };
    check_limit(multi, |session, length| {
        Ok(session.children("/")?.len() == NODES + 1 && session.data("/0")? == vec![7; length])
    })
}

fn a_reply_and_the_end_of_a_session_may_be_larger_than_any_request() -> Result<()> {
    let mut gateway = Running::start(config())?;
    let mut owner = gateway.session()?;
    let create =
        Request::create(&format!("/{}", "e".repeat(LIMIT / 2)), flags::EPHEMERAL_SEQUENTIAL);
    for _ in 0..6 {
        owner.ok(create.clone())?;
    }
    assert!(matches!(owner.ok(Request::GetEphemerals(None))?, Body::Names(it) if it.len() == 6));
    owner.ok(Request::Close)?;

    gateway.hand_over(config())?;
    assert!(gateway.session()?.children("/")? == ["zookeeper"]);
    Ok(())
}

/// `request` grows by a byte with each step of its argument. One byte above the limit it must
/// cost the connection and change nothing. At the limit it must be applied, and stored.
fn check_limit(
    request: impl Fn(usize) -> Request,
    is_applied: impl Fn(&mut Session, usize) -> Result<bool>,
) -> Result<()> {
    let length = LIMIT - request(0).encode(1).len();
    let mut gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    session.send(&[request(length + 1)])?;
    session.connection.expect_closed()?;

    let mut session = gateway.resume(&session)?;
    ensure!(session.children("/")? == ["zookeeper"], "the refused request was applied");
    session.ok(request(length))?;
    ensure!(is_applied(&mut session, length)?, "the request was not applied");

    // The first successor replays the journal and writes a checkpoint, which the second may load.
    for _ in 0..2 {
        gateway.hand_over(config().checkpoint_after_bytes(1))?;
        session = gateway.resume(&session)?;
        session.ok(Request::set("/", "changed"))?;
        ensure!(is_applied(&mut session, length)?, "the request was not stored");
    }
    Ok(())
}
