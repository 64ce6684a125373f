//! Runs the examples as processes, on real servers.
//!
//! Cargo gives a test no path to an example, so this binary holds them all, and is the one that
//! [`EXAMPLE`] names when it is started with that variable.

#[path = "../../blocking.rs"]
mod blocking;
#[path = "../../cluster.rs"]
mod cluster;
mod crashes;
#[path = "../../discovery.rs"]
mod discovery;
#[path = "../../feature_flags.rs"]
mod feature_flags;
#[path = "../../locking.rs"]
mod locking;
#[path = "../../maintenance_flag.rs"]
mod maintenance_flag;
#[path = "../../metrics.rs"]
mod metrics;
#[path = "../../once_per_period.rs"]
mod once_per_period;
#[path = "../../scheduler/main.rs"]
mod scheduler;
#[path = "../../sharded_consumer.rs"]
mod sharded_consumer;
mod sharding;

use std::{
    env,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    process::{Command, ExitCode, Stdio, Termination},
};

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::{DATABASE, Kind, PASSWORD, Server, USER, run_at_once, shared, trial};

const EXAMPLE: &str = "ROLLKEEP_TEST_EXAMPLE";

fn main() -> ExitCode {
    match env::var(EXAMPLE).as_deref() {
        Ok("cluster") => return cluster::main().report(),
        Ok("discovery") => return discovery::main().report(),
        Ok("locking") => return locking::main().report(),
        Ok("metrics") => return metrics::main().report(),
        Ok("scheduler") => return scheduler::main().report(),
        Ok("blocking") => return blocking::main().report(),
        Ok("feature_flags") => return feature_flags::main().report(),
        Ok("maintenance_flag") => return maintenance_flag::main().report(),
        Ok("once_per_period") => return once_per_period::main().report(),
        Ok("sharded_consumer") => return sharded_consumer::main().report(),
        _ => {}
    }
    let mut trials = vec![
        trial("discovery_finds_both_services", [], || {
            prints(
                &mut example("discovery")?,
                &["a is at 10.0.0.1", "b is at 10.0.0.2", "a is gone"],
            )
        }),
        trial("locking_counts_to_three", [], || {
            prints(&mut example("locking")?, &["the counter is 3", "a former holder cannot write"])
        }),
        trial("feature_flags_keep_the_last_good_value", [], || {
            let lines = [
                "at the start: Flags { new_checkout: false, page_size: 20 }",
                "after a change: Flags { new_checkout: true, page_size: 50 }",
                "after a mistake: Flags { new_checkout: true, page_size: 50 }",
                "the mistake: /feature-flags/shop: the value is not the expected JSON",
                "after a delete: Flags { new_checkout: false, page_size: 20 }",
            ];
            prints(&mut example("feature_flags")?, &lines)
        }),
        trial("once_per_period_writes_one_report", [], writes_one_report),
        trial("blocking_work_keeps_its_lock", [], || {
            let lines = ["still holding it after 4s of blocking work", "wrote the report"];
            prints(&mut example("blocking")?, &lines)
        }),
        trial("a_maintenance_flag_outlives_its_script_and_expires", [], || {
            let lines = [
                "the script has exited",
                "maintenance has begun: replacing a disk",
                "maintenance is over",
            ];
            prints(&mut example("maintenance_flag")?, &lines)
        }),
        trial("metrics_are_served", [], serves_metrics),
        trial("cluster_needs_no_arguments", [], || fails_over(&mut example("cluster")?).map(drop)),
        trial("scheduler_needs_no_arguments", [], || {
            prints(
                &mut example("scheduler")?,
                &["ALERT: master-1", "48 results, 48 of them written once"],
            )
        }),
        trial("scheduler_refuses_a_workflow_that_cannot_finish", [], refuses_bad_workflows),
    ];
    trials.extend(sharding::trials());
    for kind in Kind::ALL {
        let needs = || [kind.linked(), kind.need()];
        trials.push(trial(format!("{kind}::cluster_runs_from_its_file"), needs(), move || {
            cluster_from_its_file(&*shared(kind)?)
        }));
        // A process frozen inside a write to SQLite stalls all the others.
        if kind != Kind::Sqlite {
            trials.push(trial(format!("{kind}::scheduler_survives_crashes"), needs(), move || {
                crashes::scheduler_survives(shared(kind)?.url())
            }));
        }
    }
    run_at_once(3, trials)
}

