//! The commands that only look need no right to write, and work where nobody can write.

use std::{io::Write, sync::Arc};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use rollkeep::{
    Config,
    migration::{Migration, Step},
};
use rollkeep_test_servers::{Accounts, DATABASE, Kind, PASSWORD, Setup};
use rustix::process::Signal;

use super::{
    SQL_SERVERS, contend, is_sql,
    store_tools::{etcdctl, sql, zkcli},
};
use crate::{Case, Shell, cases, shell::Job};

pub const CASES: &[Case] = cases![
    looking_neither_sets_a_store_up_nor_writes_a_record,
    looking_works_during_a_freeze_and_follows_the_move,
];
pub const WITH_ACCOUNTS: &[Case] = cases![an_account_that_may_only_read_can_look];
pub const ON_SQL: &[Case] = cases![looking_expires_a_dead_session_or_warns_about_it];

const TO_THE_NEXT_STORE: &str = "env REGISTRY_NEXT=sqlite:new.db rollkeep";

/// Stores `/config/limit`, and starts the client `holder`, which holds `/lock`.
pub fn populate(shell: &Shell, rollkeep: &str) -> Result<Job> {
    shell.run(0, &format!("{rollkeep} put /config/limit 10"))?;
    let holder = contend(shell, rollkeep, "holder", "/lock")?;
    holder.shows("held")?;
    Ok(holder)
}

/// Checks that every command that only looks shows what [`populate`] made.
pub fn look_at_everything(shell: &Shell, rollkeep: &str) -> Result<()> {
    let running = look_at_the_keys(shell, rollkeep)?;
    shell.run(0, &format!("{rollkeep} locks | grep '^/lock  *holds .* holder '"))?;
    // The watch and `top` still run, and are not listed.
    let clients = shell.json(&format!("{rollkeep} clients --json"))?;
    let mut names = clients.as_array().into_iter().flatten().map(|it| &it["name"]);
    ensure!(names.clone().any(|it| it == "holder") && names.all(|it| it != "looker"), "{clients}");
    running[1].shows("holds")
}

/// Checks that the commands show `/config/limit`. Gives a `watch` and a `top` that still run.
fn look_at_the_keys(shell: &Shell, rollkeep: &str) -> Result<[Job; 2]> {
    let rollkeep = format!("{rollkeep} --set client-name=looker");
    let watch = shell.start(&format!("{rollkeep} watch /config"))?;
    let top = start_top(shell, &rollkeep)?;
    shell.prints(&format!("{rollkeep} get /config/limit"), "10")?;
    shell.prints(&format!("{rollkeep} ls -r --values /config"), "/config/limit 10\n")?;
    shell.prints(&format!("{rollkeep} export /config > config.jsonl"), "")?;
    shell.run(0, &format!("{rollkeep} import --dry-run config.jsonl | grep '1 already there'"))?;
    watch.shows("added /config/limit 10\nsynced\n")?;
    top.shows("/config/limit")?;
    Ok([watch, top])
}

fn start_top(shell: &Shell, rollkeep: &str) -> Result<Job> {
    shell.start(&format!("script -qec 'stty cols 140 rows 40; exec {rollkeep} top /' /dev/null"))
}

fn looking_neither_sets_a_store_up_nor_writes_a_record(shell: &Shell) -> Result<()> {
    let kind = shell.server.kind();
    let rollkeep = match SQL_SERVERS.contains(&kind) {
        true => "rollkeep --set table-prefix=unborn_",
        false => "rollkeep",
    };
    let watch = shell.start(&format!("{rollkeep} watch /config"))?;
    let mut top = start_top(shell, rollkeep)?;
    watch.shows("synced\n")?;
    top.shows("Keys")?;
    shell.fails(1, &format!("{rollkeep} get /config/limit"), &["does not exist"])?;
    shell.prints(&format!("{rollkeep} ls && {rollkeep} ls -r"), "")?;
    shell.prints(&format!("{rollkeep} clients --json && {rollkeep} locks --json"), "[]\n[]\n")?;
    shell.run(
        0,
        &format!("{rollkeep} export | {rollkeep} import --dry-run | grep '^0 to create'"),
    )?;

    let stored = match kind {
        Kind::Sqlite => {
            shell.run(0, &format!("ls '{}'", shell.server.setup().data().display()))?.stdout()
        }
        Kind::Etcd => {
            let list = format!("{} get --prefix --keys-only $REGISTRY_NAMESPACE", etcdctl(shell)?);
            shell.run(0, &list)?.stdout()
        }
        Kind::ZooKeeper => {
            let stat = format!("{} stat /$REGISTRY_NAMESPACE", zkcli(shell)?);
            let answer = shell.run(1, &stat)?.stderr();
            if answer.contains("Node does not exist") { String::new() } else { answer }
        }
        _ => sql(
            shell,
            "SELECT table_name FROM information_schema.tables WHERE table_name LIKE 'unborn%'",
        )?,
    };
    ensure!(stored.is_empty(), "the store has {stored}");

    let _holder = populate(shell, rollkeep)?;
    watch.shows("added /config/limit 10\n")?;
    top.shows("holds")?;
    shell.prints(&format!("{rollkeep} clients | awk '{{ print $3 }}'"), "NAME\nholder\n")?;
    top.stdin()?.write_all(b"q")?;
    top.ends_with(0)
}

