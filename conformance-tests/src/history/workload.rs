//! What each client does during a round.

use std::{collections::HashMap, pin::pin, time::Duration};

use anyhow::{Result, bail};
use fastrand::Rng;
use rollkeep::{Client, ErrorKind, Fence, FencingToken, Key, LockGuard, Transaction, api};
use tokio::time::{Instant, sleep, timeout};

use super::record::{
    Action, Call, CallResult, Hold, Increment, Recorder, Requirement, Stored, Time,
};

pub(super) const REGISTERS: &str = "/registers";
pub(super) const LOCK: &str = "/lock";
pub(super) const COUNTER: &str = "/counter";
const REGISTER_COUNT: u8 = 4;
/// Keeps a round's history small enough to check, however quick the store is.
const LONGEST_PAUSE_MS: u64 = 20;

pub(super) struct Worker<'a> {
    pub recorder: &'a Recorder,
    pub number: u32,
    pub client: &'a Client,
    pub rng: Rng,
}

impl Worker<'_> {
    /// Reads and writes a few keys that all clients share.
    pub(super) async fn use_registers(mut self, end: Instant) -> Result<()> {
        let mut last_read = HashMap::new();
        while Instant::now() < end {
            let key = register(self.rng.u8(..REGISTER_COUNT))?;
            match (self.rng.u8(..10), last_read.remove(&key).flatten()) {
                (0..6, Some(read)) => self.write(key, Requirement::Is(read), true).await?,
                (6, _) => self.write(key, Requirement::Nothing, true).await?,
                (7, _) => self.write(key, Requirement::Absent, true).await?,
                (8, _) => self.write(key, Requirement::Nothing, false).await?,
                _ => drop(last_read.insert(key.clone(), tolerate(self.get(key).await)?.flatten())),
            }
            self.pause().await;
        }
        Ok(())
    }

    /// Reads every register, so that the history ends with what the store holds.
    pub(super) async fn read_all(&self) -> Result<()> {
        for number in 0..REGISTER_COUNT {
            let key = register(number)?;
            if let Some(stored) = self.get(key.clone()).await? {
                self.recorder.history().final_registers.insert(key, stored);
            }
        }
        Ok(())
    }

    /// Increments the counter under the lock, and now and then with a fence that it has given up.
    pub(super) async fn use_lock(mut self, end: Instant) -> Result<()> {
        while Instant::now() < end {
            self.pause().await;
            let Some(guard) = self.contend().await? else { continue };
            // As text, a fence knows nothing of its guard, so only the store can refuse it.
            let (fence, token) = (guard.fence().to_string().parse()?, guard.token());
            let (recorder, client) = (self.recorder, self.number);
            let work = async {
                self.increment(&fence, token).await?;
                self.pause().await;
                anyhow::Ok(())
            };
            watching(recorder, client, &guard, work).await?;
            let was_lost = !guard.is_held();
            tolerate(guard.release().await)?;
            if was_lost || self.rng.u8(..4) == 0 {
                self.pause().await;
                self.increment(&fence, token).await?;
            }
        }
        Ok(())
    }

    /// Often gives up, because one disconnected waiter holds up the whole queue.
    async fn contend(&mut self) -> Result<Option<LockGuard>> {
        let time_limit = Duration::from_millis([0, 0, 50, 300, 2000][self.rng.usize(..5)]);
        Ok(tolerate(self.client.lock(LOCK).acquire_timeout(time_limit).await)?.flatten())
    }

    async fn increment(&self, fence: &Fence, token: FencingToken) -> Result<()> {
        let Some(read) = tolerate(self.client.get_json::<u64>(COUNTER).await)? else {
            return Ok(());
        };
        let (start, count) = (self.recorder.now(), read.unwrap_or(0) + 1);
        let write = Transaction::new().fenced(fence).put_json(COUNTER, &count);
        let result = self.client.commit(write).await;
        let answer = CallResult::of(&result);
        let increment = Increment { client: self.number, start, token, count, answer };
        self.recorder.history().increments.push(increment);
        tolerate(result).map(drop)
    }

    async fn get(&self, key: Key) -> api::Result<Option<Stored>> {
        let start = self.recorder.now();
        let found = self.client.get(&key).await?.as_ref().map(Stored::of).transpose()?;
        self.record(start, key, Action::Get(found));
        Ok(found)
    }

    /// Puts a new value, or else deletes the key.
    async fn write(&self, key: Key, only_if: Requirement, puts: bool) -> Result<()> {
        let (start, value) = (self.recorder.now(), puts.then(|| self.recorder.new_value()));
        let (client, text) = (self.client, value.map(|value| value.to_string()));
        let result = match (text, only_if) {
            (None, _) => client.delete(&key).await.map(|()| None),
            (Some(text), Requirement::Nothing) => client.put(&key, text).await.map(Some),
            (Some(text), Requirement::Absent) => client.create(&key, text).await.map(Some),
            (Some(text), Requirement::Is(read)) => {
                client.compare_and_set(&key, read.version, text).await.map(Some)
            }
        };
        let (answer, version) = (CallResult::of(&result), result.as_ref().ok().copied().flatten());
        self.record(start, key, Action::Write { only_if, value, answer, version });
        tolerate(result).map(drop)
    }

    fn record(&self, start: Time, key: Key, action: Action) {
        let call = Call { client: self.number, start, end: self.recorder.now(), key, action };
        self.recorder.add(call);
    }

    async fn pause(&mut self) {
        sleep(Duration::from_millis(self.rng.u64(..LONGEST_PAUSE_MS))).await;
    }
}

/// Does work under a lock, and records for how long the guard said that it was held.
async fn watching<T>(
    recorder: &Recorder,
    client: u32,
    guard: &LockGuard,
    work: impl Future<Output = T>,
) -> T {
    let start = recorder.now();
    let mut held_until = guard.is_held().then_some(start);
    let mut work = pin!(work);
    loop {
        let worked = timeout(Duration::from_millis(10), &mut work).await;
        let now = recorder.now();
        held_until = guard.is_held().then_some(now).or(held_until);
        if let Ok(result) = worked {
            let hold = held_until.map(|end| Hold { client, start, end, token: guard.token() });
            recorder.history().holds.extend(hold);
            return result;
        }
    }
}

fn register(number: u8) -> api::Result<Key> {
    Key::parse(&format!("{REGISTERS}/{number}"))
}

/// `None` for a failure that contention or a link fault explains. Other errors fail the test.
fn tolerate<T>(result: api::Result<T>) -> Result<Option<T>> {
    use ErrorKind::{ConditionFailed, Lost, OutcomeUnknown, Unavailable};
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) => match error.kind() {
            ConditionFailed | Lost | OutcomeUnknown | Unavailable => Ok(None),
            kind => bail!("a link fault is reported as one, but this is {kind:?}: {error}"),
        },
    }
}
