//! `rollkeep once`.

use std::{fs, io::Write};

use anyhow::{Result, ensure};
use rustix::process::Signal;

use crate::{Case, Shell, cases, shell::eventually};

pub const CASES: &[Case] = cases![
    one_of_three_runs_the_job_and_the_others_do_not_wait,
    a_failed_job_runs_again_until_it_succeeds,
];
pub const WITH_A_WRONG_CLOCK: &[Case] = cases![a_wrong_clock_costs_only_the_period_that_it_names];
pub const AFTER_AN_EXPIRY: &[Case] = cases![the_job_of_a_killed_runner_is_ended_and_runs_again];
pub const ANY_STORE: &[Case] =
    cases![a_runner_that_loses_its_lock_ends_the_job, a_period_needs_a_length];

/// The period is so long that no test sees the next one begin, except once a year.
const ONCE: &str = "rollkeep once /job --every 365d --";

fn one_of_three_runs_the_job_and_the_others_do_not_wait(shell: &Shell) -> Result<()> {
    let line = format!(
        "sh -c '{ONCE} sh -c \"echo ran >> runs; until [ -e go ]; do sleep 0.05; done\"
         echo $? >> statuses'"
    );
    let mut jobs = [shell.start(&line)?, shell.start(&line)?, shell.start(&line)?];
    eventually("two to end", || Ok(shell.read("statuses").lines().count() >= 2))?;
    fs::write(shell.path("go"), "")?;
    jobs.iter_mut().try_for_each(|job| job.ends_with(0))?;
    shell.prints(&format!("{ONCE} echo again; cat runs statuses"), "ran\n0\n0\n0\n")
}

fn a_failed_job_runs_again_until_it_succeeds(shell: &Shell) -> Result<()> {
    let note = "echo $ROLLKEEP_FENCING_TOKEN >> tokens; echo $ROLLKEEP_FENCE > fence";
    shell.run(7, &format!("{ONCE} sh -c '{note}; exit 7'"))?;
    shell.prints(&format!("{ONCE} sh -c '{note}; rollkeep put --fence /result done'"), "")?;
    shell.prints(&format!("{ONCE} false"), "")?;
    shell.fails(3, "ROLLKEEP_FENCE=$(cat fence) rollkeep put --fence /result late", &["held"])?;
    let tokens = shell.read("tokens").lines().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
    ensure!(tokens.len() == 2 && tokens[0] < tokens[1], "{tokens:?}");
    shell.prints("rollkeep get /result", "done")
}

fn a_wrong_clock_costs_only_the_period_that_it_names(shell: &Shell) -> Result<()> {
    let on = |day: &str| {
        format!(
            "TZ=UTC faketime -m --exclude-monotonic '{day} 12:00:00' \
             rollkeep once /job --every 1d -- printenv ROLLKEEP_PERIOD"
        )
    };
    shell.prints(&on("2030-01-01"), "21915\n")?;
    shell.prints(&on("2031-01-01"), "22280\n")?;
    shell.prints(&on("2030-01-01"), "")?;
    shell.prints(&on("2030-01-02"), "21916\n")?;
    shell.prints(&on("2031-01-01"), "")
}

fn the_job_of_a_killed_runner_is_ended_and_runs_again(shell: &Shell) -> Result<()> {
    let runner = shell.start(
        "rollkeep once /job --every 365d --set session-timeout=6s -- \
         sh -c 'sleep 600 & echo $! $$ > pids; echo running; wait'",
    )?;
    runner.shows("running")?;
    runner.signal(Signal::KILL)?;
    // The pause keeps the attempts from using a whole processor.
    shell.until(&format!("sleep 0.5; {ONCE} touch second; test -e second"))?;
    ensure!(shell.living("pids") == 0);
    shell.prints(&format!("{ONCE} echo third"), "")
}

fn a_runner_that_loses_its_lock_ends_the_job(shell: &Shell) -> Result<()> {
    let mut runner = shell.start(&format!("{ONCE} sh -c 'echo running; read line'"))?;
    runner.shows("running")?;
    shell.run(0, "rollkeep rm -r /job")?;
    runner.ends_with(3)?;
    ensure!(runner.stderr().contains("/job was lost"), "{}", runner.stderr());

    let mut next = shell.start(&format!("{ONCE} sh -c 'read line; echo $line'"))?;
    writeln!(next.stdin()?, "input")?;
    next.ends_with(0)?;
    next.shows("input")
}

fn a_period_needs_a_length(shell: &Shell) -> Result<()> {
    for every in ["", "--every 0", "--every 5", "--every soon"] {
        let refused = shell.run(2, &format!("rollkeep once /job {every} -- echo ran"))?;
        ensure!(refused.stderr().contains("--every") && refused.stdout().is_empty());
    }
    Ok(())
}
