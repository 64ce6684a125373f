//! `rollkeep verify`: runs the conformance suite against the configured store.

use clap::Args;
use futures::StreamExt;
use rollkeep::{Resolved, api::Setting};
use rollkeep_conformance::{Case, Report, Run, Target, Verdict, cases};
use serde::Serialize;
use serde_json::json;

use crate::{
    context::Context,
    error::{CliError, CliResult, print_message},
    escape::escape_controls,
    output::Output,
    signals::Signals,
};

#[derive(Args)]
pub struct Verify {
    /// Run only the cases whose names contain one of these texts, such as `locks`
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
    /// Skip the cases whose names contain this text
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// How many cases to run at the same time. Each opens a few sessions
    #[arg(long, short, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u8).range(1..))]
    jobs: u8,
    /// List the cases and the guarantee that each one tests, without connecting
    #[arg(long)]
    list: bool,
}

#[derive(Serialize)]
struct Row {
    name: &'static str,
    promise: &'static str,
    result: &'static str,
    reason: Option<String>,
    notes: Vec<String>,
    seconds: f64,
}

impl Verify {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let cases = self.selected_cases()?;
        if self.list {
            return list(&cases, &mut context.output).await;
        }
        let (config, store) = (context.config()?, context.resolve()?);
        let mut signals = Signals::catch()?;
        signals.unless_signalled(check_connection(&store)).await?;

        let mut run = rollkeep_conformance::run(Target::new(config), cases, self.jobs.into());
        let rows = signals.unless_signalled(print_reports(&mut run, &mut context.output)).await;
        if rows.is_err() {
            run.stop();
            signals.unless_signalled(wait_for_cleanup(run)).await?;
        }
        print_summary(store.plugin().name(), rows?, &mut context.output).await
    }

    fn selected_cases(&self) -> CliResult<Vec<Case>> {
        let matches =
            |case: &Case, words: &[String]| words.iter().any(|it| case.name().contains(it));
        let mut cases = cases();
        cases.retain(|case| self.filters.is_empty() || matches(case, &self.filters));
        cases.retain(|case| !matches(case, &self.skip));
        if cases.is_empty() {
            return Err(CliError::usage(
                "no case matches: run `rollkeep verify --list` to see their names",
            ));
        }
        Ok(cases)
    }
}

async fn list(cases: &[Case], output: &mut Output) -> CliResult {
    #[derive(Serialize)]
    struct Listed {
        name: &'static str,
        promise: &'static str,
    }
    let rows: Vec<_> =
        cases.iter().map(|it| Listed { name: it.name(), promise: it.promise() }).collect();
    output.table(&rows, ["CASE", "PROMISE"], |it| [it.name, it.promise].map(String::from)).await
}

/// Fails early if the store cannot be used, so that the error is not repeated for every case.
///
/// It opens a session through the plugin, because a `Client` would write its record into the
/// deployment's own namespace.
async fn check_connection(store: &Resolved) -> CliResult {
    store.warnings().iter().for_each(print_message);
    let deadline = store.settings().duration(&Setting::CONNECTION_TIMEOUT)?;
    let open_and_close = async { store.plugin().open(store.settings()).await?.close().await };
    let timed_out = |_| CliError::failed(format!("the store did not answer within {deadline:?}"));
    Ok(tokio::time::timeout(deadline, open_and_close).await.map_err(timed_out)??)
}

/// Prints the result of each case when that case ends.
async fn print_reports(run: &mut Run, output: &mut Output) -> CliResult<Vec<Row>> {
    let mut rows = Vec::new();
    while let Some(report) = run.next().await {
        let row = Row::from(report);
        if !output.is_json {
            output.line(format!("{:<7} {:>5.1}s  {}", row.result, row.seconds, row.name)).await?;
            let promise = (row.result == FAILED).then(|| format!("promise: {}", row.promise));
            let details = promise.iter().chain(&row.reason).chain(&row.notes);
            for line in details.flat_map(|text| text.lines()) {
                output.line(format!("{:18}{}", "", escape_controls(line))).await?;
            }
            output.flush().await?;
        }
        rows.push(row);
    }
    Ok(rows)
}

/// Waits for the cancelled cases to remove their scratch namespaces.
async fn wait_for_cleanup(mut run: Run) -> CliResult {
    while let Some(report) = run.next().await {
        if let Verdict::Failed(why) = report.verdict {
            print_message(format!("{}: {why}", report.name));
        }
    }
    Ok(())
}

async fn print_summary(backend: &str, mut rows: Vec<Row>, output: &mut Output) -> CliResult {
    let count = |result| rows.iter().filter(|row| row.result == result).count();
    let [passed, failed, skipped] = [PASSED, FAILED, SKIPPED].map(count);
    if output.is_json {
        rows.sort_by_key(|row| row.name);
        let all = json!({
            "backend": backend, "passed": passed, "failed": failed, "skipped": skipped, "cases": rows,
        });
        output.json(&all).await?;
    } else {
        let totals = format!("\n{backend}: {passed} passed, {failed} failed, {skipped} skipped");
        output.line(totals).await?;
    }
    output.flush().await?;
    match (passed, failed) {
        (0, 0) => Err(CliError::answer_is_no("every case was skipped, so nothing was tested")),
        (_, 0) => Ok(()),
        _ => Err(CliError::answer_is_no(format!("{failed} of {} cases failed", rows.len()))),
    }
}

const PASSED: &str = "passed";
const FAILED: &str = "failed";
const SKIPPED: &str = "skipped";

impl From<Report> for Row {
    fn from(Report { name, promise, verdict, elapsed, notes, .. }: Report) -> Self {
        let (result, reason) = match verdict {
            Verdict::Passed => (PASSED, None),
            Verdict::Failed(why) => (FAILED, Some(why)),
            Verdict::Skipped(why) => (SKIPPED, Some(why)),
        };
        Self { name, promise, result, reason, notes, seconds: elapsed.as_secs_f64() }
    }
}
