//! What clients see while the store has not committed yet. The tests decide when it commits.

use std::{net::Ipv4Addr, sync::Arc, time::Duration};

use bytes::{Buf, BytesMut};
use tokio::time::{Instant, advance};

use super::{Arrival, Flow, Service};
use crate::{
    config::GatewayConfig,
    journal::{Buckets, EntryTimes},
    tree::{Account, Acl, Tree},
    watches::ConnectionId,
    wire::{
        Connect, Create, CreateForm, ErrorCode, Lifetime, Permissions, Read, Request, Write,
        ZkSessionId, Zxid,
    },
};

const TIMEOUT: Duration = Duration::from_secs(10);
const MOMENT: Duration = Duration::from_millis(1);
const EVENT: i32 = -1;
const PING: i32 = -2;

#[tokio::test]
async fn no_reply_event_or_error_rests_on_an_uncommitted_write() {
    let mut service = new_service();
    let [writer, watcher, reader, rival] = [(); 4].map(|()| connect(&mut service));
    send(&mut service, watcher, 1, exists("/a", true));
    assert_eq!(received(&mut service, watcher), [(1, 4, ErrorCode::NoNode as i32)]);

    send(&mut service, writer, 1, create("/a"));
    send(&mut service, reader, 1, exists("/a", false));
    send(&mut service, rival, 1, create("/a"));
    for id in [writer, watcher, reader, rival] {
        assert_eq!(received(&mut service, id), []);
    }
    commit(&mut service);
    assert_eq!(received(&mut service, writer), [(1, 5, 0)]);
    assert_eq!(received(&mut service, watcher), [(EVENT, 5, 0)]);
    assert_eq!(received(&mut service, reader), [(1, 5, 0)]);
    assert_eq!(received(&mut service, rival), [(1, 5, ErrorCode::NodeExists as i32)]);
}

#[tokio::test]
async fn a_commit_releases_only_what_its_entry_holds() {
    let mut service = new_service();
    let id = connect(&mut service);
    send(&mut service, id, 1, create("/a"));
    let first = service.take_entry();
    send(&mut service, id, 2, create("/b"));
    service.commit(first.zxid);
    assert_eq!(received(&mut service, id), [(1, 2, 0)]);
    commit(&mut service);
    assert_eq!(received(&mut service, id), [(2, 3, 0)]);
}

