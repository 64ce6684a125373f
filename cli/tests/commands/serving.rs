//! `rollkeep serve`, as its operator sees it.

pub mod guide;

use std::{
    fs,
    net::{TcpListener, TcpStream},
};

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::Authority;
use rustix::process::Signal;

use crate::{
    Case, Shell, cases,
    running_gateway::{RunningGateway, SERVE},
    shell::eventually,
};

pub const CASES: &[Case] =
    cases![the_commands_work_through_a_gateway_and_data_survives_its_restart];
pub const ANY_STORE: &[Case] = cases![
    a_standby_is_healthy_but_not_ready_until_the_serving_gateway_stops,
    the_store_session_is_short_unless_it_is_configured,
    the_options_reach_the_gateway,
    a_refused_connection_is_logged_and_counted,
    the_limit_on_open_files_is_raised,
    only_the_accounts_in_the_file_are_admitted,
    a_tls_port_asks_for_a_client_certificate,
    bad_options_and_files_are_refused_before_the_store_is_touched,
    a_signal_while_connecting_to_the_store_is_a_clean_stop,
];

/// The account of `super:test`.
const ACCOUNT: &str = "super:D/InIHSb7yEEbrWz8b9l71RjZJU=";
/// With this option, a Rollkeep client gets the timeout that it asks for, and gives no warning.
const LONG_SESSIONS: &str = "--max-session-timeout 60s";

