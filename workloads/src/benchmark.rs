use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::{
    StreamExt, TryStreamExt,
    future::try_join_all,
    stream::{self, BoxStream},
};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{timeout, timeout_at},
};

use crate::{BenchClient, Sample, VALUE, ValueStream, Workload};

const WRITERS: usize = 64;
/// An operation that takes longer is stuck.
const DEADLINE: Duration = Duration::from_secs(60);
const TIMED_OUT: &str = "an operation did not end within a minute";
const BATCH_SIZE: usize = 64;

/// Repeats one task's operation. Each item is the time that one repetition took.
type Timings = BoxStream<'static, Result<Duration>>;

/// A workload that is ready to run.
pub struct Benchmark {
    tasks: Vec<Timings>,
}

impl Benchmark {
    /// Prepares keys below `directory`. There must be [`Workload::sessions`] clients.
    pub async fn prepare(
        workload: Workload,
        directory: &str,
        clients: &[Arc<dyn BenchClient>],
    ) -> Result<Self> {
        ensure!(clients.len() == workload.sessions(), "{workload} has another number of sessions");
        let key = |name: &dyn fmt::Display| Arc::<str>::from(format!("{directory}/{name}"));
        let first = clients[0].clone();
        let tasks = match workload {
            Workload::Get => vec![reader(first, key(&0)).await?],
            Workload::Put | Workload::Sessions => {
                let numbered = clients.iter().enumerate();
                try_join_all(numbered.map(|(n, it)| writer(it.clone(), key(&n)))).await?
            }
            Workload::Writers => {
                try_join_all((0..WRITERS).map(|n| writer(first.clone(), key(&n)))).await?
            }
            Workload::Event => vec![event_latency(first, &*clients[1], key(&0)).await?],
            Workload::Lock | Workload::HandOff8 | Workload::HandOff80 => {
                try_join_all(clients.iter().map(|it| locker(it.clone(), key(&"lock")))).await?
            }
        };
        Ok(Self { tasks })
    }

    /// A benchmark with one task, which repeats `operation`.
    pub fn from_operation<F>(operation: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self { tasks: vec![repeat(operation)] }
    }

    /// Runs the first task's operation once, and returns the time that it took.
    pub async fn run_once(&mut self) -> Result<Duration> {
        timeout(DEADLINE, self.tasks[0].next())
            .await
            .context(TIMED_OUT)?
            .context("the operation has ended")?
    }

    /// Runs for a fifth of `window` to warm up, then counts the operations that end within
    /// `window`. If none does, the window is extended to the end of the first one.
    pub async fn run(self, window: Duration) -> Result<Sample> {
        let start = Instant::now() + window / 5;
        let (finished, mut times) = mpsc::channel(self.tasks.len());
        let mut tasks = JoinSet::new();
        for timings in self.tasks {
            tasks.spawn(run_task(timings, start, start + window, finished.clone()));
        }
        drop(finished);
        let (mut sample, mut first_late) = (Sample::new(window)?, None);
        let deadline = (start + window + DEADLINE).into();
        while let Some(batch) = timeout_at(deadline, times.recv()).await.context(TIMED_OUT)? {
            for (ended, time) in batch? {
                if ended < start + window {
                    sample.record(time, 1)?;
                } else {
                    first_late.get_or_insert((ended, time));
                }
            }
        }
        if let Some((ended, time)) = first_late.filter(|_| sample.count() == 0) {
            sample = Sample::new(ended - start)?;
            sample.record(time, 1)?;
        }
        Ok(sample)
    }
}

impl fmt::Debug for Benchmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Benchmark of {} tasks", self.tasks.len())
    }
}

/// When operations ended, and how long they took.
type Batch = Result<Vec<(Instant, Duration)>>;

