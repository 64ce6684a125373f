//! Runs work in tasks that the client owns.
//!
//! An application may poll a call's future once and then keep it for ever. If that future held a
//! connection or a mutex, it would block every other call. So each call that reaches the store
//! goes through [`SessionManager::in_task`], and the application's future only waits for the result.

use std::{
    any::Any,
    future::poll_fn,
    panic::{AssertUnwindSafe, resume_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use futures::FutureExt;
use parking_lot::Mutex;
use rollkeep_api::{Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::Attempt;
use crate::session::{manager::SessionManager, state::ConnectionState};

/// Whether a call changes the store. That decides its error if it is cut short, and whether a
/// read-only client may make it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    Read,
    Write,
}

impl CallKind {
    /// The error for a call that was started, and that cannot finish for this reason.
    fn cut_short(self, reason: Error) -> Error {
        match self {
            Self::Read => reason,
            Self::Write => Error::new(ErrorKind::OutcomeUnknown, "the write may have been applied")
                .with_source(reason),
        }
    }
}

impl SessionManager {
    /// Runs background work until it is done or the client ends. Safe to call from `Drop`, on any
    /// thread.
    ///
    /// If the work panics, the client ends: the promise that the work was keeping no longer holds.
    pub(crate) fn spawn(self: &Arc<Self>, work: impl Future<Output: Send> + Send + 'static) {
        // A debug build would copy a large future on the stack for each wrapper around it.
        let (manager, work) = (self.clone(), Box::pin(work));
        let task = async move {
            let work = AssertUnwindSafe(work).catch_unwind();
            if let Some(Err(panic)) = manager.closing.run_until_cancelled(work).await {
                manager.end(panicked(&*panic));
            }
        };
        self.runtime.tasks.spawn_on(task, &self.runtime.handle);
    }

    /// Runs a call to its end, whether or not the returned future is polled again.
    ///
    /// Dropping the future drops the call before `drop` returns, so a cancelled write is known to
    /// be unconfirmed before the caller's next write starts. The call must return by itself when
    /// the client ends, because only the call knows whether its write was sent.
    pub(crate) fn in_task<T: Send + 'static>(
        &self,
        kind: CallKind,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> impl Future<Output = Result<T>> {
        // Boxing the call at once keeps it out of the application's future, which stays small.
        self.run_in_task(kind, Box::pin(call))
    }

    async fn run_in_task<T: Send + 'static>(
        &self,
        kind: CallKind,
        mut call: Pin<Box<impl Future<Output = Result<T>> + Send + 'static>>,
    ) -> Result<T> {
        if kind == CallKind::Write {
            self.check_writable()?;
        }
        let runtime = &self.runtime.handle;
        // If the client is still open after this, its own thread runs until the task has started.
        let keeps_the_thread = self.runtime.tasks.token();
        if self.state() == ConnectionState::Closed {
            drop(keeps_the_thread);
            // The client's runtime may be gone, and a call on a closed client waits for nothing.
            return call.await;
        }
        // The first poll sends the request, so starting the task overlaps with the store's work.
        let first_poll = {
            let _runtime = runtime.enter();
            call.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        };
        if let Poll::Ready(result) = first_poll {
            return result;
        }
        let running = RunningCall::new(call, runtime);
        let task = self.runtime.tasks.spawn_on(running.driver().in_current_span(), runtime);
        drop(keeps_the_thread);
        let ended = tokio::select! {
            biased;
            ended = AbortOnDropHandle::new(task) => ended,
            reason = self.runtime_stands_still() => return Err(kind.cut_short(reason)),
        };
        if let Err(error) = ended
            && let Ok(panic) = error.try_into_panic()
        {
            resume_unwind(panic);
        }
        match running.take_result() {
            Some(result) => result,
            // Only the shutdown of its runtime stops the task early, and that ends the client too.
            None => Err(kind.cut_short(self.await_closed().await)),
        }
    }

    /// [`Self::retry`], [in a task](Self::in_task).
    pub(crate) async fn retry_in_task<T, F>(
        self: &Arc<Self>,
        kind: CallKind,
        call: impl FnMut(Attempt) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let manager = self.clone();
        self.in_task(kind, async move { manager.retry(call).await }).await
    }
}

/// The reason for which a client ends after a panic in one of its tasks.
pub(in crate::session) fn panicked(panic: &(dyn Any + Send)) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(ErrorKind::Closed, "a task of the client panicked").with_source(text)
}

/// A call that a task polls and that its caller owns. Aborting a task would drop the call only
/// some time later, which is why the two share it.
struct RunningCall<'a, F: Future> {
    stage: Arc<Mutex<Option<Stage<F>>>>,
    runtime: &'a Handle,
}

enum Stage<F: Future> {
    Running(Pin<Box<F>>),
    Finished(F::Output),
}

impl<'a, F: Future> RunningCall<'a, F> {
    fn new(call: Pin<Box<F>>, runtime: &'a Handle) -> Self {
        Self { stage: Arc::new(Mutex::new(Some(Stage::Running(call)))), runtime }
    }

    /// Polls the call until it has finished or was dropped.
    fn driver(&self) -> impl Future<Output = ()> + use<F> {
        let stage = self.stage.clone();
        poll_fn(move |cx| {
            let mut stage = stage.lock();
            if let Some(Stage::Running(call)) = &mut *stage {
                *stage = Some(Stage::Finished(ready!(call.as_mut().poll(cx))));
            }
            Poll::Ready(())
        })
    }

    fn take_result(self) -> Option<F::Output> {
        match self.stage.lock().take_if(|stage| matches!(stage, Stage::Finished(_))) {
            Some(Stage::Finished(result)) => Some(result),
            _ => None,
        }
    }
}

impl<F: Future> Drop for RunningCall<'_, F> {
    fn drop(&mut self) {
        let stage = self.stage.lock().take();
        if let Some(stage) = stage {
            // A driver may need the runtime to give its connection back.
            let _runtime = self.runtime.enter();
            drop(stage);
        }
    }
}
