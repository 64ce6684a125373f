//! The driver's background tasks, run in one task that the connection owns and can end.

use std::{future::poll_fn, pin::pin, sync::Arc};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use spawns_core::{Spawn, Task};
use tokio_util::sync::CancellationToken;
use zookeeper_client::Client;

/// Runs a future, and returns the tasks that it asked `spawns` to start. Those tasks are not
/// started.
pub(crate) async fn catching_tasks<T>(
    future: impl Future<Output = T>,
) -> (T, Vec<BoxFuture<'static, ()>>) {
    struct Catcher(Mutex<Vec<BoxFuture<'static, ()>>>);
    impl Spawn for Catcher {
        fn spawn(&self, task: Task) {
            self.0.lock().push(task.future.into());
        }
    }
    let (catcher, mut future) = (Catcher(Mutex::default()), pin!(future));
    let output = poll_fn(|cx| {
        let _scope = spawns_core::enter(&catcher);
        future.as_mut().poll(cx)
    });
    (output.await, catcher.0.into_inner())
}

/// Runs the driver until its connection drops. The driver ends the session once every `Client` is
/// gone, so one is kept here until the session is meant to end.
pub(crate) async fn drive(
    tasks: Vec<BoxFuture<'static, ()>>,
    client: Client,
    end_requested: CancellationToken,
    stop_guard: StopGuard,
) {
    let mut state = client.state_watcher();
    // Kept outside `ended`, which would drop the driver as soon as it completes.
    let mut tasks = pin!(futures::future::join_all(tasks));
    let mut ended = pin!(async {
        tokio::select! {
            biased;
            _ = state.changed() => {}
            _ = &mut tasks => {}
        }
    });
    // Declared last, so that it is dropped before the driver is.
    let _stop_guard = stop_guard;
    if end_requested.run_until_cancelled(&mut ended).await.is_none() {
        drop(client);
        ended.await;
    }
}

/// When it is dropped, it marks the driver as stopped and the connection as broken.
pub(crate) struct StopGuard {
    pub is_driven: Arc<Mutex<bool>>,
    pub broken: CancellationToken,
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        *self.is_driven.lock() = false;
        self.broken.cancel();
    }
}
