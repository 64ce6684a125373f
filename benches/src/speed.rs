//! Every workload on every back end and peer. The subjects take turns within each round, so that a
//! slow minute of the machine falls on them all.

use std::{collections::BTreeMap, process::Command, time::Duration};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use rollkeep_test_servers::{FULL_JIT, Kind, Sandbox, Server, compile_for_curator, java, python};
use rollkeep_workloads::{Sample, Workload};
use serde::Serialize;

use crate::{
    chart,
    database::Database,
    options::Options,
    peer::Peer,
    report::{self, median},
    stores,
};

/// What the others are compared with.
pub const BASELINE: &str = "Curator on zookeeper";
const RELEASED: &str = "last release";
const PLAIN: &[Workload] = &[Workload::Get, Workload::Put, Workload::Writers, Workload::Sessions];
const LOCKS: &[Workload] = &[Workload::Lock, Workload::HandOff8, Workload::HandOff80];

#[derive(Serialize)]
pub struct Row {
    pub workload: &'static str,
    pub subject: String,
    /// The median of the rounds: each round's rate, or its median time.
    pub median: f64,
    pub unit: &'static str,
    lowest: f64,
    highest: f64,
    p99_ms: f64,
    times_curator: Option<f64>,
    /// How many times as fast as the last release on the same store.
    speed_against_release: Option<f64>,
    rounds: Vec<f64>,
}

pub struct Subject {
    name: String,
    workloads: &'static [Workload],
    start: Box<dyn Fn() -> Result<Peer>>,
    /// They stay for the whole run, so that a JVM stays warm.
    processes: Vec<Peer>,
}

pub async fn run(options: &Options) -> Result<()> {
    let (servers, sandbox) = (stores::start_all(options)?, Sandbox::new()?);
    let mut subjects = Vec::new();
    for server in &servers {
        subjects.extend(released_on(server, options).await?);
        subjects.extend(subjects_on(server, &sandbox).await?);
    }
    let mut samples = BTreeMap::<(Workload, usize), Vec<Sample>>::new();
    for round in 0..=options.rounds() {
        eprintln!("speed: round {round} of {}", options.rounds());
        for &workload in &options.workloads {
            let mut able: Vec<_> = subjects.iter_mut().enumerate().collect();
            able.retain(|(_, subject)| subject.workloads.contains(&workload));
            fastrand::shuffle(&mut able);
            for (index, subject) in able {
                let window = match round {
                    0 if subject.name == BASELINE && !options.smoke => {
                        options.window() * jvm_warm_up(workload)
                    }
                    0 => continue,
                    _ => window(workload, options),
                };
                let sample = subject.measure(workload, &format!("/bench/{index}"), window).await;
                let sample = sample.with_context(|| format!("{workload}, {}", subject.name))?;
                if round > 0 {
                    samples.entry((workload, index)).or_default().push(sample);
                }
            }
        }
    }
    let row = |((workload, index), samples): (&(_, usize), &Vec<_>)| {
        Row::new(*workload, &subjects[*index].name, samples)
    };
    let mut rows: Vec<Row> = samples.iter().map(row).collect();
    for rows in rows.chunk_by_mut(|a, b| a.workload == b.workload) {
        let baseline = rows.iter().find(|row| row.subject == BASELINE).map(|row| row.median);
        rows.iter_mut().for_each(|row| row.times_curator = baseline.map(|it| row.median / it));
        compare_with_release(rows, &options.stores)?;
    }
    report::write("speed", &rows, options)?;
    chart::draw_all(&rows, &options.out)
}

/// The rows are those of one workload.
fn compare_with_release(rows: &mut [Row], stores: &[Kind]) -> Result<()> {
    for kind in stores {
        let find = |name| rows.iter().position(|row| row.subject == format!("{name} on {kind}"));
        let (Some(now), Some(released)) = (find("Rollkeep"), find(RELEASED)) else { continue };
        let workload = rows[now].workload.parse()?;
        rows[now].speed_against_release =
            Some(times_as_fast(workload, rows[now].median, rows[released].median));
    }
    Ok(())
}

/// For how many windows a JVM runs before it counts. Eight of them have much more to compile.
fn jvm_warm_up(workload: Workload) -> u32 {
    if workload == Workload::Sessions { 75 } else { 6 }
}

/// The last release creates the tables that Rollkeep is then measured on, as after an upgrade. It is
/// itself measured on a second set, whose routines no newer client replaces.
async fn released_on(server: &Server, options: &Options) -> Result<Option<Subject>> {
    let (kind, url) = (server.kind(), server.url());
    let is_sql = !matches!(kind, Kind::Etcd | Kind::ZooKeeper);
    let Some(program) = options.released.as_ref().filter(|_| is_sql) else { return Ok(None) };
    stores::create_as_released(&url, options).await?;
    let mut command = Command::new(program);
    command.args(["subject", "rollkeep", &format!("{url}?table-prefix=released_")]);
    Ok(Some(Subject::foreign(format!("{RELEASED} on {kind}"), &Workload::ALL, command)))
}

