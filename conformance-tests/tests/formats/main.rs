//! The stored formats, pinned by stores that a release really made.
//!
//! `fixtures/N` holds the dumps of format version `N`. They are never edited: users have such stores.
//! A folder that is named for a release, such as `fixtures/0.1.1`, holds what that release added
//! without changing the format version. It is never edited either.

mod additions;
#[allow(dead_code, reason = "the `sql` tests use the rest")]
#[path = "../sql/checks.rs"]
mod checks;
mod etcd;
mod export;
mod record;
mod sample;
#[allow(dead_code, reason = "the `sql` tests use the rest")]
#[path = "../sql/site.rs"]
mod site;
mod sql;
mod store;
mod zookeeper;

use std::{
    env,
    fmt::Display,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use rollkeep_test_servers::{Kind, Need, Trial, run_at_once, trial};

/// Names a folder of `fixtures`, whose fixtures are then made in place of running the tests.
const MAKE: &str = "ROLLKEEP_TEST_MAKE_FIXTURES";
const EXPORT: &str = "export.jsonl";
const TESTS_AT_ONCE: usize = 4;
const TIME_LIMIT: Duration = Duration::from_secs(240);

fn main() -> Result<ExitCode> {
    let trials = match env::var(MAKE) {
        Ok(release) if release == additions::RELEASE => additions::makers(),
        Ok(version) => makers(version.parse().context(MAKE)?),
        Err(_) => tests()?,
    };
    Ok(run_at_once(TESTS_AT_ONCE, trials))
}

fn tests() -> Result<Vec<Trial>> {
    let mut versions = Vec::new();
    for folder in fs::read_dir(fixtures())? {
        let name = folder?.file_name();
        if name != additions::RELEASE {
            versions.push(name.to_string_lossy().parse::<u32>()?);
        }
    }
    let latest = *versions.iter().max().context("there are no fixtures")?;
    let mut trials = additions::tests();
    for kind in Kind::ALL {
        for &version in &versions {
            trials.push(on(
                kind,
                &format!("format_{version}_is_read_and_written"),
                async move || {
                    store::is_read_and_written(kind, version, &read(version, &file_name(kind))?)
                        .await
                },
            ));
        }
        trials.push(on(kind, "a_new_store_has_the_latest_format", async move || {
            store::is_made_like(kind, &read(latest, &file_name(kind))?).await
        }));
        let newer =
            async move || store::a_newer_namespace_is_refused_untouched(kind, latest + 1).await;
        trials.push(on(kind, "a_newer_namespace_is_refused_untouched", newer));
    }
    trials.push(on(Kind::ZooKeeper, "a_key_keeps_its_guard", zookeeper::a_key_keeps_its_guard));
    for version in versions {
        let name = format!("an_export_of_format_{version}_is_imported");
        trials.push(on(Kind::Sqlite, &name, async move || {
            export::is_imported(&path(version, EXPORT)).await
        }));
    }
    let written = async move || export::is_made_like(&path(latest, EXPORT)).await;
    trials.push(on(Kind::Sqlite, "a_new_export_has_the_latest_format", written));
    Ok(trials)
}

fn makers(version: u32) -> Vec<Trial> {
    let dump = |kind| {
        on(kind, "make", async move || write(version, &file_name(kind), &store::make(kind).await?))
    };
    let export = async move || write(version, EXPORT, &export::make().await?);
    Kind::ALL.map(dump).into_iter().chain([on(Kind::Sqlite, "make_export", export)]).collect()
}

/// The body runs beside the runtime's threads, so it may block on a server while clients go on.
fn on(kind: Kind, name: &str, body: impl AsyncFnOnce() -> Result<()> + Send + 'static) -> Trial {
    let mut needs = vec![kind.need()];
    match kind {
        Kind::Postgres => needs.push(Need::new("pg_dump", kind.program("pg_dump").map(drop))),
        Kind::Etcd => needs.extend([
            Need::feature("etcd", cfg!(feature = "etcd")),
            Need::new("etcdctl", kind.program("etcdctl").map(drop)),
        ]),
        _ => {}
    }
    trial(format!("{kind}::{name}"), needs, || {
        let limited = async { tokio::time::timeout(TIME_LIMIT, body()).await };
        tokio::runtime::Runtime::new()?.block_on(limited).context("the test ran out of time")?
    })
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/fixtures")
}

fn path(folder: impl Display, name: &str) -> PathBuf {
    fixtures().join(folder.to_string()).join(name)
}

fn file_name(kind: Kind) -> String {
    format!("{kind}.{}", if store::is_sql(kind) { "sql" } else { "jsonl" })
}

fn read(folder: impl Display, name: &str) -> Result<String> {
    let path = path(folder, name);
    fs::read_to_string(&path).with_context(|| path.display().to_string())
}

fn write(folder: impl Display, name: &str, content: &str) -> Result<()> {
    fs::create_dir_all(path(&folder, ""))?;
    let mut file = File::create_new(path(folder, name)).context("a fixture is never replaced")?;
    Ok(file.write_all(content.as_bytes())?)
}
