//! Who is admitted, and who a connection is.

use std::net::Ipv4Addr;

use anyhow::Result;
use rollkeep_gateway::{Account, GatewayConfig};

use crate::{
    client::{Acl, Code, Hello, Op, Request, Session, flags, permissions, watch_mode},
    running::{LONG, Running, config},
    users::{ALICE, BOB, ROOT, log_in},
};

trials![
    an_account_is_given_by_its_password_or_its_digest,
    a_request_without_an_account_is_refused_and_closes_the_connection,
    a_wrong_password_fails_and_closes_the_connection,
    a_connection_that_never_logs_in_is_closed,
    a_resumed_session_must_log_in_again,
    a_login_does_not_reach_back_to_the_requests_before_it,
    only_the_super_account_passes_every_acl,
    the_super_account_is_admitted_among_the_accounts,
    an_ip_acl_judges_the_clients_address,
    a_malformed_account_is_refused_and_a_secret_is_not_printed,
];

fn an_account_is_given_by_its_password_or_its_digest() -> Result<()> {
    let gateway = Running::start(only_alice().account(BOB.digest.parse()?))?;
    for user in [ALICE, BOB] {
        let mut session = gateway.session()?;
        session.ok(user.log_in())?;
        session.ok(Request::create(&format!("/{}", user.name), flags::PERSISTENT))?;
    }
    Ok(())
}

fn a_request_without_an_account_is_refused_and_closes_the_connection() -> Result<()> {
    let gateway = Running::start(only_alice())?;
    let by_address = Request::Auth { scheme: "ip".into(), credentials: Vec::new() };
    for login in [None, Some(BOB.log_in()), Some(by_address)] {
        for request in [
            Request::create("/intruder", flags::PERSISTENT),
            Request::read(Op::GetChildren, "/"),
            Request::add_watch("/", watch_mode::RECURSIVE),
        ] {
            let mut session = gateway.session()?;
            if let Some(login) = &login {
                session.ok(login.clone())?;
            }
            assert_eq!(session.code(request)?, Code::AuthRequired);
            session.connection.expect_closed()?;
        }
    }
    let mut alice = gateway.session()?;
    alice.ok(ALICE.log_in())?;
    assert!(!alice.exists("/intruder")?);
    Ok(())
}

fn a_wrong_password_fails_and_closes_the_connection() -> Result<()> {
    let gateway = Running::start(only_alice())?;
    let mut session = gateway.session()?;
    assert_eq!(session.code(log_in(ALICE.name, BOB.password))?, Code::AuthFailed);
    session.connection.expect_closed()
}

fn a_connection_that_never_logs_in_is_closed() -> Result<()> {
    let gateway = Running::start(only_alice())?;
    let mut alice = gateway.session()?;
    alice.ok(ALICE.log_in())?;
    gateway.session()?.connection.expect_closed()?;
    alice.ok(Request::set("/", "x")).map(drop)
}

fn a_resumed_session_must_log_in_again() -> Result<()> {
    let gateway = Running::start(only_alice())?;
    let mut session = gateway.session()?;
    session.ok(ALICE.log_in())?;
    session.ok(Request::set("/", "x"))?;
    assert_eq!(gateway.resume(&session)?.code(Request::set("/", "y"))?, Code::AuthRequired);
    Ok(())
}

fn a_login_does_not_reach_back_to_the_requests_before_it() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    let read = Request::read(Op::GetData, "/hers");
    session.send(&[private_to_alice("/hers"), read.clone(), ALICE.log_in(), read])?;
    for code in [Code::Ok, Code::NoAuth, Code::Ok, Code::Ok] {
        assert_eq!(session.reply()?.code, code);
    }
    Ok(())
}

fn only_the_super_account_passes_every_acl() -> Result<()> {
    let gateway = Running::start(config().super_account(Account::new(ROOT.name, ROOT.password)))?;
    gateway.session()?.ok(private_to_alice("/hers"))?;
    for (login, code) in [
        (ROOT.log_in(), Code::Ok),
        (BOB.log_in(), Code::NoAuth),
        (log_in("super", ROOT.password), Code::NoAuth),
    ] {
        let mut session = gateway.session()?;
        session.ok(login)?;
        assert_eq!(session.code(Request::set("/hers", "x"))?, code);
    }
    Ok(())
}

fn the_super_account_is_admitted_among_the_accounts() -> Result<()> {
    let gateway = Running::start(only_alice().super_account(ROOT.digest.parse()?))?;
    let mut root = gateway.session()?;
    root.ok(ROOT.log_in())?;
    root.ok(private_to_alice("/hers"))?;
    root.ok(Request::set("/hers", "x")).map(drop)
}

fn an_ip_acl_judges_the_clients_address() -> Result<()> {
    let gateway = Running::start(config())?;
    let acl = Acl::new(permissions::WRITE, "ip", "127.0.0.4/31");
    gateway.session()?.ok(Request::create_with_acl("/near", acl))?;
    for (host, code) in [(3, Code::NoAuth), (4, Code::Ok), (5, Code::Ok), (6, Code::NoAuth)] {
        let connection = gateway.connect_from(Ipv4Addr::new(127, 0, 0, host))?;
        let mut session = Session::over(connection, &Hello::new(LONG))?;
        assert_eq!(session.code(Request::set("/near", "x"))?, code, "from 127.0.0.{host}");
    }
    Ok(())
}

fn a_malformed_account_is_refused_and_a_secret_is_not_printed() -> Result<()> {
    for text in ["", "alice", "alice:", "alice:plain-password"] {
        let error = text.parse::<Account>().expect_err(text);
        assert!(!format!("{error} {error:?}").contains("plain-password"));
    }
    let printed = format!("{:?}", only_alice());
    let hash = ALICE.digest.trim_start_matches("alice:");
    assert!(!printed.contains(ALICE.password) && !printed.contains(hash));
    Ok(())
}

fn only_alice() -> GatewayConfig {
    config().account(Account::new(ALICE.name, ALICE.password))
}

fn private_to_alice(path: &str) -> Request {
    Request::create_with_acl(path, Acl::new(permissions::ALL, "digest", ALICE.digest))
}