fn the_commands_work_through_a_gateway_and_data_survives_its_restart(shell: &Shell) -> Result<()> {
    let gateway = RunningGateway::serving(shell, LONG_SESSIONS)?;
    let through = format!("rollkeep --url {}", gateway.url());
    let watch = shell.start(&format!("{through} watch /config"))?;
    watch.shows("synced\n")?;
    shell.prints(&format!("{through} put /config/limit 10"), "")?;
    watch.shows("added /config/limit 10\n")?;
    shell.prints(&format!("{through} ls /config"), "limit\n")?;
    let export = shell.run(0, &format!("{through} export"))?.stdout();
    ensure!(export.contains(r#"{"key":"/config/limit","value":"10"}"#), "{export}");
    // The store has the gateway's records, and not the served keys.
    shell.prints("rollkeep ls", "gateway\n")?;
    drop(watch);
    gateway.stop(Signal::TERM)?;

    let gateway = RunningGateway::serving(shell, LONG_SESSIONS)?;
    shell.prints(&format!("rollkeep --url {} get /config/limit", gateway.url()), "10")?;
    gateway.stop(Signal::INT).map(drop)
}

fn a_standby_is_healthy_but_not_ready_until_the_serving_gateway_stops(shell: &Shell) -> Result<()> {
    // With so long a session, only a resignation can end the standby's wait in time.
    let first =
        RunningGateway::serving(shell, "--set client-name=first --set session-timeout=10m")?;
    let second = RunningGateway::start(shell, "--set client-name=second")?;
    second.waits_for("/health", "200 OK")?;
    ensure!(second.http_get("/ready")?.contains("503"));
    first.waits_for("/metrics", "\nrollkeep_gateway_serving 1\n")?;
    first.waits_for("/metrics", r#"rollkeep_session_state{client="first""#)?;
    second.waits_for("/metrics", "\nrollkeep_gateway_serving 0\n")?;
    let standing_by = format!("standing by: first at {} serves", first.address);
    eventually(&standing_by, || Ok(second.job.stderr().contains(&standing_by)))?;

    let contenders = shell.run(0, "rollkeep locks /gateway/leader")?.stdout();
    ensure!(contenders.contains("first"), contenders);

    let log = first.stop(Signal::TERM)?;
    ensure!(log.contains("won the election") && log.contains("told to stop"), "{log}");
    second.waits_for("/ready", "200 OK")?;
    second.waits_for("/metrics", "\nrollkeep_gateway_serving 1\n")
}

fn the_store_session_is_short_unless_it_is_configured(shell: &Shell) -> Result<()> {
    fs::write(shell.path("app.yml"), "registry.heartbeat-refresh-interval: 4s\n")?;
    for (options, timeout, interval) in [
        ("", "6s", "1s"),
        ("--url \"$REGISTRY_URL?session-timeout=20s\"", "20s", "1s"),
        ("--config app.yml", "12s", "4s"),
    ] {
        let log = RunningGateway::serving(shell, options)?.stop(Signal::TERM)?;
        let expected = format!("session_timeout={timeout} heartbeat_interval={interval}");
        ensure!(log.contains(&expected), "{log}");
    }
    Ok(())
}

fn the_options_reach_the_gateway(shell: &Shell) -> Result<()> {
    let options =
        "--min-session-timeout 5s --max-session-timeout 7s --max-connections-per-address 9";
    let gateway = RunningGateway::serving(shell, options)?;
    let shown = gateway.four_letter_word("conf")?;
    for line in ["minSessionTimeout=5000", "maxSessionTimeout=7000", "maxClientCnxns=9"] {
        ensure!(shown.lines().any(|it| it == line), "{shown}");
    }

    let put = |gateway: &RunningGateway| {
        let entry = shell.json(&format!("rollkeep --url {} put --json /k v", gateway.url()))?;
        entry["version"].as_u64().context("no version")
    };
    let before = put(&gateway)?;
    gateway.stop(Signal::TERM)?;
    let after = put(&RunningGateway::serving(shell, "--restored")?)?;
    ensure!(after > before + 1_000_000, "the zxid went from {before} to {after}");
    Ok(())
}

fn a_refused_connection_is_logged_and_counted(shell: &Shell) -> Result<()> {
    let gateway = RunningGateway::serving(shell, "--max-connections 1")?;
    let _both = (TcpStream::connect(&gateway.address)?, TcpStream::connect(&gateway.address)?);
    gateway.job.says("the limit max-connections is reached")?;
    let counted = r#"rollkeep_gateway_limits_exceeded_total{limit="max-connections"} 1"#;
    gateway.waits_for("/metrics", counted)
}

fn the_limit_on_open_files_is_raised(shell: &Shell) -> Result<()> {
    let job = shell.start(&format!("sh -c 'ulimit -Sn 100; ulimit -Hn 500; exec {SERVE}'"))?;
    eventually("the limit", || Ok(job.stderr().contains(" open files")))?;
    ensure!(job.stderr().contains("allows 500 open files"), job.stderr());
    Ok(())
}

fn only_the_accounts_in_the_file_are_admitted(shell: &Shell) -> Result<()> {
    let other = "app:AAAAAAAAAAAAAAAAAAAAAAAAAAA=";
    fs::write(shell.path("accounts"), format!("# staff\r\n\r\n{other}\r\n {ACCOUNT}\r\n"))?;
    let gateway = RunningGateway::serving(shell, "-v --accounts-file accounts")?;
    let put = |account| format!("rollkeep --url zookeeper://{account}{} put /k v", gateway.address);
    shell.run(0, &put("super:test@"))?;
    shell.run(2, &put("super:wrong@"))?;
    shell.run(2, &put(""))?;
    let log = gateway.stop(Signal::TERM)?;
    ensure!(!log.contains("D/InIH") && !log.contains("super:"), "{log}");

    // The znode is open to the account that made it alone.
    fs::write(shell.path("super"), ACCOUNT)?;
    let gateway =
        RunningGateway::serving(shell, &format!("{LONG_SESSIONS} --super-account-file super"))?;
    let at = |account| format!("rollkeep --url zookeeper://{account}@{}/a", gateway.address);
    shell.run(0, &format!("{} put /k secret", at("owner:pw")))?;
    shell.run(2, &format!("{} get /k", at("other:pw")))?;
    shell.prints(&format!("{} get /k", at("super:test")), "secret")
}

fn a_tls_port_asks_for_a_client_certificate(shell: &Shell) -> Result<()> {
    let authority = Authority::new("test")?;
    fs::write(shell.path("ca.pem"), authority.certificate())?;
    for name in ["server", "client"] {
        let identity = authority.issue(name, &["127.0.0.1"])?;
        fs::write(shell.path(&format!("{name}.pem")), identity.certificate)?;
        fs::write(shell.path(&format!("{name}.key")), identity.key)?;
    }
    let options = "--tls-cert server.pem --tls-key server.key --tls-client-ca ca.pem";
    let gateway = RunningGateway::serving(shell, options)?;
    let trusting = format!("{}?cert-file=ca.pem", gateway.url());
    let certified = format!("{trusting}&key-cert-chain-file=client.pem&key-file=client.key");
    shell.run(0, &format!("rollkeep --url '{certified}' put /k v"))?;
    shell.fails(2, &format!("rollkeep --url '{trusting}' get /k"), &["certificate"])?;
    shell.run(0, &format!("rollkeep copy-from-zookeeper --dry-run '{certified}'")).map(drop)
}

fn bad_options_and_files_are_refused_before_the_store_is_touched(shell: &Shell) -> Result<()> {
    fs::write(shell.path("empty"), "# nobody\n")?;
    fs::write(shell.path("plain"), format!("{ACCOUNT}\napp:hunter2\n"))?;
    fs::write(shell.path("two"), format!("{ACCOUNT}\n{ACCOUNT}\n"))?;
    let occupant = TcpListener::bind("127.0.0.1:0")?;
    let taken = occupant.local_addr()?.to_string();
    let cases = [
        (format!("rollkeep serve --listen {taken}"), taken.as_str()),
        (format!("{SERVE} --metrics-listen {taken}"), taken.as_str()),
        ("rollkeep serve --listen 2181".to_owned(), "--listen"),
        (format!("{SERVE} --min-session-timeout 4"), "give a unit"),
        (format!("{SERVE} --min-session-timeout 50s"), "max-session-timeout"),
        (format!("{SERVE} --max-connections 0"), "--max-connections"),
        (format!("{SERVE} --tls-cert empty"), "--tls-key"),
        (format!("{SERVE} --tls-client-ca empty"), "--tls-cert"),
        (format!("{SERVE} --tls-cert absent.pem --tls-key absent.pem"), "absent.pem"),
        (format!("{SERVE} --tls-cert /dev/zero --tls-key empty"), "1 MiB"),
        (format!("{SERVE} --accounts-file absent"), "absent"),
        (format!("{SERVE} --accounts-file empty"), "no account"),
        (format!("{SERVE} --accounts-file plain"), "line 2"),
        (format!("{SERVE} --accounts-file /dev/zero"), "1 MiB"),
        (format!("{SERVE} --super-account-file two"), "only one"),
    ];
    for (line, expected) in cases {
        let said = shell.run(2, &format!("{line} --url sqlite:r.db"))?.stderr();
        ensure!(said.contains(expected) && !said.contains("hunter2"), "`{line}` said {said:?}");
    }
    ensure!(!shell.path("r.db").exists());
    Ok(())
}

fn a_signal_while_connecting_to_the_store_is_a_clean_stop(shell: &Shell) -> Result<()> {
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("--url 'zookeeper://{}?connection-timeout=10m'", silent.local_addr()?);
    RunningGateway::start(shell, &url)?.stop(Signal::TERM).map(drop)
}
