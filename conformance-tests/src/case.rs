use std::{
    panic::AssertUnwindSafe,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures::{FutureExt, future::LocalBoxFuture};
use rollkeep::api::Capabilities;
use tokio::runtime::{Builder, Runtime};
use tokio_util::sync::CancellationToken;

use crate::{Report, Target, Verdict, context::Context};

/// Most cases take a second, or two timeouts. This only ends one that hangs.
const USUAL_TIMEOUTS: u32 = 30;

/// Makes a [`Case`] named `group::function` from `async fn function(Context) -> Result<()>`.
macro_rules! case {
    ($group:literal, $function:ident, $promise:expr) => {
        $crate::Case::new(concat!($group, "::", stringify!($function)), $promise, |cx| {
            Box::pin($function(cx))
        })
    };
}
pub(crate) use case;

type Body = fn(Context) -> LocalBoxFuture<'static, Result<()>>;

/// One promise that a back end must keep, and the test for it.
#[derive(Debug, Clone)]
pub struct Case {
    name: &'static str,
    promise: &'static str,
    need: Option<Need>,
    timeouts: u32,
    pub(crate) stalls: bool,
    body: Body,
}

/// What a case needs of a store. Without it, the case is skipped.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Need {
    /// Watches that deliver every change, in commit order.
    EveryChange,
    /// Keys with a time to live.
    Ttl,
    /// A history of changes.
    History,
}

/// The error with which a case reports that it cannot run on this server, and why.
#[derive(Debug)]
pub(crate) struct Skip(pub(crate) String);

impl std::fmt::Display for Skip {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

impl Need {
    fn unmet(self, capabilities: Capabilities) -> Option<&'static str> {
        match self {
            Self::EveryChange => capabilities
                .merges_changes
                .then_some("the back end declares that its watches merge changes"),
            Self::Ttl => (!capabilities.has_ttl)
                .then_some("the back end declares no keys with a time to live"),
            Self::History => {
                (!capabilities.has_history).then_some("the back end declares no history")
            }
        }
    }
}

impl Case {
    /// Its name, such as `locks::waiters_are_served_oldest_first`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The promise, in one sentence.
    pub fn promise(&self) -> &'static str {
        self.promise
    }

    /// Runs the case in a temporary namespace, and then removes that namespace.
    ///
    /// This method blocks, and creates its own runtime. In async code, call it through
    /// `spawn_blocking`. If a case that must run alone is using the target, it waits for that one.
    pub fn run(&self, target: &Target) -> Report {
        self.run_until(target, &CancellationToken::new())
    }

    pub(crate) const fn new(name: &'static str, promise: &'static str, body: Body) -> Self {
        Self { name, promise, need: None, timeouts: USUAL_TIMEOUTS, stalls: false, body }
    }

    pub(crate) fn needs(self, need: Need) -> Self {
        Self { need: Some(need), ..self }
    }

    /// Sets the deadline, in multiples of [`Context::timeout`].
    pub(crate) fn within(self, timeouts: u32) -> Self {
        Self { timeouts, ..self }
    }

    /// Marks a case that holds requests in the proxy. One that is held inside an SQL transaction
    /// stalls every writer for seconds, which would fail the cases beside it.
    pub(crate) fn stalling(self) -> Self {
        Self { stalls: true, ..self }
    }

    pub(crate) fn run_until(&self, target: &Target, stop: &CancellationToken) -> Report {
        let is_alone = self.stalls && target.route.is_some();
        let _turn =
            (is_alone.then(|| target.turns.write()), (!is_alone).then(|| target.turns.read()));
        let start = Instant::now();
        let mut notes = Vec::new();
        let verdict = in_own_runtime(Context::new(target)).flatten().and_then(|cx| {
            let verdict = self.judge(&cx, stop);
            if verdict.is_err() {
                cx.note_seed();
            }
            notes = cx.take_notes();
            verdict
        });
        let verdict = verdict.unwrap_or_else(|why| Verdict::Failed(describe(&why)));
        Report { name: self.name, promise: self.promise, verdict, elapsed: start.elapsed(), notes }
    }

    fn judge(&self, cx: &Context, stop: &CancellationToken) -> Result<Verdict> {
        if let Some(reason) = self.need.and_then(|need| need.unmet(cx.capabilities())) {
            return Ok(Verdict::Skipped(reason.to_owned()));
        }
        let result = in_own_runtime(async {
            let result = stop.run_until_cancelled(self.play(cx)).await;
            cx.close_all().await;
            result
        })?;
        // The case's tasks ended with its runtime, so nothing writes to the namespace any more.
        let removed = in_own_runtime(cx.remove_namespace())?;
        if let (Some(Err(_)), Err(why)) = (&result, &removed) {
            cx.note(describe(why));
        }
        match result {
            Some(Err(why)) if why.is::<Skip>() => {
                removed.map(|()| Verdict::Skipped(why.to_string()))
            }
            Some(result) => result.and(removed).map(|()| Verdict::Passed),
            None => removed.map(|()| Verdict::Skipped("the run was stopped".to_owned())),
        }
    }

    async fn play(&self, cx: &Context) -> Result<()> {
        let deadline = cx.timeout() * self.timeouts;
        let body = AssertUnwindSafe((self.body)(cx.clone())).catch_unwind();
        match tokio::time::timeout(deadline, body).await {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied());
                Err(anyhow!("panicked: {}", text.unwrap_or("no message")))
            }
            Err(_) => Err(anyhow!("the case did not end within {deadline:?}")),
        }
    }
}

fn in_own_runtime<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime: Runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(Duration::from_secs(5));
    Ok(result)
}

/// The chain of causes, up to a Rollkeep error, whose text already holds its own.
fn describe(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        parts.push(cause.to_string());
        if cause.is::<rollkeep::api::Error>() {
            break;
        }
    }
    parts.join(": ")
}

#[cfg(test)]
mod tests {
    use std::{
        net::Ipv4Addr,
        sync::atomic::{AtomicUsize, Ordering::SeqCst},
    };

    use futures::StreamExt;

    use super::*;
    use crate::check::same;

    static RUNNING: AtomicUsize = AtomicUsize::new(0);

    /// How many cases run, just before this one ends.
    async fn running() -> usize {
        RUNNING.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_millis(100)).await;
        RUNNING.fetch_sub(1, SeqCst)
    }

    async fn is_alone(_: Context) -> Result<()> {
        same("the cases that run", running().await, 1)
    }

    async fn shares(_: Context) -> Result<()> {
        running().await;
        Ok(())
    }

    #[tokio::test]
    async fn a_stalling_case_has_the_store_to_itself() {
        let url = "memory:turns";
        let target = Target::new(url).with_address((Ipv4Addr::LOCALHOST, 0).into(), move |_| url);
        let (alone, other) = (case!("test", is_alone, "").stalling(), case!("test", shares, ""));
        let cases = [&other, &alone, &other, &alone, &other].map(Case::clone).into();
        let verdicts: Vec<_> = crate::run(target, cases, 5).map(|it| it.verdict).collect().await;
        assert_eq!(verdicts, vec![Verdict::Passed; 5]);
    }
}
