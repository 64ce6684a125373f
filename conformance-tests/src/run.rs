use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, stream, stream::BoxStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{Case, Report, Target};

/// Runs cases from a program, `at_once` at a time. Returns a stream with a report for each case, in
/// the order in which they end.
///
/// Poll the stream inside a tokio runtime.
///
/// ```
/// use futures::StreamExt;
/// use rollkeep_conformance::{Target, Verdict, cases, run};
///
/// # #[tokio::main] async fn main() {
/// let first = cases().into_iter().take(1).collect();
/// let mut reports = run(Target::new("memory:example"), first, 8);
/// while let Some(report) = reports.next().await {
///     assert_eq!(report.verdict, Verdict::Passed, "{}: {report}", report.name);
/// }
/// # }
/// ```
pub fn run(target: Target, cases: Vec<Case>, at_once: usize) -> Run {
    let stop = CancellationToken::new();
    let (guard, stopped) = (stop.clone().drop_guard(), stop.clone().cancelled_owned());
    let running = stream::iter(cases).take_until(stopped).map(move |case| {
        let (target, stop) = (target.clone(), stop.clone());
        tokio::task::spawn_blocking(move || case.run_until(&target, &stop))
    });
    let reports = running
        .buffer_unordered(at_once.max(1))
        .map(|ended| ended.unwrap_or_else(|why| std::panic::resume_unwind(why.into_panic())));
    Run { reports: reports.boxed(), guard: Some(guard) }
}

/// The reports of a [`run`]. Dropping it stops the run.
#[must_use = "no case runs until this is polled"]
pub struct Run {
    reports: BoxStream<'static, Report>,
    guard: Option<DropGuard>,
}

impl Run {
    /// Stops the cases that are running, and starts no more. Each stopped case is reported as
    /// skipped, after its temporary namespace has been removed.
    pub fn stop(&mut self) {
        self.guard = None;
    }
}

impl Stream for Run {
    type Item = Report;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Report>> {
        self.reports.poll_next_unpin(cx)
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("is_stopped", &self.guard.is_none()).finish_non_exhaustive()
    }
}
