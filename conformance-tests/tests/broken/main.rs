//! Tests of the suite itself: each broken back end is failed by the case that names its fault.

mod flawed;

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use rollkeep::{Client, Config, Key, api::Depth};
use rollkeep_conformance::{CASES_AT_ONCE, Case, Report, Target, Verdict, cases, history::History};
use rollkeep_test_servers::{run_at_once, trial};

use crate::flawed::{Flaw, Flawed};

/// A flaw, the case that must fail it, and words that show it failed for that reason.
const CAUGHT: &[(Flaw, &str, &str)] = &[
    (Flaw::DropsAnEvent, "every_change_arrives_in_commit_order", "the next event"),
    (Flaw::ReordersEvents, "every_change_arrives_in_commit_order", "actual: \"added /a=y0\""),
    (Flaw::LeavesAGapAfterTheSnapshot, "nothing_falls_between_snapshot_and_events", "view differs"),
    (Flaw::WatchesByStringPrefix, "a_watch_stays_within_its_scope", "the snapshot"),
    (Flaw::ListsByStringPrefix, "a_listing_holds_exactly_the_descendants", "/ab/c"),
    (Flaw::ListsOnlyOnePage, "a_long_listing_is_whole", "the listing"),
    (Flaw::IgnoresCase, "keys_are_compared_byte_for_byte", "the value of \"E\""),
    (Flaw::StoresValuesAsText, "values_are_bytes", "the entry"),
    (Flaw::TakesEmptyForAbsent, "an_empty_value_is_a_value", "the value of /first"),
    (Flaw::ReadsStale, "reads_see_every_answered_commit", "the value after a put"),
    (Flaw::ReusesAVersion, "versions_never_repeat", "a version from before the delete"),
    (Flaw::AppliesHalfATransaction, "a_transaction_is_all_or_nothing", "after two refusals"),
    (Flaw::ChecksAndThenWrites, "conditions_hold_until_the_writes", "actual: 2"),
    (Flaw::ChecksAndThenWrites, "racing_compare_and_sets_lose_no_update", "the counter"),
    (Flaw::ChangesTheOwnerOnPut, "a_put_keeps_the_owner", "the owner after a put"),
    (Flaw::IgnoresFences, "a_deposed_holder_cannot_write", "a write under the old guard"),
    (Flaw::IgnoresTheClientsRecord, "a_late_request_changes_nothing", "after the late request"),
    (Flaw::IgnoresTheClientsRecord, "a_late_request_makes_no_ticket", "after the late request"),
    (Flaw::NeverExpires, "a_silent_session_expires_in_time", "the key's removal"),
    (Flaw::ExpiresEarly, "a_session_lasts_its_whole_timeout", "how long the session lasted"),
    (Flaw::ConfirmsWithoutRenewing, "heartbeats_keep_an_idle_session", "the member's entry"),
    (Flaw::ConfirmsADeadSession, "a_dead_session_is_not_confirmed", "actual: success"),
    (Flaw::KeepsKeysAfterClose, "a_session_takes_only_its_own_keys_with_it", "the keys left"),
    (Flaw::HalvesATimeToLive, "the_time_that_is_left_can_be_read", "the time that is left"),
    (
        Flaw::IgnoresConditionsWithATimeToLive,
        "conditions_and_fences_hold_for_a_time_to_live",
        "creating the key again",
    ),
    (
        Flaw::IgnoresConditionsWithATimeToLive,
        "a_late_request_stores_no_time_to_live",
        "after the late request",
    ),
    (Flaw::IgnoresAnEviction, "an_evicted_client_loses_its_locks_and_keys_at_once", "the members"),
];

fn main() -> ExitCode {
    let caught = CAUGHT.iter().map(|&(flaw, name, words)| {
        trial(format!("{flaw:?}::{name}"), [], move || is_caught(flaw, name, words))
    });
    let frame = [
        trial("ReadsStale::random_faults_break_no_promise", [], a_history_shows_stale_reads),
        trial("a_declared_difference_is_skipped_with_its_reason", [], a_skip_has_its_reason),
        trial("a_stopped_run_leaves_the_store_as_it_was", [], a_stopped_run_leaves_nothing),
    ];
    run_at_once(CASES_AT_ONCE, caught.chain(frame).collect())
}

fn is_caught(flaw: Flaw, name: &str, words: &str) -> Result<()> {
    let control = play(Flaw::None, name)?;
    ensure!(control.verdict == Verdict::Passed, "without the flaw: {control}");
    let report = play(flaw, name)?;
    let Verdict::Failed(why) = &report.verdict else { bail!("not caught: {report}") };
    ensure!(why.contains(words), "failed for another reason: {report}");
    let text = report.to_string();
    ensure!([report.promise, "expected: ", "actual: "].iter().all(|it| text.contains(it)), text);
    Ok(())
}

fn a_history_shows_stale_reads() -> Result<()> {
    let report = play(Flaw::ReadsStale, "random_faults_break_no_promise")?;
    let Verdict::Failed(why) = &report.verdict else { bail!("not caught: {report}") };
    // Stale reads break several promises, and which shows first is a matter of timing.
    let kept = why.split_once("kept in ").and_then(|(_, rest)| rest.split_once(": "));
    let (path, _) = kept.with_context(|| format!("no history was kept: {report}"))?;
    let judged = History::load(path)?.check();
    std::fs::remove_file(path)?;
    ensure!(judged.is_err(), "the history that was kept passes: {report}");
    Ok(())
}

fn a_skip_has_its_reason() -> Result<()> {
    let report = play(Flaw::DeclaresMergedChanges, "every_change_arrives_in_commit_order")?;
    ensure!(matches!(&report.verdict, Verdict::Skipped(why) if why.contains("merge")), "{report}");
    Ok(())
}

#[tokio::main]
async fn a_stopped_run_leaves_nothing() -> Result<()> {
    let config = Config::from("memory:live?namespace=prod").without_environment();
    let tenant = Client::connect(config.clone()).await?;
    let _member = tenant.register("/member", "up").await?;
    let store = config.resolve()?;
    let (store, root) = (store.plugin().open(store.settings()).await?, Key::root());
    let before = store.list(&root, Depth::All).try_concat().await?;

    let chosen = ["heartbeats_keep_an_idle_session", "a_long_listing_is_whole", "versions_rise"];
    let chosen = chosen.map(find).into_iter().collect::<Result<_>>()?;
    let mut run = rollkeep_conformance::run(Target::new(config), chosen, 2);
    let first = run.next().await.context("no report")?;
    run.stop();
    let rest: Vec<_> = run.map(|report| report.verdict).collect().await;
    ensure!(first.verdict == Verdict::Passed, "{first}");
    ensure!(matches!(rest[..], [Verdict::Skipped(_)]), "after the stop: {rest:?}");
    let after = store.list(&root, Depth::All).try_concat().await?;
    ensure!(after == before, "before: {before:?}\nafter: {after:?}");
    Ok(())
}

fn play(flaw: Flaw, name: &str) -> Result<Report> {
    let config = Config::new().without_environment().plugin(Flawed::new(flaw)?);
    Ok(find(name)?.run(&Target::new(config)))
}

fn find(name: &str) -> Result<Case> {
    let is_named = |case: &Case| case.name().rsplit("::").next() == Some(name);
    cases().into_iter().find(is_named).with_context(|| format!("no case is named {name}"))
}
