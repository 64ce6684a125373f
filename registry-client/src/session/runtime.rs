//! The tokio runtime on which a client's tasks run: the application's, or one on a thread of its
//! own.

use std::{future::poll_fn, io, pin::pin, sync::mpsc, thread};

use rollkeep_api::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::TaskTracker;

const THREAD_NAME: &str = "rollkeep-client";

/// A runtime, and the tasks that one client has on it.
#[derive(Clone)]
pub(super) struct ClientRuntime {
    pub(super) handle: Handle,
    /// The client's own thread ends once this is closed and empty.
    pub(super) tasks: TaskTracker,
    pub(super) has_own_thread: bool,
}

impl ClientRuntime {
    /// The runtime that the caller is on.
    pub(super) fn of_caller() -> Result<Self> {
        let message = "there is no tokio runtime: connect inside one, or set own-thread=true";
        let handle = Handle::try_current().map_err(|_| Error::new(ErrorKind::Config, message))?;
        Ok(Self { handle, tasks: TaskTracker::new(), has_own_thread: false })
    }

    /// A new runtime, on a new thread.
    pub(super) fn on_own_thread() -> Result<Self> {
        let tasks = TaskTracker::new();
        let handle = start_thread(tasks.clone()).map_err(|cause| {
            Error::new(ErrorKind::Config, "cannot start the thread that own-thread asks for")
                .with_source(cause)
        })?;
        Ok(Self { handle, tasks, has_own_thread: true })
    }

    /// Whether code that the application polls should use the timers of the runtime that it is
    /// polled on. If not, there may be no such runtime.
    pub(super) fn uses_callers_runtime(&self) -> bool {
        !self.has_own_thread && Handle::try_current().is_ok()
    }

    /// Runs `work` where tokio's timers and sockets can be used, whichever thread calls it.
    ///
    /// A timer panics if it is polled after its runtime has shut down. So `work` must check that
    /// the client has not ended before it polls one. The client's own thread then keeps running
    /// until `work` returns.
    pub(super) fn run_in_context<T>(&self, work: impl FnOnce() -> T) -> T {
        // Entering a runtime panics while a thread that is ending drops its thread-local values.
        let is_thread_ending =
            || Handle::try_current().is_err_and(|it| it.is_thread_local_destroyed());
        if self.uses_callers_runtime() || is_thread_ending() {
            return work();
        }
        let (_keeps_the_thread, _entered) = (self.tasks.token(), self.handle.enter());
        work()
    }

    /// Applies [`Self::run_in_context`] to each poll of a future.
    pub(super) async fn poll_in_context<F: Future>(&self, future: F) -> F::Output {
        let mut future = pin!(future);
        poll_fn(|cx| self.run_in_context(|| future.as_mut().poll(cx))).await
    }
}

fn start_thread(tasks: TaskTracker) -> io::Result<Handle> {
    // The thread starts first and is sent the runtime. If starting it failed with the runtime
    // already built, the runtime would be dropped here, which panics in async code.
    let (sender, receiver) = mpsc::sync_channel::<Runtime>(1);
    thread::Builder::new().name(THREAD_NAME.to_owned()).spawn(move || {
        if let Ok(runtime) = receiver.recv() {
            runtime.block_on(tasks.wait());
        }
    })?;
    let runtime = Builder::new_current_thread().enable_all().thread_name(THREAD_NAME).build()?;
    let handle = runtime.handle().clone();
    let _ = sender.send(runtime);
    Ok(handle)
}