async fn subjects_on(server: &Server, sandbox: &Sandbox) -> Result<Vec<Subject>> {
    let (kind, url) = (server.kind(), server.url());
    let own = |name: &str, workloads, driver: &'static str, url: String| {
        let start = move || Peer::start_own(&["subject", driver, &url]);
        Subject::new(format!("{name} on {kind}"), workloads, start)
    };
    let mut subjects = vec![own("Rollkeep", &Workload::ALL, "rollkeep", url.clone())];
    if let Some(url) = stores::url_with_signal(server) {
        subjects.push(own("Rollkeep with signal", &Workload::ALL[1..], "rollkeep", url));
    }
    match kind {
        Kind::Etcd => subjects.push(own("etcd-client", &Workload::ALL, "etcd-client", url)),
        Kind::ZooKeeper => {
            subjects.push(own("zookeeper-client", &Workload::ALL, "zookeeper-client", url));
            let source = include_str!("../peers/CuratorSubject.java");
            let class_path = compile_for_curator(sandbox, "CuratorSubject", source)?;
            let mut curator = java(sandbox, &class_path)?;
            curator.args([
                FULL_JIT,
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
                "CuratorSubject",
                &server.setup().address().to_string(),
            ]);
            subjects.push(Subject::foreign(BASELINE.to_owned(), &Workload::ALL, curator));
        }
        Kind::Sqlite | Kind::Postgres | Kind::MariaDb | Kind::MySql => {
            Database::connect(&url).await?.create_plain_table().await?;
            subjects.push(own("plain SQL", PLAIN, "upsert", url.clone()));
            if kind != Kind::Sqlite {
                let mut tooz = Command::new(python()?);
                tooz.args(["-c", include_str!("../peers/tooz_subject.py")]);
                tooz.arg(url.replace("postgres:", "postgresql:"));
                subjects.push(Subject::foreign(format!("tooz on {kind}"), LOCKS, tooz));
            }
        }
    }
    Ok(subjects)
}

impl Subject {
    pub fn new(
        name: String,
        workloads: &'static [Workload],
        start: impl Fn() -> Result<Peer> + 'static,
    ) -> Self {
        Self { name, workloads, start: Box::new(start), processes: Vec::new() }
    }

    pub fn foreign(name: String, workloads: &'static [Workload], model: Command) -> Self {
        Self::new(name, workloads, move || {
            let mut command = Command::new(model.get_program());
            command.args(model.get_args());
            Peer::start(command)
        })
    }

    pub async fn measure(
        &mut self,
        workload: Workload,
        top: &str,
        window: Duration,
    ) -> Result<Sample> {
        // Here each of the writing sessions gets a process.
        let (count, workload) = match workload {
            Workload::Sessions => (workload.sessions(), Workload::Put),
            _ => (1, workload),
        };
        while self.processes.len() < count {
            self.processes.push((self.start)()?);
        }
        let processes = &mut self.processes[..count];
        let prepare = async |(index, process): (usize, &mut Peer)| {
            process.ask(&format!("{workload} {top}/{index} {}", window.as_millis())).await
        };
        try_join_all(processes.iter_mut().enumerate().map(prepare)).await?;
        let answers = try_join_all(processes.iter_mut().map(|process| process.ask("go"))).await?;
        let mut sample = Sample::new(window)?;
        for pair in answers.iter().flat_map(|answer| answer.split_whitespace()) {
            let (time, count) = pair.split_once(':').context("the answer is no list of times")?;
            sample.record(Duration::from_nanos(time.parse()?), count.parse()?)?;
        }
        Ok(sample)
    }
}

/// How long a subject runs this workload in one round.
pub fn window(workload: Workload, options: &Options) -> Duration {
    // A turn in the crowd takes so long that a short window would see only its start.
    options.window() * if workload == Workload::HandOff80 { 2 } else { 1 }
}

/// Compares two values of [`figure`]. Above 1, the first is the faster.
pub fn times_as_fast(workload: Workload, figure: f64, other: f64) -> f64 {
    if workload.measures_throughput() { figure / other } else { other / figure }
}

/// The unit of [`figure`].
pub fn unit(workload: Workload) -> &'static str {
    if workload.measures_throughput() { "per second" } else { "ms" }
}

/// A round's rate, or its median time in milliseconds.
pub fn figure(workload: Workload, sample: &Sample) -> f64 {
    if workload.measures_throughput() { sample.rate() } else { sample.milliseconds(0.5) }
}

impl Row {
    fn new(workload: Workload, subject: &str, samples: &[Sample]) -> Self {
        let rounds: Vec<f64> = samples.iter().map(|it| figure(workload, it)).collect();
        Self {
            workload: workload.name(),
            subject: subject.to_owned(),
            median: median(rounds.iter().copied()),
            unit: unit(workload),
            lowest: rounds.iter().copied().fold(f64::INFINITY, f64::min),
            highest: rounds.iter().copied().fold(0.0, f64::max),
            p99_ms: median(samples.iter().map(|sample| sample.milliseconds(0.99))),
            times_curator: None,
            speed_against_release: None,
            rounds,
        }
    }
}
