//! What the gateway does not offer gets a clear answer.

use anyhow::Result;

use crate::{
    client::{Body, Code, Op, Request, flags},
    running::{Running, config},
};

trials![
    sasl_fails_with_a_body_that_the_java_client_can_read,
    reconfig_is_disabled_and_the_configuration_is_empty,
    a_quota_cannot_be_set,
    an_unknown_or_truncated_request_is_answered_in_turn_and_closes_the_connection,
];

fn sasl_fails_with_a_body_that_the_java_client_can_read() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    let reply = session.call(Request::Sasl(b"token".into()))?;
    assert_eq!(reply.code, Code::AuthFailed);
    assert!(matches!(reply.body, Body::SaslToken(_)));
    session.connection.expect_closed()
}

fn reconfig_is_disabled_and_the_configuration_is_empty() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    let joining = "server.2=127.0.0.1:2888:3888;2181".into();
    assert_eq!(session.code(Request::Reconfig { joining })?, Code::ReconfigDisabled);
    assert_eq!(session.data("/zookeeper/config")?, b"");
    Ok(())
}

fn a_quota_cannot_be_set() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    let quota = Request::create("/zookeeper/quota/app", flags::PERSISTENT);
    assert_eq!(session.code(quota.clone())?, Code::Unimplemented);
    let results = session.call(Request::Multi(vec![quota]))?.body;
    assert_eq!(results, Body::Results(vec![(Op::Multi, Body::Failed(Code::Unimplemented))]));
    assert!(session.children("/zookeeper/quota")?.is_empty());
    Ok(())
}

fn an_unknown_or_truncated_request_is_answered_in_turn_and_closes_the_connection() -> Result<()> {
    let gateway = Running::start(config())?;
    for (nonsense, code) in [
        (Request::Raw(Op::Unknown, Vec::new()), Code::Unimplemented),
        (Request::Raw(Op::GetData, vec![0, 0, 0, 9, b'/']), Code::MarshallingError),
    ] {
        let mut session = gateway.session()?;
        session.send(&[Request::set("/", "before"), nonsense, Request::set("/", "after")])?;
        assert_eq!(session.reply()?.code, Code::Ok);
        assert_eq!(session.reply()?.code, code);
        session.connection.expect_closed()?;
        assert_eq!(gateway.resume(&session)?.data("/")?, b"before");
    }
    Ok(())
}
