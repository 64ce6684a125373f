//! The order of replies and events while several sessions work at once. [`Session`] itself fails
//! on a reply that is out of order.

use std::{collections::BTreeSet, thread};

use anyhow::{Context, Result, bail};

use crate::{
    client::{
        Acl, Body, Code, Message, Op, Reply, Request, Session, flags, permissions, watch_mode,
    },
    running::{Running, config},
};

const WRITERS: usize = 4;
const WRITES: i32 = 500;

trials![
    pipelined_requests_take_effect_in_the_order_sent,
    a_new_acl_binds_the_write_that_is_pipelined_behind_it,
    an_event_comes_before_any_reply_that_shows_its_change,
    a_read_sees_a_write_that_another_session_has_had_answered,
    concurrent_sequential_creates_use_each_number_once,
    requests_before_a_close_are_answered_and_those_after_it_do_nothing,
];

fn pipelined_requests_take_effect_in_the_order_sent() -> Result<()> {
    let gateway = Running::start(config())?;
    at_once(&gateway, |session| {
        let path = format!("/{}", session.id());
        session.ok(Request::create(&path, flags::PERSISTENT))?;
        let set = |version| Request::SetData { path: path.clone(), data: None, version };
        let steps = |version| [set(version), Request::read(Op::Exists, &path), set(version)];
        session.send(&(0..WRITES).flat_map(steps).collect::<Vec<_>>())?;
        for version in 1..=WRITES {
            assert_eq!(version_in(&session.reply()?)?, version);
            assert_eq!(version_in(&session.reply()?)?, version);
            assert_eq!(session.reply()?.code, Code::BadVersion);
        }
        Ok(())
    })
    .map(drop)
}

fn a_new_acl_binds_the_write_that_is_pipelined_behind_it() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    let acl = Some(vec![Acl::anyone(permissions::READ)]);
    session
        .send(&[Request::SetAcl { path: "/".into(), acl, version: -1 }, Request::set("/", "x")])?;
    assert_eq!([session.reply()?.code, session.reply()?.code], [Code::Ok, Code::NoAuth]);
    Ok(())
}

fn an_event_comes_before_any_reply_that_shows_its_change() -> Result<()> {
    let gateway = Running::start(config())?;
    gateway.session()?.ok(Request::create("/shared", flags::PERSISTENT))?;
    at_once(&gateway, |session| {
        session.ok(Request::add_watch("/shared", watch_mode::PERSISTENT))?;
        let steps =
            [Request::set("/shared", "x"), Request::read(Op::Exists, "/shared"), Request::Ping];
        let requests: Vec<_> = (0..WRITES).flat_map(|_| steps.clone()).collect();

        let (mut events, mut told_zxid, mut replied_zxid) = (0, 0, 0);
        for message in session.exchange(&requests)? {
            match message {
                Message::Event(event) => {
                    assert!(event.zxid > replied_zxid, "{event:?} came after zxid {replied_zxid}");
                    assert!(event.zxid > told_zxid, "{event:?} came after the event {told_zxid}");
                    (events, told_zxid) = (events + 1, event.zxid);
                }
                Message::Reply(reply) => {
                    replied_zxid = replied_zxid.max(reply.zxid);
                    if let Body::Stat(stat) = reply.body {
                        assert!(stat.mzxid <= told_zxid, "{stat:?} came before its event");
                    }
                }
            }
        }
        assert!(events >= WRITES);
        Ok(())
    })
    .map(drop)
}

fn a_read_sees_a_write_that_another_session_has_had_answered() -> Result<()> {
    let gateway = Running::start(config())?;
    at_once(&gateway, |writer| {
        let mut reader = gateway.session()?;
        for _ in 0..WRITES {
            let written = version_in(&writer.call(Request::set("/", "x"))?)?;
            assert!(version_in(&reader.call(Request::read(Op::Exists, "/"))?)? >= written);
        }
        Ok(())
    })
    .map(drop)
}

fn concurrent_sequential_creates_use_each_number_once() -> Result<()> {
    let gateway = Running::start(config())?;
    gateway.session()?.ok(Request::create("/queue", flags::PERSISTENT))?;
    let paths = at_once(&gateway, |session| {
        session.send(&vec![Request::create("/queue/", flags::SEQUENTIAL); WRITES as usize])?;
        let paths = (0..WRITES).map(|_| match session.reply()?.body {
            Body::Created(path, _) => Ok(path),
            other => bail!("a create gave {other:?}"),
        });
        paths.collect::<Result<Vec<_>>>()
    })?;
    assert!(paths.iter().all(|of_one_session| of_one_session.is_sorted()));
    let expected = (0..WRITERS * WRITES as usize).map(|number| format!("/queue/{number:010}"));
    assert!(BTreeSet::from_iter(paths.concat()).into_iter().eq(expected));
    Ok(())
}

fn requests_before_a_close_are_answered_and_those_after_it_do_nothing() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    session.send(&[
        Request::create("/before", flags::PERSISTENT),
        Request::create("/ephemeral", flags::EPHEMERAL),
        Request::Close,
        Request::create("/after", flags::PERSISTENT),
        Request::create("/orphan", flags::EPHEMERAL),
    ])?;
    for _ in 0..3 {
        assert_eq!(session.reply()?.code, Code::Ok);
    }
    session.connection.expect_closed()?;
    assert_eq!(gateway.session()?.children("/")?, ["before", "zookeeper"]);
    Ok(())
}

/// Runs `work` in several threads, each with a session of its own.
fn at_once<T: Send>(
    gateway: &Running,
    work: impl Fn(&mut Session) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let mut sessions = (0..WRITERS).map(|_| gateway.session()).collect::<Result<Vec<_>>>()?;
    thread::scope(|scope| {
        let threads: Vec<_> = sessions.iter_mut().map(|it| scope.spawn(|| work(it))).collect();
        threads.into_iter().map(|it| it.join().ok().context("a session's check failed")?).collect()
    })
}

fn version_in(reply: &Reply) -> Result<i32> {
    match reply.body {
        Body::Stat(stat) => Ok(stat.version),
        _ => bail!("{reply:?} has no Stat"),
    }
}
