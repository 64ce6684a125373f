//! Concurrent clients under random faults, and the checks of what they saw.
//!
//! The case `history::random_faults_break_no_promise` runs one short round. These variables
//! change that:
//!
//! | variable | meaning |
//! |---|---|
//! | `ROLLKEEP_SOAK_SECONDS` | how long to go on, in rounds that are checked one by one |
//! | `ROLLKEEP_SEED` | the first round's seed; each later round adds one |
//!
//! A seed fixes each client's choices and faults, but not the timing between them. So a round that
//! fails also keeps its [`History`], in a file that the failure names.

mod check;
mod nemesis;
mod record;
mod round;
mod tally;
mod workload;

use std::{env, time::Duration};

use anyhow::{Context as _, Result, ensure};
use tokio::time::Instant;

use self::tally::Tally;
pub use self::{check::Violation, record::History};
use crate::{Case, case::case, context::Context};

const SOAK_SECONDS: &str = "ROLLKEEP_SOAK_SECONDS";
/// Long enough for one session to expire and return.
const TIMEOUTS_PER_ROUND: u32 = 3;
const MOST_IDLE_ROUNDS: usize = 3;
/// Leaves a round the time to recover and be checked.
const SPARE_TIMEOUTS: u32 = 60;

pub(crate) fn cases() -> Vec<Case> {
    let case = case!(
        "history",
        random_faults_break_no_promise,
        "Under random link faults, reads and writes are linearizable, a lock has one holder with \
         rising tokens, and subscriptions are complete and in order."
    );
    // A timeout is more than a second. A wrong number is reported when the case runs.
    let soak = soak_seconds().unwrap_or_default();
    vec![case.stalling().within(soak.saturating_add(SPARE_TIMEOUTS))]
}

async fn random_faults_break_no_promise(cx: Context) -> Result<()> {
    let end = Instant::now() + Duration::from_secs(soak_seconds()?.into());
    let mut seed = cx.random()?.get_seed();
    let mut tally = Tally::starting_at(seed);
    while Instant::now() < end || !tally.proves_something() {
        let is_hopeless = !tally.proves_something() && tally.rounds() >= MOST_IDLE_ROUNDS;
        ensure!(!is_hopeless, "too little succeeded to prove anything: {tally}");
        let (history, ending) = round::run(&cx, seed, TIMEOUTS_PER_ROUND * cx.timeout()).await;
        if let Err(violation) = ending.and_then(|()| history.judge()) {
            cx.note(format!("before this round: {tally}"));
            return Err(violation.context(keep(&history)));
        }
        tally.add(&history);
        seed = seed.wrapping_add(1);
    }
    cx.note(tally.to_string());
    Ok(())
}

/// Saves a history, and says how to find and repeat it.
fn keep(history: &History) -> String {
    let name = format!("rollkeep-history-{}-{:08x}.json", history.seed, fastrand::u32(..));
    let path = env::temp_dir().join(name);
    match history.save(&path) {
        Ok(()) => format!("with ROLLKEEP_SEED={}, kept in {}", history.seed, path.display()),
        Err(cause) => format!("with ROLLKEEP_SEED={}, not kept ({cause})", history.seed),
    }
}

fn soak_seconds() -> Result<u32> {
    let Ok(text) = env::var(SOAK_SECONDS) else { return Ok(0) };
    text.parse().with_context(|| format!("{SOAK_SECONDS} is not a number"))
}
