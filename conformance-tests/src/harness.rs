//! The cases as tests of `cargo test` and nextest.

use std::{
    error::Error,
    process::ExitCode,
    sync::{Arc, OnceLock},
};

use libtest_mimic::{Arguments, Completion, Trial};

use crate::{CASES_AT_ONCE, Case, Target, Verdict, cases};

type Made = Result<Target, Box<dyn Error + Send + Sync>>;

/// Runs each case as a named test. Call it from the `main` of a test with `harness = false`.
///
/// It calls `target` once, when the first case starts. So listing the tests does not start a server.
/// If every selected case is skipped, the run fails.
pub fn main(target: impl Fn() -> Made + Send + Sync + 'static) -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(CASES_AT_ONCE);
    let conclusion = libtest_mimic::run(&arguments, trials("", target));
    // nextest runs each test in a process of its own, and itself fails a run that has none.
    if conclusion.num_passed == 0
        && conclusion.num_ignored > 0
        && std::env::var_os("NEXTEST").is_none()
    {
        eprintln!("error: no case passed, because every selected case was skipped");
        return ExitCode::FAILURE;
    }
    conclusion.exit_code()
}

/// For this project's own test binaries, which have several targets. Not part of the API.
#[doc(hidden)]
pub fn trials(prefix: &str, make: impl Fn() -> Made + Send + Sync + 'static) -> Vec<Trial> {
    let lazy = Arc::new((OnceLock::new(), make));
    let trial = |case: Case| {
        let (name, lazy) = (format!("{prefix}{}", case.name()), lazy.clone());
        Trial::ignorable_test(name.clone(), move || {
            let target = lazy.0.get_or_init(&lazy.1).as_ref();
            let report =
                case.run(target.map_err(|why| format!("cannot create the target: {why:#}"))?);
            match &report.verdict {
                Verdict::Passed => {
                    report.notes.iter().for_each(|note| eprintln!("{name}: {note}"));
                    Ok(Completion::Completed)
                }
                Verdict::Skipped(reason) => Ok(Completion::ignored_with(reason)),
                Verdict::Failed(_) => Err(report.into()),
            }
        })
    };
    let mut cases = cases();
    // Last, where the next target's cases can run while they wait for their turns.
    cases.sort_by_key(|case| case.stalls);
    cases.into_iter().map(trial).collect()
}
