//! Causes each incident of the runbook in `docs/operations.md`, and ends it with the page's commands.

use std::{collections::VecDeque, fs, os::unix::fs::PermissionsExt, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::{Kind, Server, Setup};
use rustix::process::Signal;

use super::{
    column, contend, is_sql,
    looking::{look_at_everything, populate},
    store_tools::{etcdctl, sql, zkcli},
};
use crate::{Case, Shell, cases, manual::blocks, shell::eventually};

pub const CASES: &[Case] = cases![
    runbook_for_a_stuck_lock_holder,
    runbook_for_a_member_that_flaps,
    runbook_for_a_full_store,
    runbook_for_a_restore,
];

/// The namespace that the page's examples use.
const NAMESPACE: &str = "scheduler";

fn runbook_for_a_stuck_lock_holder(shell: &Shell) -> Result<()> {
    let mut stuck = contend(shell, "rollkeep", "stuck", "/locks/report")?;
    stuck.shows("held")?;
    // The second holder's session outlasts the test's deadline.
    let frozen = contend(shell, "rollkeep --set session-timeout=9m", "frozen", "/locks/report")?;
    let healthy = contend(shell, "rollkeep", "healthy", "/locks/report")?;
    let mut page = Section::read("A stuck lock holder", shell)?;

    let locks = page.run(shell, "locks")?;
    ensure!(column(&locks, "holds", 6)? == "stuck", locks);
    let clients = page.run(shell, "clients")?;
    ensure!(column(&clients, "stuck", 0)? == column(&locks, "stuck", 3)?, clients);

    shell.run(0, &page.next("unlock")?.replace("TOKEN", &column(&locks, "stuck", 2)?))?;
    stuck.ends_with(3)?;
    frozen.shows("held")?;
    frozen.signal(Signal::STOP)?;
    shell.run(0, &page.next("evict")?.replace("SESSION", &column(&clients, "frozen", 0)?))?;
    healthy.shows("held")?;

    let locks = page.run(shell, "locks")?;
    ensure!(column(&locks, "holds", 6)? == "healthy" && locks.lines().count() == 2, locks);
    page.finish()
}

fn runbook_for_a_member_that_flaps(shell: &Shell) -> Result<()> {
    const VALUE: &str = "/nodes/web-1 10.0.0.7:80";
    let settings = "--set session-timeout=3s --set client-name=web-1";
    let mut member = shell.start(&format!("rollkeep {settings} register {VALUE}"))?;
    shell.until("rollkeep get /nodes/web-1")?;
    let pause_the_member = || {
        member.signal(Signal::STOP)?;
        shell.until("sleep 0.5; rollkeep get /nodes/web-1; [ $? = 1 ]")?;
        member.signal(Signal::CONT)?;
        shell.until("rollkeep get /nodes/web-1")
    };
    let mut page = Section::read("A member that flaps", shell)?;

    // ZooKeeper has no history, so there the watch must run before the member flaps.
    let has_history = shell.server.kind() != Kind::ZooKeeper;
    if has_history {
        pause_the_member()?;
    }
    let watch = shell.start(&page.next("watch")?)?;
    watch.shows("synced\n")?;
    if !has_history {
        watch.shows(&format!("added {VALUE}\n"))?;
        pause_the_member()?;
    }
    eventually("the member to be shown leaving and returning", || {
        let printed = watch.stdout();
        let marker = if has_history { "past " } else { "" };
        let lines = printed.lines().filter(|line| line.starts_with(marker));
        let mut later = lines.skip_while(|line| !line.contains(" removed /nodes/web-1"));
        Ok(later.any(|line| line.ends_with(&format!(" added {VALUE}"))))
    })?;
    shell.until(&format!("{} | grep -q ' 3000ms  *web-1 '", page.next("clients")?))?;

    member.signal(Signal::TERM)?;
    member.status()?;
    fs::write(shell.path("serve"), "#!/bin/sh\necho serving; read line\n")?;
    fs::set_permissions(shell.path("serve"), fs::Permissions::from_mode(0o755))?;
    let restarted = shell.start(&page.next("register")?)?;
    restarted.shows("serving")?;
    let owner = shell.json("rollkeep get --json /nodes/web-1")?["owner"].take();
    let clients = shell.run(0, "rollkeep clients")?.stdout();
    ensure!(owner == column(&clients, "120000ms", 0)?, clients);
    page.finish()
}

fn runbook_for_a_full_store(shared: &Shell) -> Result<()> {
    let setup = Setup::new(shared.server.kind())?;
    let setup = match shared.server.kind() {
        Kind::MariaDb => setup
            .option("innodb-file-per-table", "OFF")
            .option("innodb-data-file-path", "ibdata1:12M:autoextend:max:16M"),
        Kind::ZooKeeper => setup.option("enforceQuota", true),
        Kind::Etcd => setup.option("quota-backend-bytes", 2 << 20),
        _ => setup,
    };
    let full = Shell::on(Arc::new(setup.start()?), NAMESPACE)?;
    let _holder = populate(&full, "rollkeep")?;
    fill(&full)?;
    let mut page = Section::read("A full store", &full)?;

    let largest = page.run(&full, "ls")?;
    ensure!(largest.lines().next().is_some_and(|it| it.contains(" /reports/")), largest);
    page.run(&full, "export")?;
    full.run(0, r#"grep -q '"/reports/0"' reports.jsonl"#)?;
    look_at_everything(&full, "rollkeep")?;

    let shell = match full.server.kind() {
        Kind::Postgres => sql(&full, "DROP FUNCTION full_disk CASCADE").map(|_| full)?,
        Kind::MariaDb => restart_without_the_limit(&full.server)?,
        Kind::ZooKeeper => page.run(&full, "setquota").map(|_| full)?,
        _ => {
            for command in ["del", "compact", "defrag", "disarm"] {
                page.run(&full, command)?;
            }
            let watch = full.start("rollkeep watch /config --since-version 1")?;
            watch.shows("synced\n")?;
            watch.says("no longer reaches back")?;
            full
        }
    };
    page.run(&shell, "rm")?;
    shell.prints("rollkeep ls /reports && rollkeep get /config/limit", "10")?;
    shell.run(0, WRITE_A_REPORT)?;
    page.finish()
}

const WRITE_A_REPORT: &str = "head -c 400000 /dev/urandom | rollkeep put /reports/${n:-0} -";

/// Writes below `/reports` until the store refuses.
fn fill(shell: &Shell) -> Result<()> {
    shell.run(0, WRITE_A_REPORT)?;
    match shell.server.kind() {
        // PostgreSQL has no quota, so triggers raise the error of a full disk.
        Kind::Postgres => {
            let mut statements = "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN RAISE disk_full; END';"
                .to_owned();
            for table in ["data", "client_heartbeat", "data_change_event"] {
                statements += &format!(
                    "CREATE TRIGGER full_disk BEFORE INSERT ON registry_{table}
                     FOR EACH ROW EXECUTE FUNCTION full_disk();"
                );
            }
            sql(shell, &statements)?;
        }
        Kind::ZooKeeper => {
            shell.run(0, &format!("{} setquota -B 400000 /{NAMESPACE}", zkcli(shell)?))?;
        }
        _ => {}
    }
    let refused =
        shell.run(3, &format!("for n in $(seq 100); do {WRITE_A_REPORT} || exit; done"))?;
    let said = refused.stderr();
    ensure!(said.contains("full") || said.contains("quota"), said);
    Ok(())
}

/// Gives MariaDB's data to a server whose tablespace may grow.
fn restart_without_the_limit(server: &Server) -> Result<Shell> {
    server.stop()?;
    let larger = Setup::new(server.kind())?;
    fs::rename(server.setup().data(), larger.data())?;
    Shell::on(Arc::new(larger.start()?), NAMESPACE)
}

fn runbook_for_a_restore(shared: &Shell) -> Result<()> {
    let shell = &Shell::on(Arc::new(Server::start(shared.server.kind())?), NAMESPACE)?;
    let token = || shell.json("rollkeep lock /lock -- printenv ROLLKEEP_FENCING_TOKEN");
    let mut page = Section::read("A restore", shell)?;
    shell.run(0, "rollkeep put /config/limit 10")?;
    let backup = shell.server.backup()?;
    shell.run(0, "rollkeep put /config/limit 20 && rollkeep put /config/mode fast")?;
    page.run(shell, "export")?;
    let last_token = token()?.as_u64().context("no token")?;

    shell.server.restore(&backup)?;
    shell.prints("rollkeep ls --values /config", "limit 10\n")?;
    ensure!(token()?.as_u64() <= Some(last_token), "the restore did not turn the tokens back");

    page.run(shell, "raise-revision")?;
    ensure!(token()?.as_u64() > Some(last_token));
    let plan = page.run(shell, "--dry-run")?;
    ensure!(plan.starts_with("create /config/mode\nupdate /config/limit\n"), plan);
    ensure!(plan.contains("would keep their locks"), plan);
    page.run(shell, "import")?;
    let listed = page.run(shell, "ls")?;
    ensure!(listed == "/config/limit 20\n/config/mode fast\n", listed);
    page.finish()
}

/// The commands that one section of the runbook has for one store, and that have not run yet.
struct Section(VecDeque<String>);

impl Section {
    /// A comment such as `# On etcd:` limits the lines after it, in its block, to that store.
    fn read(heading: &str, shell: &Shell) -> Result<Self> {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/operations.md");
        let page = fs::read_to_string(path)?;
        let (_, rest) =
            page.split_once(&format!("\n### {heading}\n")).context("no such section")?;
        let section = rest.split("\n##").next().unwrap_or(rest);
        let store = if is_sql(shell) { "sql" } else { shell.server.kind().name() };

        let mut commands = VecDeque::new();
        for block in blocks(section).iter().filter(|block| block.language != "text") {
            let mut is_for_this_store = true;
            for line in block.text.lines().filter(|line| !line.is_empty()) {
                if let Some(stores) = line.strip_prefix("# On ") {
                    is_for_this_store = stores.to_lowercase().starts_with(store);
                } else if is_for_this_store {
                    commands.push_back(match shell.server.kind() {
                        Kind::Etcd => line.replace("etcdctl", &etcdctl(shell)?),
                        Kind::ZooKeeper => {
                            line.replace("zkCli.sh -server zk1:2181", &zkcli(shell)?)
                        }
                        _ => line.to_owned(),
                    });
                }
            }
        }
        Ok(Self(commands))
    }

    /// The next command, which must have this word.
    fn next(&mut self, word: &str) -> Result<String> {
        let command = self.0.pop_front().with_context(|| format!("the page has no `{word}`"))?;
        ensure!(command.split(' ').any(|it| it == word), "the page has `{command}`, not `{word}`");
        Ok(command)
    }

    /// Runs the next command, and gives what it prints.
    fn run(&mut self, shell: &Shell, word: &str) -> Result<String> {
        Ok(shell.run(0, &self.next(word)?)?.stdout())
    }

    fn finish(self) -> Result<()> {
        ensure!(self.0.is_empty(), "the test did not run {:?}", self.0);
        Ok(())
    }
}