/// Reports the operations that end after `start`, up to the first that ends after `end`.
async fn run_task(mut timings: Timings, start: Instant, end: Instant, report: mpsc::Sender<Batch>) {
    let all = async {
        let mut batch = Vec::new();
        while let Some(time) = timings.try_next().await? {
            let now = Instant::now();
            batch.extend((now >= start).then_some((now, time)));
            if now >= end {
                break;
            }
            if batch.len() == BATCH_SIZE {
                report.send(Ok(std::mem::take(&mut batch))).await?;
            }
        }
        Ok(batch)
    };
    let _ = report.send(all.await).await;
}

fn repeat<F>(operation: impl FnMut() -> F + Send + 'static) -> Timings
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let timed = async |operation: F| {
        let began = Instant::now();
        operation.await.map(|()| began.elapsed())
    };
    stream::repeat_with(operation).then(timed).boxed()
}

async fn reader(client: Arc<dyn BenchClient>, key: Arc<str>) -> Result<Timings> {
    client.prepare(&key).await?;
    Ok(repeat(move || {
        let (client, key) = (client.clone(), key.clone());
        async move {
            ensure!(client.get(&key).await?.len() == VALUE.len(), "{key} has another value");
            Ok(())
        }
    }))
}

async fn writer(client: Arc<dyn BenchClient>, key: Arc<str>) -> Result<Timings> {
    client.prepare(&key).await?;
    let mut values = distinct_values();
    Ok(repeat(move || {
        let (client, key, value) = (client.clone(), key.clone(), values());
        async move { client.put(&key, &value).await }
    }))
}

/// Takes the lock once before the measurement, to open the connections that waiting needs.
async fn locker(client: Arc<dyn BenchClient>, key: Arc<str>) -> Result<Timings> {
    timeout(DEADLINE, client.lock_and_release(&key)).await.context(TIMED_OUT)??;
    Ok(repeat(move || {
        let (client, key) = (client.clone(), key.clone());
        async move { client.lock_and_release(&key).await }
    }))
}

async fn event_latency(
    writer: Arc<dyn BenchClient>,
    reader: &dyn BenchClient,
    key: Arc<str>,
) -> Result<Timings> {
    writer.prepare(&key).await?;
    let received = reader.watch_values(&key).await?;
    let mut values = distinct_values();
    let step = move |mut received: ValueStream| {
        let (writer, key, value) = (writer.clone(), key.clone(), values());
        async move {
            let began = Instant::now();
            let receive = async {
                while received.try_next().await?.context("the subscription ended")? != value[..] {}
                anyhow::Ok(began.elapsed())
            };
            let ((), time) = tokio::try_join!(writer.put(&key, &value), receive)?;
            Ok(Some((time, received)))
        }
    };
    Ok(stream::try_unfold(received, step).boxed())
}

/// MySQL does not write a row that has not changed, so no value is written twice in a row.
fn distinct_values() -> impl FnMut() -> [u8; VALUE.len()] {
    let mut count = 0_u64;
    move || {
        count += 1;
        let mut value = VALUE;
        value[..8].copy_from_slice(&count.to_be_bytes());
        value
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering};

    use super::*;

    const WINDOW: Duration = Duration::from_millis(10);

    #[tokio::test]
    async fn an_operation_that_outlasts_the_window_still_counts() {
        let slow = || async {
            tokio::time::sleep(5 * WINDOW).await;
            Ok(())
        };
        let sample = Benchmark::from_operation(slow).run(WINDOW).await.unwrap();
        assert_eq!(sample.count(), 1);
        assert!(sample.milliseconds(0.5) >= 50.0 && sample.rate() < 25.0, "{sample:?}");
    }

    #[tokio::test]
    async fn a_failed_operation_fails_the_trial() {
        let count = AtomicU64::new(0);
        let third_fails = move || {
            let is_third = count.fetch_add(1, Ordering::Relaxed) == 2;
            async move { if is_third { Err(anyhow::anyhow!("third")) } else { Ok(()) } }
        };
        let error =
            Benchmark::from_operation(third_fails).run(Duration::from_secs(60)).await.unwrap_err();
        assert_eq!(error.to_string(), "third");
    }
}