fn cluster_from_its_file(server: &Server) -> Result<()> {
    let (file, backend) = match server.kind() {
        Kind::Sqlite => ("sqlite.toml", "jdbc-sqlite"),
        Kind::Postgres => ("postgres.yml", "jdbc-postgres"),
        Kind::MariaDb | Kind::MySql => ("mysql.yml", "jdbc-mysql"),
        Kind::ZooKeeper => ("zookeeper.yml", "zookeeper"),
        Kind::Etcd => ("etcd.yml", "etcd"),
    };
    let address = server.setup().address().to_string();
    let mut cluster = example("cluster")?;
    cluster
        .arg(format!("{}/config/{file}", env!("CARGO_MANIFEST_DIR")))
        .env("SQLITE_FILE", server.setup().data().join("example.db"))
        .envs(["DB_ADDRESS", "ZOOKEEPER_ADDRESS", "ETCD_ADDRESS"].map(|name| (name, &address)))
        .envs([("DB_NAME", DATABASE), ("DB_USER", USER), ("DB_PASSWORD", PASSWORD)]);
    let printed = fails_over(&mut cluster)?;
    ensure!(printed.contains(&format!("workers on {backend}\n")), "{printed}");
    Ok(())
}

fn fails_over(cluster: &mut Command) -> Result<String> {
    let printed = output(cluster, &["master-1: worker-2 is gone", "master-2: worker-2 is gone"])?;
    ensure!(printed.matches("ALERT: worker-2").count() == 1, "{printed}");
    Ok(printed)
}

fn writes_one_report() -> Result<()> {
    let lines = ["host-1: the job failed", "host-1: the report is already written"];
    let printed = output(&mut example("once_per_period")?, &lines)?;
    ensure!(printed.matches("wrote the report").count() == 1, "{printed}");
    Ok(())
}

fn serves_metrics() -> Result<()> {
    let mut server =
        example("metrics")?.args(["memory:", "127.0.0.1:0"]).stdout(Stdio::piped()).spawn()?;
    let mut ask = || {
        let mut line = String::new();
        BufReader::new(server.stdout.take().context("no output")?).read_line(&mut line)?;
        let address = line.split('/').nth(2).context("no address")?;
        for (path, expected) in [("/ready", "200 OK"), ("/metrics", "rollkeep_operation_seconds")] {
            let mut connection = TcpStream::connect(address)?;
            write!(connection, "GET {path} HTTP/1.0\r\n\r\n")?;
            let page = std::io::read_to_string(connection)?;
            ensure!(page.contains(expected), "{page}");
        }
        Ok(())
    };
    let answered = ask();
    server.kill()?;
    server.wait()?;
    answered
}

fn refuses_bad_workflows() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("workflow.json");
    let mut submit = example("scheduler")?;
    submit.args(["submit", "1"]).arg(&file).arg(format!("sqlite:{}/r.db", folder.path().display()));
    let good = include_str!("../../scheduler/workflow.json");
    let attempts = [
        (good.replace(r#"["extract"]"#, r#"["publish"]"#), Some("wait for each other")),
        (good.replace("sleep", "nap"), Some("no kind of task")),
        (good.to_owned(), None),
        (good.to_owned(), Some("already exists")),
    ];
    for (workflow, refusal) in attempts {
        std::fs::write(&file, workflow)?;
        let output = submit.output()?;
        let said = String::from_utf8(output.stderr)?;
        ensure!(refusal.map_or(output.status.success(), |cause| said.contains(cause)), "{said}");
    }
    Ok(())
}

fn example(name: &str) -> Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command.env_clear().env("PATH", env::var_os("PATH").unwrap_or_default()).env(EXAMPLE, name);
    Ok(command)
}

fn prints(command: &mut Command, texts: &[&str]) -> Result<()> {
    output(command, texts).map(drop)
}

/// What a command printed, if it succeeded and printed all these texts.
fn output(command: &mut Command, texts: &[&str]) -> Result<String> {
    let output = command.output()?;
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(
        output.status.success() && texts.iter().all(|text| printed.contains(text)),
        "{printed}"
    );
    Ok(printed)
}
