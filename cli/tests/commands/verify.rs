//! `verify`.

use anyhow::{Result, ensure};
use rustix::process::Signal;

use crate::{Case, cases, shell::Shell};

pub const CASES: &[Case] = cases![verify_leaves_the_store_as_it_was];
pub const ANY_STORE: &[Case] = cases![
    verify_reports_as_json,
    verify_fails_when_nothing_can_run,
    a_stopped_verify_removes_its_keys,
];

fn verify_leaves_the_store_as_it_was(sh: &Shell) -> Result<()> {
    sh.run(0, "rollkeep put /ours kept")?;
    let before = sh.run(0, "rollkeep ls -rl /")?.stdout();
    let verify = sh.run(
        0,
        "rollkeep verify tree::only_a_leaf the_revision_can_be_raised faults::a_lost_reply_leaves_no",
    )?;
    let table = verify.stdout();
    ensure!(verify.stderr().is_empty(), verify.stderr());
    ensure!(table.ends_with(": 3 passed, 0 failed, 0 skipped\n"), table);
    sh.prints("rollkeep ls -rl /", &before)
}

fn verify_reports_as_json(sh: &Shell) -> Result<()> {
    // A bare `memory:` would give each of a case's clients a store of its own.
    let report = sh.json("rollkeep --url memory: --json verify writes::versions_ --skip never")?;
    let case = &report["cases"][0];
    ensure!(report["backend"] == "memory" && report["passed"] == 1, "{report}");
    ensure!(case["name"] == "writes::versions_rise" && case["result"] == "passed", "{report}");
    Ok(())
}

fn verify_fails_when_nothing_can_run(sh: &Shell) -> Result<()> {
    sh.fails(2, "rollkeep verify no-such-case", &["no case matches"])?;
    sh.fails(2, "rollkeep --url sqlite:no/such/folder.db verify", &["folder.db"])?;
    let too_deep = sh.run(1, "rollkeep --set namespace=1/2/3/4/5/6/7/8 verify versions_rise")?;
    let table = too_deep.stdout();
    ensure!(table.contains("no room") && table.contains("0 passed, 1 failed"), table);
    Ok(())
}

fn a_stopped_verify_removes_its_keys(sh: &Shell) -> Result<()> {
    let mut verify = sh.start("rollkeep verify heartbeats_keep_an_idle_session")?;
    sh.until("rollkeep ls -r / | grep -q '^/rollkeep-verify/.*/member$'")?;
    verify.signal(Signal::TERM)?;
    verify.ends_with(143)?;
    sh.prints("rollkeep ls -r /", "")
}
