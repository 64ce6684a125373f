//! Random and damaged bytes cost only their sender. `ROLLKEEP_FUZZED_FRAMES` makes a run longer.

use anyhow::{Context, Result, ensure};

use crate::{
    client::{
        Acl, Change, Create, Hello, Op, Request, Session, flags, framed, permissions, watch_mode,
    },
    generator::Generator,
    running::{LONG, Running, config},
    seed::{number_from, seeded},
    users::log_in,
};

/// The numbers that a decoder is most likely to get wrong, as a length, a count or a type.
const EDGES: &[i32] =
    &[i32::MIN, -11, -10, -2, -1, 0, 1, 20, 0xffff, 0xf_ffff, 0x10_0000, i32::MAX];

trials![
    damaged_handshakes_harm_no_bystander,
    damaged_requests_harm_no_bystander,
    damaged_streams_harm_no_bystander,
];

fn damaged_handshakes_harm_no_bystander() -> Result<()> {
    fuzz(1_500, |gateway, generator, bystander| {
        // The bystander's id with another password must not disturb it either.
        let session = generator.pick(&[0, bystander.id()]);
        let read_only = generator.pick(&[None, Some(false), Some(true)]);
        let hello = Hello { session, read_only, ..Hello::new(LONG) }.encode();
        let bytes = match generator.random.u8(..10) {
            0 => {
                let word = generator.pick(&["ruok", "srvr", "mntr", "stat"]);
                damaged(generator, word.into())
            }
            1..3 => damaged(generator, framed(&hello)),
            _ => framed(&damaged(generator, hello)),
        };
        let mut connection = gateway.connect()?;
        connection.write(&bytes)?;
        connection.finish_writing()?;
        connection.rest().map(drop).with_context(|| format!("after {bytes:02x?}"))
    })
}

/// Each frame has its true length, so it is either answered or costs the connection.
fn damaged_requests_harm_no_bystander() -> Result<()> {
    const MARKER_XID: i32 = 0x5eed_5eed;
    let marker = framed(&Request::Sync("/".into()).encode(MARKER_XID));
    let (mut session, mut survived, mut closed) = (None::<Session>, 0, 0);
    fuzz(8_000, |gateway, generator, _| {
        let sender = match &mut session {
            Some(session) => session,
            None => session.insert(gateway.session()?),
        };
        let request = any_request(generator).encode(1);
        let bytes = framed(&damaged(generator, request));
        sender.connection.write(&[&bytes[..], &marker].concat())?;
        while let Some(frame) =
            sender.connection.frame().with_context(|| format!("after {bytes:02x?}"))?
        {
            if frame.starts_with(&MARKER_XID.to_be_bytes()) {
                survived += 1;
                return Ok(());
            }
        }
        (session, closed) = (None, closed + 1);
        Ok(())
    })?;
    ensure!(
        survived > closed / 10 && closed > survived / 10,
        "{survived} passed, {closed} did not"
    );
    Ok(())
}

/// Here the lengths are damaged too, and the stream ends anywhere.
fn damaged_streams_harm_no_bystander() -> Result<()> {
    fuzz(1_000, |gateway, generator, _| {
        let frames = (1..8).map(|xid| framed(&any_request(generator).encode(xid)));
        let stream = frames.collect::<Vec<_>>().concat();
        let bytes = damaged(generator, stream);
        let mut connection = gateway.session()?.connection;
        connection.write(&bytes)?;
        // The other half vanish without reading their answers.
        if generator.chance(50) {
            connection.finish_writing()?;
            connection.rest().with_context(|| format!("after {bytes:02x?}"))?;
        }
        Ok(())
    })
}

/// Repeats `step`. Meanwhile a bystander must be served, and afterwards the store must load.
fn fuzz(
    steps: usize,
    mut step: impl FnMut(&Running, &mut Generator, &Session) -> Result<()>,
) -> Result<()> {
    seeded(|random| {
        let mut generator = Generator::new(random);
        // Most steps leave a session behind, and the bounds on connections also bound those.
        let unbounded =
            config().max_connections(usize::MAX).max_connections_per_address(usize::MAX);
        let mut gateway = Running::start(unbounded)?;
        let mut bystander = gateway.session()?;
        // The generator does not know this user, so no request has the right to touch these nodes.
        let login = log_in("bystander", "password");
        bystander.ok(login.clone())?;
        for (path, flags) in [("/safe", flags::PERSISTENT), ("/safe/node", flags::EPHEMERAL)] {
            let acl = Some(vec![Acl::new(permissions::ALL, "auth", "")]);
            bystander.ok(Request::Create(Create { acl, ..Create::new(path, flags) }))?;
        }
        bystander.ok(Request::add_watch("/safe", watch_mode::RECURSIVE))?;

        let mut last_value = String::new();
        for count in 0..number_from("ROLLKEEP_FUZZED_FRAMES")?.unwrap_or(steps) {
            step(&gateway, &mut generator, &bystander)?;
            if count % 20 == 0 {
                last_value = count.to_string();
                bystander.ok(Request::set("/safe/node", last_value.as_str()))?;
                let events = bystander.events()?;
                ensure!(events == [(Change::Data, "/safe/node".into())], "it saw {events:?}");
            }
        }

        gateway.hand_over(config())?;
        let mut bystander = gateway.resume(&bystander)?;
        bystander.ok(login)?;
        ensure!(bystander.data("/safe/node")? == last_value.as_bytes(), "a write was lost");
        gateway.stop()
    })
}

fn any_request(generator: &mut Generator) -> Request {
    match generator.random.u8(..40) {
        0 | 1 => generator.auth(),
        2 | 3 => generator.set_watches(0),
        4 => generator.nonsense(),
        5 => Request::Sasl(b"token".into()),
        6 => Request::Reconfig { joining: "server.2".into() },
        7 => Request::Raw(generator.pick(&[Op::Ping, Op::Close]), Vec::new()),
        _ => generator.request(),
    }
}

fn damaged(generator: &mut Generator, mut bytes: Vec<u8>) -> Vec<u8> {
    for _ in 0..generator.pick(&[1, 1, 1, 2, 4]) {
        let edge = generator.pick(EDGES).to_be_bytes();
        let random = &mut generator.random;
        let start = random.usize(..=bytes.len());
        let end = |length: usize| (start + length).min(bytes.len());
        let (range, replacement) = match random.u8(..16) {
            0..4 => {
                let flipped = bytes.get(start).map(|byte| byte ^ (1 << random.u8(..8)));
                (start..end(1), flipped.into_iter().collect())
            }
            4..6 => (start..end(1), vec![random.u8(..)]),
            6..10 => (start..end(4), edge.into()),
            // Another request type, for the same body.
            10 if bytes.len() >= 8 => (4..8, random.i32(-12..110).to_be_bytes().into()),
            11 => (start..bytes.len(), Vec::new()),
            12 => (start..end(random.usize(1..8)), Vec::new()),
            13 => (start..start, bytes[start..end(random.usize(1..64))].to_vec()),
            _ => (start..bytes.len(), (0..random.usize(..64)).map(|_| random.u8(..)).collect()),
        };
        bytes.splice(range, replacement);
    }
    bytes
}
