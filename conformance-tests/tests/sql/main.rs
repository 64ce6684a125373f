//! The SQL back ends in the deployments that users have, and what can only be seen inside SQL.

mod accounts;
mod checks;
mod commits;
mod cost;
mod dumps;
mod emptied;
mod expiry;
mod failover;
mod full_server;
mod history;
mod large_cluster;
mod locations;
mod log;
mod logins;
mod notifications;
mod outages;
mod pooler;
mod read_only;
mod routines;
mod sessions;
mod settings;
mod sharing;
mod single_statement;
mod site;
mod sqlite_files;
mod sqlite_urls;
mod stale_copies;
mod stalls;
mod tables;
mod tls;
mod ttl;
mod upgrade;
mod wake_up;
mod warnings;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use rollkeep_conformance::{Target, cases, trials};
use rollkeep_test_servers::{Kind, Need, Trial, run_at_once, trial};

const ALL: &[Kind] = &[Kind::Sqlite, Kind::Postgres, Kind::MariaDb, Kind::MySql];
const SERVERS: &[Kind] = &[Kind::Postgres, Kind::MariaDb, Kind::MySql];
const MYSQLS: &[Kind] = &[Kind::MariaDb, Kind::MySql];
const MYSQL: &[Kind] = &[Kind::MySql];
const MARIADB: &[Kind] = &[Kind::MariaDb];
const POSTGRES: &[Kind] = &[Kind::Postgres];
const SQLITE: &[Kind] = &[Kind::Sqlite];

const TESTS_AT_ONCE: usize = 6;
const TIME_LIMIT: Duration = Duration::from_secs(240);

fn main() -> ExitCode {
    let topics = [
        accounts::tests(),
        commits::tests(),
        cost::tests(),
        dumps::tests(),
        emptied::tests(),
        failover::tests(),
        full_server::tests(),
        history::tests(),
        large_cluster::tests(),
        locations::tests(),
        log::tests(),
        logins::tests(),
        notifications::tests(),
        outages::tests(),
        pooler::tests(),
        expiry::tests(),
        read_only::tests(),
        routines::tests(),
        sessions::tests(),
        settings::tests(),
        sharing::tests(),
        single_statement::tests(),
        sqlite_files::tests(),
        sqlite_urls::tests(),
        stale_copies::tests(),
        stalls::tests(),
        tables::tests(),
        tls::tests(),
        ttl::tests(),
        upgrade::tests(),
        wake_up::tests(),
    ];
    run_at_once(TESTS_AT_ONCE, topics.into_iter().flatten().collect())
}

/// Lists tests as `function: kinds`, with any further needs in brackets.
#[macro_export]
macro_rules! tests {
    ($($test:ident: $kinds:ident $([$need:expr])?,)*) => {{
        let topic = module_path!().trim_start_matches("sql::");
        let mut all = Vec::new();
        $(for &kind in $kinds {
            let name = format!("{kind}::{topic}::{}", stringify!($test));
            all.push($crate::on(name, vec![kind.need(), $($need)?], move || $test(kind)));
        })*
        all
    }};
}

/// The conformance suite, on a deployment.
fn whole_suite(name: &str, needs: &[Need], target: fn() -> Result<Target>) -> Vec<Trial> {
    let stand_in = |case: &str| Need::stand_in(&format!("{name}::{case}"), needs.to_vec());
    let stand_ins: Option<_> = cases().iter().map(|case| stand_in(case.name())).collect();
    stand_ins.unwrap_or_else(|| trials(&format!("{name}::"), move || Ok(target()?)))
}

/// The body runs beside the runtime's threads, so it may block on a server while clients go on.
fn on<Body: Future<Output = Result<()>>>(
    name: String,
    needs: Vec<Need>,
    body: impl FnOnce() -> Body + Send + 'static,
) -> Trial {
    trial(name, needs, || {
        let limited = async { tokio::time::timeout(TIME_LIMIT, body()).await };
        warnings::runtime()?.block_on(limited).context("the test ran out of time")?
    })
}
