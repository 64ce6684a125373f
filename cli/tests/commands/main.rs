//! The `rollkeep` binary, run as a user runs it.

mod bench;
mod copying;
mod incidents;
mod keys;
mod libpq;
mod locking;
mod manual;
mod mistakes;
mod offline;
mod old_servers;
mod operating;
mod processes;
mod released;
mod running_gateway;
mod scripts;
mod secrets;
mod serving;
mod shell;
mod signals;
mod verify;
mod watching;

use std::process::ExitCode;

use anyhow::Result;
use rollkeep_test_servers::{Kind, Need, Trial, run_at_once, trial};

use crate::shell::Shell;

type Case = (&'static str, fn(&Shell) -> Result<()>);

/// Names each function as a [`Case`].
macro_rules! cases {
    ($($case:ident),* $(,)?) => { &[$((stringify!($case), $case)),*] };
}
use cases;

fn main() -> ExitCode {
    let mut trials = Vec::new();
    for kind in Kind::ALL {
        let cases = [
            keys::CASES,
            watching::CASES,
            locking::CASES,
            mistakes::CASES,
            secrets::CASES,
            operating::CASES,
            verify::CASES,
            bench::CASES,
        ];
        trials.extend(cases.concat().into_iter().map(|case| on(kind, case, None)));
    }
    for kind in Kind::ALL.into_iter().filter(|kind| *kind != Kind::Sqlite) {
        trials.extend(processes::OVER_A_LINK.iter().map(|&case| on(kind, case, None)));
    }
    let any_store = [
        offline::CASES,
        processes::CASES,
        watching::ANY_STORE,
        operating::ANY_STORE,
        verify::ANY_STORE,
        bench::ANY_STORE,
    ]
    .concat();
    trials.extend(any_store.into_iter().map(|case| on(Kind::Sqlite, case, None)));
    trials.extend(
        signals::CASES.iter().map(|&case| on(Kind::Sqlite, case, Some(Need::program("ps")))),
    );
    let on_terminal = |&case| on(Kind::Sqlite, case, Some(Need::program("script")));
    trials.extend(
        processes::ON_A_TERMINAL
            .iter()
            .chain(signals::ON_A_TERMINAL)
            .chain(operating::ON_A_TERMINAL)
            .map(on_terminal),
    );
    trials.extend(old_servers::ON_ETCD.iter().map(|&case| on(Kind::Etcd, case, None)));
    trials.extend(libpq::CASES.iter().map(|&case| on(Kind::Postgres, case, None)));
    let speaks_zookeeper = || Some(feature(Kind::ZooKeeper));
    for kind in Kind::ALL {
        trials.extend(serving::CASES.iter().map(|&case| on(kind, case, speaks_zookeeper())));
    }
    trials
        .extend(serving::ANY_STORE.iter().map(|&case| on(Kind::Sqlite, case, speaks_zookeeper())));
    let with_zookeeper =
        |&case| on(Kind::Sqlite, case, [feature(Kind::ZooKeeper), Kind::ZooKeeper.need()]);
    trials.extend(copying::CASES.iter().map(with_zookeeper));
    trials.extend(incidents::trials());
    trials.extend(scripts::trials());
    trials.extend(manual::trials());
    trials.push(serving::guide::trial());
    trials.extend(released::trials());
    run_at_once(3, trials)
}

fn on(kind: Kind, (name, case): Case, more: impl IntoIterator<Item = Need>) -> Trial {
    let needs = [feature(kind), kind.need()].into_iter().chain(more);
    trial(format!("{kind}::{name}"), needs, move || case(&Shell::new(kind, name)?))
}

/// That the binary has this store's back end.
fn feature(kind: Kind) -> Need {
    match kind {
        Kind::Sqlite => Need::feature("sqlite", cfg!(feature = "sqlite")),
        Kind::Postgres => Need::feature("postgres", cfg!(feature = "postgres")),
        Kind::MariaDb | Kind::MySql => Need::feature("mysql", cfg!(feature = "mysql")),
        Kind::ZooKeeper => Need::feature("zookeeper", cfg!(feature = "zookeeper")),
        Kind::Etcd => Need::feature("etcd", cfg!(feature = "etcd")),
    }
}