#[tokio::test]
async fn reads_of_other_nodes_and_pings_do_not_wait_for_the_store() {
    let mut service = new_service();
    let [writer, reader] = [(); 2].map(|()| connect(&mut service));
    send(&mut service, writer, 1, create("/a"));
    send(&mut service, writer, 2, exists("/zookeeper", false));
    send(&mut service, writer, PING, Request::Ping);
    assert_eq!(received(&mut service, writer), [(PING, 2, 0)]);

    let check = Write::Check { path: "/zookeeper".into(), version: 0 };
    send(&mut service, reader, 1, exists("/zookeeper", false));
    send(&mut service, reader, 2, Request::Multi(vec![check]));
    // The root has a new child, so it has changed too.
    send(&mut service, reader, 3, exists("/", false));
    assert_eq!(received(&mut service, reader), [(1, 2, 0), (2, 2, 0)]);
    commit(&mut service);
    assert_eq!(received(&mut service, writer), [(1, 3, 0), (2, 3, 0)]);
    assert_eq!(received(&mut service, reader), [(3, 3, 0)]);
    assert!(service.take_entry().changes.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_session_lasts_while_it_awaits_an_answer_and_a_whole_timeout_after() {
    let mut service = new_service();
    let id = connect(&mut service);
    send(&mut service, id, 1, create("/a"));
    assert_eq!(sessions_after(&mut service, 3 * TIMEOUT).await, 1);
    commit(&mut service);
    assert_eq!(sessions_after(&mut service, TIMEOUT).await, 1);
    assert_eq!(sessions_after(&mut service, MOMENT).await, 0);
    assert_eq!(service.collect(id, &mut BytesMut::new()), Flow::Abort);
}

#[tokio::test(start_paused = true)]
async fn a_pause_of_the_gateway_expires_no_session() {
    let mut service = new_service();
    connect(&mut service);
    advance(TIMEOUT + MOMENT).await;
    service.expire_sessions(TIMEOUT / 2);
    assert_eq!(sessions_after(&mut service, TIMEOUT / 2 - MOMENT).await, 1);
    assert_eq!(sessions_after(&mut service, MOMENT).await, 0);
}

#[tokio::test(start_paused = true)]
async fn expired_is_said_only_after_the_commit() {
    let mut service = new_service();
    connect(&mut service);
    let (&session, stored) = service.tree.sessions().first_key_value().unwrap();
    let password = stored.password.0.to_vec();
    assert_eq!(sessions_after(&mut service, TIMEOUT + MOMENT).await, 0);

    let id = connect_later(&mut service, Some((session, password)));
    let mut output = BytesMut::new();
    assert_eq!((service.collect(id, &mut output), output.len()), (Flow::Pause, 0));
    commit(&mut service);
    assert_eq!(service.collect(id, &mut output), Flow::Finish);
    assert_eq!(output[8..20], [0; 12], "the timeout and the id");
}

#[tokio::test(start_paused = true)]
async fn a_client_keeps_its_session_while_it_reads_a_backlog() {
    let mut service = new_service();
    let id = connect(&mut service);
    send(&mut service, id, 1, Request::Sync { path: "x".repeat(2 << 20) });
    let mut output = BytesMut::new();
    for _ in 0..3 {
        assert_eq!(service.collect(id, &mut output), Flow::Pause);
        assert_eq!(sessions_after(&mut service, TIMEOUT).await, 1);
        output.advance(1000);
    }
    assert_eq!(sessions_after(&mut service, MOMENT).await, 0);
}

#[tokio::test]
async fn nothing_is_read_before_the_first_frame_is_answered() {
    let mut service = new_service();
    let id = connect_later(&mut service, None);
    assert_eq!(service.collect(id, &mut BytesMut::new()), Flow::Pause);
    commit(&mut service);
    assert_eq!(service.collect(id, &mut BytesMut::new()), Flow::Read);
}

#[tokio::test(start_paused = true)]
async fn a_second_takeover_keeps_the_extra_time_of_the_first() {
    let mut first = new_service();
    connect(&mut first);
    let long_ago = EntryTimes { written: 0, extra_time_ends: 0 };
    first.grant_extra_time(Some(5 * TIMEOUT), Some(long_ago));
    let times = first.take_entry().times;

    let mut second = Service::new(first.config, first.tree, first.buckets);
    second.grant_extra_time(Some(Duration::ZERO), Some(times));
    second.start_timers();
    assert_eq!(sessions_after(&mut second, 5 * TIMEOUT + TIMEOUT / 2).await, 1);
    assert_eq!(sessions_after(&mut second, TIMEOUT).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_client_with_no_account_can_hold_neither_a_connection_nor_many_sessions() {
    let config =
        GatewayConfig::new().account(Account::new("a", "b")).max_connections_per_address(1);
    let mut service = Service::new(Arc::new(config), Tree::new(), Buckets::new());
    let ids = [(); 10].map(|()| connect(&mut service));
    let refused = connect_later(&mut service, None);
    assert_eq!(service.collect(refused, &mut BytesMut::new()), Flow::Abort);

    advance(TIMEOUT).await;
    send(&mut service, ids[0], 1, Request::Auth { scheme: "ip".into(), secret: Vec::new() });
    assert_eq!(sessions_after(&mut service, MOMENT).await, 1);
    assert_eq!(service.collect(ids[0], &mut BytesMut::new()), Flow::Abort);
    connect(&mut service);
}

#[tokio::test]
async fn an_acl_has_at_most_256_entries() {
    let mut service = new_service();
    let id = connect(&mut service);
    for (entries, error) in [(257, ErrorCode::InvalidAcl as i32), (256, 0)] {
        let acl = (0..entries).flat_map(|bits| Acl::world(Permissions(bits)).0).collect();
        send(
            &mut service,
            id,
            1,
            Request::Write(Write::SetAcl { path: "/".into(), acl, version: -1 }),
        );
        commit(&mut service);
        assert_eq!(received(&mut service, id)[0].2, error);
    }
}

fn new_service() -> Service {
    Service::new(Arc::new(GatewayConfig::new()), Tree::new(), Buckets::new())
}

/// Sends a connection's first frame.
fn connect_later(service: &mut Service, resume: Option<(ZkSessionId, Vec<u8>)>) -> ConnectionId {
    let (session, password) = resume.unzip();
    let request = Connect {
        last_zxid_seen: Zxid(0),
        timeout_millis: TIMEOUT.as_millis().try_into().unwrap(),
        session,
        password: password.unwrap_or_default(),
        knows_read_only: false,
    };
    service.connect(&request, Ipv4Addr::LOCALHOST.into(), Arc::default())
}

fn connect(service: &mut Service) -> ConnectionId {
    let id = connect_later(service, None);
    assert_eq!(received(service, id), []);
    commit(service);
    assert_eq!(received(service, id).len(), 1);
    id
}

fn commit(service: &mut Service) {
    let entry = service.take_entry();
    service.commit(entry.zxid);
}

async fn sessions_after(service: &mut Service, time: Duration) -> usize {
    advance(time).await;
    service.expire_sessions(Duration::ZERO);
    service.tree.sessions().len()
}

fn send(service: &mut Service, id: ConnectionId, xid: i32, request: Request) {
    service.handle(id, xid, Ok(request), Arrival { time: Instant::now(), bytes: 1 });
}

/// The xid, the zxid and the error of each frame that may be sent.
fn received(service: &mut Service, id: ConnectionId) -> Vec<(i32, i64, i32)> {
    let (mut output, mut headers) = (BytesMut::new(), Vec::new());
    service.collect(id, &mut output);
    while !output.is_empty() {
        let length = output.get_u32().try_into().unwrap();
        let mut frame = output.split_to(length);
        headers.push((frame.get_i32(), frame.get_i64(), frame.get_i32()));
    }
    headers
}

fn exists(path: &str, watch: bool) -> Request {
    Request::Read(Read::Exists { path: path.into(), watch })
}

fn create(path: &str) -> Request {
    Request::Write(Write::Create(Create {
        path: path.into(),
        data: None,
        acl: Acl::world(Permissions::ALL).0,
        sequential: false,
        lifetime: Some(Lifetime::Ephemeral),
        form: CreateForm::PathOnly,
    }))
}
