//! What scripts use: `once`, `group`, the busy status of `lock`, and a `rollkeep` inside another.

mod checks;
mod joining;
mod nesting;
mod observer;
mod once;
mod proxy;
mod watching;

use anyhow::{Result, ensure};
use rollkeep_test_servers::{Kind, Need, Trial, trial};

use crate::{Case, Shell, cases, feature};

const BUSY_LOCK: &[Case] = cases![a_busy_lock_can_have_a_status_of_its_own];

pub fn trials() -> Vec<Trial> {
    let on_every_store = [once::CASES, joining::CASES, watching::CASES, nesting::CASES].concat();
    let on_any_store = [
        BUSY_LOCK,
        once::ANY_STORE,
        joining::ANY_STORE,
        checks::ANY_STORE,
        watching::ANY_STORE,
        nesting::ANY_STORE,
    ]
    .concat();
    let mut trials = Vec::new();
    let mut add = |kinds: &[Kind], cases: &[Case], programs: &[&str]| {
        for &kind in kinds {
            trials.extend(cases.iter().map(|&case| on(kind, case, programs)));
        }
    };
    let networked: Vec<Kind> = Kind::ALL.into_iter().filter(|it| *it != Kind::Sqlite).collect();
    // These wait for a session to expire, so they start first. SQL's clients expire sessions, and
    // ZooKeeper's server does.
    add(&[Kind::ZooKeeper], watching::AFTER_AN_EXPIRY, &[]);
    add(&[Kind::Sqlite, Kind::ZooKeeper], once::AFTER_AN_EXPIRY, &[]);
    add(&[Kind::Postgres], joining::OVER_A_LINK, &[]);
    add(&Kind::ALL, &on_every_store, &[]);
    add(&Kind::ALL, once::WITH_A_WRONG_CLOCK, &["faketime"]);
    add(&networked, watching::OVER_A_LINK, &[]);
    add(&[Kind::Postgres], nesting::WITH_A_PASSWORD, &["ps"]);
    add(&[Kind::Sqlite], &on_any_store, &[]);
    add(&[Kind::Sqlite], proxy::CASES, &["nginx", "jq"]);
    trials
}

fn on(kind: Kind, (name, case): Case, programs: &[&str]) -> Trial {
    let programs = programs.iter().map(|program| Need::program(program));
    let needs = [feature(kind), kind.need()].into_iter().chain(programs);
    trial(format!("scripts::{kind}::{name}"), needs, move || case(&Shell::new(kind, name)?))
}

fn a_busy_lock_can_have_a_status_of_its_own(shell: &Shell) -> Result<()> {
    shell.run(1, "rollkeep lock /lock --timeout 0 -E 75 -- false")?;
    let holder = shell.start("rollkeep lock /lock -- sh -c 'echo held; exec sleep 600'")?;
    holder.shows("held")?;
    shell.fails(75, "rollkeep lock /lock --timeout 0 -E 75 -- echo ran", &["not acquired"])?;
    shell.fails(
        0,
        "rollkeep lock /lock --timeout 1s --busy-status 0 -- echo ran",
        &["within 1s"],
    )?;
    let refused = shell.run(2, "rollkeep lock /lock --timeout 0 -E 256 -- echo ran")?;
    ensure!(refused.stderr().contains("--busy-status") && refused.stdout().is_empty());
    Ok(())
}
