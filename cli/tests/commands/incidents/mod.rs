//! What an operator does during an incident: looks at the store, reads its history, removes a
//! stuck client, and follows the runbook.

mod ages;
pub mod eviction;
mod history;
mod looking;
mod runbook;
mod store_tools;

use anyhow::{Context, Result};
use rollkeep_test_servers::{Kind, Need, Trial, trial};

use crate::{Case, Shell, feature, shell::Job};

/// One of each kind of server. MySQL shares its back end with MariaDB.
const SERVERS: &[Kind] = &[Kind::Postgres, Kind::MariaDb, Kind::ZooKeeper, Kind::Etcd];
const SQL_SERVERS: &[Kind] = &[Kind::Postgres, Kind::MariaDb];
const STORES: &[Kind] = &[Kind::Sqlite, Kind::Postgres, Kind::MariaDb, Kind::ZooKeeper, Kind::Etcd];

pub fn trials() -> Vec<Trial> {
    let groups: [(&[Kind], &[Case]); 9] = [
        (STORES, ages::CASES),
        // The runbook and the released binary's tests evict clients on the other stores.
        (&[Kind::Postgres, Kind::ZooKeeper, Kind::Etcd], eviction::CASES),
        (&[Kind::Sqlite], eviction::ANY_STORE),
        (STORES, history::CASES),
        (SQL_SERVERS, history::ON_SQL),
        (STORES, looking::CASES),
        (SERVERS, looking::WITH_ACCOUNTS),
        (SQL_SERVERS, looking::ON_SQL),
        (SERVERS, runbook::CASES),
    ];
    let mut trials = Vec::new();
    for (kinds, cases) in groups {
        for &kind in kinds {
            for &(name, case) in cases {
                // Migrations go to SQLite, and `script` gives `top` a terminal.
                let needs =
                    [feature(kind), kind.need(), feature(Kind::Sqlite), Need::program("script")];
                let needs = needs.into_iter().chain(store_tools::need(kind));
                let run = move || case(&Shell::new(kind, name)?);
                trials.push(trial(format!("incidents::{kind}::{name}"), needs, run));
            }
        }
    }
    trials
}

fn is_sql(shell: &Shell) -> bool {
    !matches!(shell.server.kind(), Kind::ZooKeeper | Kind::Etcd)
}

/// Starts a client with this name that waits for the lock and then holds it until it reads a line.
/// Once it holds the lock, it saves its fence in the file `NAME.fence` and prints `held`.
fn contend(shell: &Shell, rollkeep: &str, name: &str, lock: &str) -> Result<Job> {
    let contender = shell.start(&format!(
        "{rollkeep} --set client-name={name} lock {lock} -- \
         sh -c 'echo $ROLLKEEP_FENCE > {name}.fence; echo held; read line'"
    ))?;
    shell.until(&format!("{rollkeep} locks {lock} | grep -qw {name}"))?;
    Ok(contender)
}

/// A column of the line that has this word, counted from 0 as `awk` would split the line.
fn column(table: &str, word: &str, index: usize) -> Result<String> {
    let mut lines = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let cell = lines.find(|words| words.contains(&word)).and_then(|it| it.get(index).copied());
    cell.map(str::to_owned).with_context(|| format!("no column {index} for {word} in\n{table}"))
}