fn an_account_that_may_only_read_can_look(shared: &Shell) -> Result<()> {
    const NAMESPACE: &str = "with_accounts";
    let server = match shared.server.kind() {
        // Accounts on etcd change the whole server.
        Kind::Etcd => Arc::new(Setup::new(Kind::Etcd)?.option("bcrypt-cost", 4).start()?),
        _ => shared.server.clone(),
    };
    let shell = &Shell::on(server, NAMESPACE)?;
    let (_holder, reader) = if is_sql(shell) {
        (populate(shell, "rollkeep --set table-prefix=looked_")?, sql_reader(shell, "looked_")?)
    } else {
        let Accounts { writer_url, reader_url } = shell.server.add_accounts(NAMESPACE)?;
        let [writer, reader] =
            [writer_url, reader_url].map(|it| format!("rollkeep --url \"{it}\""));
        (populate(shell, &writer)?, reader)
    };
    look_at_everything(shell, &reader)?;
    shell.run(2, &format!("{reader} put /config/limit 20"))?;
    shell.prints(&format!("{reader} get /config/limit"), "10")
}

/// Makes an account that may only read the tables, and gives the `rollkeep` that uses it.
fn sql_reader(shell: &Shell, prefix: &str) -> Result<String> {
    let user = format!("{prefix}reader");
    let mut statements = match shell.server.kind() {
        Kind::Postgres => format!("CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}';"),
        _ => format!("CREATE USER {user} IDENTIFIED BY '{PASSWORD}';"),
    };
    for table in ["meta", "data", "client_heartbeat", "data_change_event"] {
        statements += &format!("GRANT SELECT ON {prefix}{table} TO {user};");
    }
    sql(shell, &statements)?;
    let url = shell.server.url();
    let (scheme, _) = url.split_once(':').context("no scheme")?;
    let url = format!("{scheme}://{user}:{PASSWORD}@{}/{DATABASE}", shell.server.setup().address());
    Ok(format!("rollkeep --url {url} --set table-prefix={prefix}"))
}

/// The tables are the test's own, so no other client is there to expire the session.
fn looking_expires_a_dead_session_or_warns_about_it(shell: &Shell) -> Result<()> {
    let writer = "rollkeep --set table-prefix=overdue_";
    let node = shell.start(&format!("{writer} --set session-timeout=4s register /node up"))?;
    shell.until(&format!("{writer} get /node"))?;
    node.signal(Signal::KILL)?;
    let reader = sql_reader(shell, "overdue_")?;
    shell.until(&format!("sleep 0.3; {reader} ls 2>&1 > listed | grep -q overdue"))?;
    shell.prints("cat listed", "node\n")?;
    shell.until(&format!("{writer} ls > listed && [ ! -s listed ]"))?;
    shell.prints(&format!("{reader} ls && {reader} clients --json"), "[]\n")
}

/// The test runs the migration itself, so that it can stay at the freeze.
fn looking_works_during_a_freeze_and_follows_the_move(shell: &Shell) -> Result<()> {
    shell.run(0, "rollkeep put /config/limit 10")?;
    let mut left_behind = shell.start("rollkeep watch /config")?;
    let follower = shell.start(&format!("{TO_THE_NEXT_STORE} watch /config"))?;
    left_behind.shows("synced\n")?;
    follower.shows("synced\n")?;

    let namespace = shell.run(0, "printf %s $REGISTRY_NAMESPACE")?.stdout();
    let source = Config::from(shell.server.url()).set("namespace", namespace);
    let target = Config::from(format!("sqlite:{}", shell.path("new.db").display()));
    let runtime = tokio::runtime::Runtime::new()?;
    let mut steps =
        Migration::new(source.without_environment(), target.without_environment()).run();
    while runtime.block_on(steps.try_next())?.context("there was no freeze")? != Step::Frozen {}

    let mut writer = shell.start("rollkeep --set connection-timeout=2m put /config/limit 20")?;
    let [mut started_in_the_freeze, _top] = look_at_the_keys(shell, "rollkeep")?;
    shell.prints("rollkeep locks --json", "[]\n")?;
    shell.run(0, "rollkeep clients")?;
    while runtime.block_on(steps.try_next())?.is_some() {}

    for command in [&mut writer, &mut left_behind, &mut started_in_the_freeze] {
        command.ends_with(2)?;
        ensure!(command.stderr().contains("has moved"), command.stderr());
    }
    for command in ["get /config/limit", "ls", "watch /", "clients", "locks", "export"] {
        shell.fails(2, &format!("rollkeep {command}"), &["has moved"])?;
    }
    shell.prints(&format!("{TO_THE_NEXT_STORE} get /config/limit"), "10")?;
    shell.run(0, "env -u REGISTRY_NAMESPACE rollkeep --url sqlite:new.db put /config/limit 30")?;
    shell.prints(&format!("{TO_THE_NEXT_STORE} get /config/limit"), "30")?;
    follower.shows("updated /config/limit 30\n")
}
