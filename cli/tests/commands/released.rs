//! The released `rollkeep` and the current one, together on one store.
//!
//! To add a case, write a function that takes a [`Pair`], and list it in [`CASES`]. It runs on every
//! store, and twice: each binary is once `first` and once `second`.

use std::{
    fs,
    io::Write,
    os::unix::fs::symlink,
    sync::atomic::{AtomicUsize, Ordering},
};

use anyhow::{Result, ensure};
use rollkeep_test_servers::{Kind, Need, Trial, released_binary, trial};
use rustix::process::Signal;

use crate::{Shell, cases, feature, incidents::eviction};

type PairCase = (&'static str, fn(&Pair) -> Result<()>);

const CASES: &[PairCase] = cases![
    a_lock_excludes_the_other_binary,
    a_change_wakes_the_other_binary,
    the_other_binary_expires_a_dead_session,
];

/// The cases in which `first` needs a command that the released binary does not have.
const CURRENT_FIRST: &[PairCase] = cases![a_released_client_can_be_evicted];

/// The two binaries on one store. `first` and `second` each start a command line in `shell`.
struct Pair {
    shell: Shell,
    first: String,
    second: String,
}

fn a_lock_excludes_the_other_binary(Pair { shell, first, second }: &Pair) -> Result<()> {
    let mut holder = shell.start(&format!(
        "{first} lock /lock -- sh -c '
            echo $ROLLKEEP_FENCING_TOKEN > token; echo $ROLLKEEP_FENCE > fence
            echo held; read line; touch finished'"
    ))?;
    holder.shows("held")?;
    shell.fails(1, &format!("{second} lock /lock --timeout 0 -- true"), &["not acquired"])?;
    let fenced_put = format!("ROLLKEEP_FENCE=$(cat fence) {second} put --fence /k v");
    shell.prints(&fenced_put, "")?;

    let mut waiter = shell.start(&format!(
        "{second} lock /lock -- sh -c '[ -e finished ] && [ $ROLLKEEP_FENCING_TOKEN -gt $(cat token) ]'"
    ))?;
    shell.until(&format!("{first} locks | grep -q waits"))?;
    writeln!(holder.stdin()?)?;
    holder.ends_with(0)?;
    waiter.ends_with(0)?;
    shell.fails(3, &fenced_put, &["no longer held"])
}

/// Shows that the watcher is woken, without measuring how long that takes:
///
/// - On PostgreSQL it cannot poll before the test's deadline.
/// - On MySQL and MariaDB it warns after three commits in a row that did not wake it.
/// - ZooKeeper and etcd send the changes, and the client never polls.
/// - SQLite has no wake-up, so there this shows only that the changes arrive.
fn a_change_wakes_the_other_binary(Pair { shell, first, second }: &Pair) -> Result<()> {
    const SIGNALS: &str = "--set wake-up=signal --set poll-interval=1h";
    // No setting turns off the poll that a listening client makes every 5 seconds. On this clock,
    // that poll comes after 500 seconds. Heartbeats are late too, so the timeout is long.
    const SLOW_CLOCK: &str =
        "env LD_PRELOAD=$(faketime -m -f +0 printenv LD_PRELOAD) FAKETIME='+0 x0.01'";
    let (writer, watcher) = match shell.server.kind() {
        Kind::Postgres => {
            // Check that the clock is slowed: this sleep must outlast its time limit.
            shell.run(124, &format!("timeout 2 {SLOW_CLOCK} sleep 0.2"))?;
            (first.clone(), format!("{SLOW_CLOCK} {second} {SIGNALS} --set session-timeout=1h"))
        }
        Kind::MariaDb | Kind::MySql => {
            (format!("{first} {SIGNALS}"), format!("{second} {SIGNALS}"))
        }
        Kind::Sqlite | Kind::ZooKeeper | Kind::Etcd => (first.clone(), second.clone()),
    };
    shell.prints(&format!("{writer} put /a/b 0"), "")?;
    let mut watch = shell.start(&format!("{watcher} watch /a"))?;
    let mut expected = String::from("added /a/b 0\nsynced\n");
    watch.shows(&expected)?;
    for (command, event) in [
        ("put /a/b 1", "updated /a/b 1\n"),
        ("put /a/c/d 2", "added /a/c/d 2\n"),
        ("put --if-absent /a/e 3", "added /a/e 3\n"),
        ("rm /a/b", "removed /a/b 1\n"),
        ("rm -r /a/c", "removed /a/c/d 2\n"),
    ] {
        shell.prints(&format!("{writer} {command}"), "")?;
        expected += event;
        watch.shows(&expected)?;
    }
    watch.signal(Signal::INT)?;
    watch.ends_with(0)?;
    let printed = (watch.stdout(), watch.stderr());
    ensure!(printed == (expected, String::new()), "the watcher printed {printed:?}");
    Ok(())
}

/// On SQL the clients expire sessions, so no process of `first` may be left after the kill. On
/// ZooKeeper and etcd the server does it, and `second` must notice.
fn the_other_binary_expires_a_dead_session(Pair { shell, first, second }: &Pair) -> Result<()> {
    let first = format!("{first} --set session-timeout=6s");
    let holder =
        shell.start(&format!("{first} lock /lock -- sh -c 'echo held; exec sleep 600'"))?;
    holder.shows("held")?;
    let mut waiter = shell.start(&format!("{second} lock /lock -- test -e killed"))?;
    let watch = shell.start(&format!("{second} watch /nodes"))?;
    let node = shell.start(&format!("{first} register /nodes/n1 up"))?;
    watch.shows("added /nodes/n1 up\n")?;
    shell.until(&format!("{second} locks | grep -q waits"))?;

    fs::write(shell.path("killed"), "")?;
    holder.signal(Signal::KILL)?;
    node.signal(Signal::KILL)?;
    watch.shows("removed /nodes/n1 up\n")?;
    waiter.ends_with(0)?;
    shell.prints(&format!("{second} ls -r"), "")
}

fn a_released_client_can_be_evicted(Pair { shell, first, second }: &Pair) -> Result<()> {
    eviction::evict_a_frozen_holder(shell, first, second)?;
    let [first, second] =
        [first, second].map(|it| format!("{it} --set namespace=${{REGISTRY_NAMESPACE}}_live"));
    eviction::evict_a_live_waiter(shell, &first, &second)
}

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for kind in Kind::ALL {
        for (order, binaries, more) in [
            ("released_first", ["./released-rollkeep", "rollkeep"], &[][..]),
            ("current_first", ["rollkeep", "./released-rollkeep"], CURRENT_FIRST),
        ] {
            for &(name, case) in CASES.iter().chain(more) {
                let released = Need::new("released", released_binary().map(drop));
                let mut needs = vec![feature(kind), kind.need(), released];
                needs.extend((kind == Kind::Postgres).then(|| Need::program("faketime")));
                let run = move || case(&Pair::new(kind, binaries)?);
                trials.push(trial(format!("released::{kind}::{name}::{order}"), needs, run));
            }
        }
    }
    trials
}

impl Pair {
    fn new(kind: Kind, binaries: [&str; 2]) -> Result<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("pair{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let shell = Shell::new(kind, &name)?;
        symlink(released_binary()?, shell.path("released-rollkeep"))?;
        // Each pair has its own tables. So the binary that connects first creates them, and no
        // client of another test can expire a session or send a wake-up.
        let [first, second] = binaries.map(|binary| match kind {
            Kind::ZooKeeper | Kind::Etcd => binary.to_owned(),
            _ => format!("{binary} --set table-prefix={name}_"),
        });
        Ok(Self { shell, first, second })
    }
}
