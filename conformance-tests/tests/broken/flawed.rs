//! The `memory` back end, with one thing wrong.

use std::{collections::HashMap, future::ready, sync::Mutex, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use rollkeep::{
    Config, Resolved,
    api::{
        Bytes, Capabilities, Change, Changes, Commit, Condition, Depth, Entry, Key, Origin,
        Outcome, Pages, Plugin, Registry, Result, Scope, Session, SessionId, Setting, Settings,
        TicketKind, Watch, Write, async_trait,
    },
};
use tokio::time::sleep;

/// Long enough for another task's write to get in.
const WINDOW: Duration = Duration::from_millis(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flaw {
    None,
    DeclaresMergedChanges,
    DropsAnEvent,
    ReordersEvents,
    LeavesAGapAfterTheSnapshot,
    WatchesByStringPrefix,
    ListsByStringPrefix,
    ListsOnlyOnePage,
    IgnoresCase,
    StoresValuesAsText,
    TakesEmptyForAbsent,
    ReadsStale,
    ReusesAVersion,
    AppliesHalfATransaction,
    ChecksAndThenWrites,
    ChangesTheOwnerOnPut,
    IgnoresFences,
    IgnoresTheClientsRecord,
    NeverExpires,
    ExpiresEarly,
    ConfirmsWithoutRenewing,
    ConfirmsADeadSession,
    KeepsKeysAfterClose,
    HalvesATimeToLive,
    IgnoresConditionsWithATimeToLive,
    IgnoresAnEviction,
}

pub struct Flawed {
    flaw: Flaw,
    memory: Resolved,
}

impl Flawed {
    pub fn new(flaw: Flaw) -> Result<Self> {
        Ok(Self { flaw, memory: Config::from("memory:").without_environment().resolve()? })
    }
}

#[async_trait]
impl Plugin for Flawed {
    fn name(&self) -> &'static str {
        "flawed"
    }

    fn capabilities(&self) -> Capabilities {
        let of_memory = self.memory.plugin().capabilities();
        match self.flaw {
            Flaw::DeclaresMergedChanges => of_memory.with_merged_changes(),
            _ => of_memory,
        }
    }

    async fn open(&self, given: &Settings) -> Result<Box<dyn Registry>> {
        let claimed = given.duration(&Setting::SESSION_TIMEOUT)?;
        let real = match self.flaw {
            Flaw::NeverExpires => claimed * 1000,
            Flaw::ExpiresEarly => claimed * 2 / 3,
            _ => claimed,
        };
        let mut settings = self.memory.settings().clone();
        settings.set(&Setting::SESSION_TIMEOUT, real.as_millis().to_string(), Origin::Program);
        let inner = self.memory.plugin().open(&settings).await?;
        Ok(Box::new(FlawedSession { flaw: self.flaw, inner, claimed, cache: Mutex::default() }))
    }
}

struct FlawedSession {
    flaw: Flaw,
    inner: Box<dyn Registry>,
    claimed: Duration,
    cache: Mutex<HashMap<Key, Entry>>,
}

impl FlawedSession {
    fn stored_key(&self, key: &Key) -> Result<Key> {
        match self.flaw {
            Flaw::IgnoresCase => Key::parse(&key.as_str().to_lowercase()),
            _ => Ok(key.clone()),
        }
    }

    async fn bent_write(&self, write: Write) -> Result<Write> {
        let Write::Put(key, value) = write else { return Ok(write) };
        let is_ephemeral = self.inner.get(&key).await?.is_some_and(|it| it.is_ephemeral());
        Ok(match self.flaw {
            Flaw::ChangesTheOwnerOnPut if is_ephemeral => Write::PutEphemeral(key, value),
            Flaw::StoresValuesAsText => {
                Write::Put(key, Bytes::from(String::from_utf8_lossy(&value).into_owned()))
            }
            _ => Write::Put(self.stored_key(&key)?, value),
        })
    }

    async fn bent_condition(&self, condition: Condition) -> Result<Option<Condition>> {
        let entry = self.inner.get(condition.key()).await?;
        let is_new = entry.is_some_and(|entry| entry.version == entry.created);
        Ok(match (self.flaw, condition) {
            (Flaw::IgnoresFences, it) if TicketKind::from_name(it.key().name()).is_some() => None,
            (Flaw::IgnoresTheClientsRecord, Condition::Exists(key))
                if key.as_str().contains("/.registry/clients/") =>
            {
                Some(Condition::Absent(key.join("never")?))
            }
            // As with a counter per key, which starts again when the key is created again.
            (Flaw::ReusesAVersion, Condition::Version(key, _)) if is_new => {
                Some(Condition::Exists(key))
            }
            (_, condition) => Some(condition),
        })
    }

    /// The snapshot with its marker, and the changes after it.
    async fn split_watch(&self, watch: Watch) -> Result<(Vec<Result<Change>>, Changes)> {
        let mut changes = self.inner.watch(watch).await?;
        let entries = changes.by_ref().take_while(|it| ready(!matches!(it, Ok(Change::Synced))));
        let mut snapshot: Vec<_> = entries.collect().await;
        snapshot.push(Ok(Change::Synced));
        Ok((snapshot, changes))
    }
}

#[async_trait]
impl Registry for FlawedSession {
    fn session(&self) -> Session {
        Session::new(self.inner.session().id, self.claimed)
    }

    async fn heartbeat(&self) -> Result<()> {
        match self.flaw {
            Flaw::ConfirmsWithoutRenewing => Ok(()),
            Flaw::ConfirmsADeadSession => self.inner.heartbeat().await.or(Ok(())),
            _ => self.inner.heartbeat().await,
        }
    }

    async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        let entry = self.inner.get(&self.stored_key(key)?).await?;
        Ok(match self.flaw {
            Flaw::TakesEmptyForAbsent => entry.filter(|entry| !entry.value.is_empty()),
            Flaw::ReadsStale => {
                entry.map(|it| self.cache.lock().unwrap().entry(key.clone()).or_insert(it).clone())
            }
            _ => entry,
        })
    }

    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a> {
        match self.flaw {
            Flaw::ListsOnlyOnePage => self.inner.list(under, depth).take(1).boxed(),
            Flaw::ListsByStringPrefix => stream::once(async move {
                let mut all = self.inner.list(&Key::root(), depth).try_concat().await?;
                all.retain(|entry| entry.key != *under && has_prefix(&entry.key, under));
                Ok(all)
            })
            .boxed(),
            _ => self.inner.list(under, depth),
        }
    }

    async fn commit(&self, given: Commit) -> Result<Outcome> {
        let mut commit = Commit::default();
        for condition in given.conditions {
            commit.conditions.extend(self.bent_condition(condition).await?);
        }
        for write in given.writes {
            commit.writes.push(self.bent_write(write).await?);
        }
        if self.flaw == Flaw::ChecksAndThenWrites {
            let check = Commit::new(std::mem::take(&mut commit.conditions), []);
            if let refusal @ Outcome::ConditionFailed(_) = self.inner.commit(check).await? {
                return Ok(refusal);
            }
            sleep(WINDOW).await;
        }
        let outcome = self.inner.commit(commit.clone()).await?;
        if let (Flaw::AppliesHalfATransaction, Outcome::TreeRule(index)) = (self.flaw, &outcome) {
            commit.writes.truncate(*index);
            self.inner.commit(commit).await?;
        }
        Ok(outcome)
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        if self.flaw == Flaw::WatchesByStringPrefix {
            let all = self.inner.watch(Watch::new(Key::root(), Scope::Tree)).await?;
            let matching = all.try_filter(move |change| match change {
                Change::Put(Entry { key, .. }) | Change::Delete(key) => {
                    ready(has_prefix(key, &watch.key))
                }
                Change::Synced => ready(true),
            });
            return Ok(matching.boxed());
        }
        let (snapshot, later) = self.split_watch(watch.clone()).await?;
        let later = match self.flaw {
            Flaw::DropsAnEvent => later
                .enumerate()
                .filter_map(|(index, it)| ready((index != 6).then_some(it)))
                .boxed(),
            Flaw::ReordersEvents => {
                later.chunks(2).flat_map(|pair| stream::iter(pair.into_iter().rev())).boxed()
            }
            Flaw::LeavesAGapAfterTheSnapshot => {
                sleep(WINDOW).await;
                self.split_watch(watch).await?.1
            }
            _ => later,
        };
        Ok(stream::iter(snapshot).chain(later).boxed())
    }

    async fn put_with_ttl(
        &self,
        key: &Key,
        value: Bytes,
        mut ttl: Duration,
        mut conditions: Vec<Condition>,
    ) -> Result<Outcome> {
        match self.flaw {
            Flaw::HalvesATimeToLive => ttl /= 2,
            Flaw::IgnoresConditionsWithATimeToLive => conditions.clear(),
            _ => {}
        }
        self.inner.put_with_ttl(key, value, ttl, conditions).await
    }

    async fn time_to_live(&self, key: &Key) -> Result<Option<Duration>> {
        self.inner.time_to_live(key).await
    }

    async fn end_session(&self, session: SessionId) -> Result<()> {
        match self.flaw {
            Flaw::IgnoresAnEviction => Ok(()),
            _ => self.inner.end_session(session).await,
        }
    }

    async fn close(&self) -> Result<()> {
        match self.flaw {
            Flaw::KeepsKeysAfterClose => Ok(()),
            _ => self.inner.close().await,
        }
    }
}

fn has_prefix(key: &Key, prefix: &Key) -> bool {
    key.as_str().starts_with(prefix.as_str())
}
