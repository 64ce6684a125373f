//! The memory back end, with the faults and counters that `rollkeep::testing` does not offer.

use std::{
    future::pending,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use rollkeep::{
    Client, Config, Entry, Error, ErrorKind, Key, Result, Session, SessionId,
    api::{Changes, Commit, Depth, Outcome, Pages, Plugin, Registry, Settings, Watch, async_trait},
    testing::Faults,
};
use rollkeep_memory::MemoryPlugin;

pub const TIMEOUT: Duration = Duration::from_secs(12);

/// What happens to the next commit that writes.
#[derive(Clone, Copy)]
pub enum Mishap {
    ReplyLost,
    /// It is kept back until [`FaultyPlugin::deliver`].
    Held,
    /// It is applied, and the call never returns.
    AppliedThenSilent,
    /// It is not applied, and the call never returns.
    Silent,
}

#[derive(Clone, Default)]
pub struct FaultyPlugin(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The method of the back end that panics.
    panics_in: Option<&'static str>,
    refuses_to_close: bool,
    /// How long `open` waits after the store has made the session.
    opening_time: Duration,
    opened: Vec<SessionId>,
    unwatchable: Option<&'static str>,
    /// With the start of the keys that it is for.
    mishap: Option<(&'static str, Mishap)>,
    /// Who overwrites which key, between the next read of it and that read's reply.
    interference: Option<(Client, &'static str)>,
    held: Option<(Arc<dyn Registry>, Commit)>,
    listed_entries: usize,
    watches: Vec<Watch>,
}

/// A store that no other test uses.
pub struct Store(String);

impl Store {
    pub fn new() -> Self {
        Self(format!("memory:{}?session-timeout={TIMEOUT:?}", fastrand::u64(..)))
    }

    pub fn url(&self) -> &str {
        &self.0
    }

    pub fn config(&self) -> Config {
        Config::from(&self.0).without_environment()
    }

    pub async fn client(&self) -> Client {
        Client::connect(self.config()).await.unwrap()
    }

    pub async fn breakable_client(&self) -> (Client, FaultyPlugin) {
        let plugin = FaultyPlugin::default();
        (Client::connect(self.config().plugin(plugin.clone())).await.unwrap(), plugin)
    }
}

impl FaultyPlugin {
    pub fn delay_opening(&self, time: Duration) {
        self.0.lock().unwrap().opening_time = time;
    }

    /// The sessions that the store has made, also those whose `open` has not returned.
    pub fn opened_sessions(&self) -> Vec<SessionId> {
        self.0.lock().unwrap().opened.clone()
    }

    pub fn panic_in(&self, method: &'static str) {
        self.0.lock().unwrap().panics_in = Some(method);
    }

    /// Whether the mishap of [`Self::next_write`] is still to come.
    pub fn awaits_a_write(&self) -> bool {
        self.0.lock().unwrap().mishap.is_some()
    }

    pub fn next_write(&self, mishap: Mishap) {
        self.next_write_of("/", mishap);
    }

    pub fn next_write_of(&self, key: &'static str, mishap: Mishap) {
        self.0.lock().unwrap().mishap = Some((key, mishap));
    }

    pub fn put_after_next_get(&self, writer: Client, key: &'static str) {
        self.0.lock().unwrap().interference = Some((writer, key));
    }

    pub fn refuse_to_close(&self) {
        self.0.lock().unwrap().refuses_to_close = true;
    }

    pub fn refuse_to_watch(&self, key: &'static str) {
        self.0.lock().unwrap().unwatchable = Some(key);
    }

    /// How many entries all listings have returned.
    pub fn listed_entries(&self) -> usize {
        self.0.lock().unwrap().listed_entries
    }

    /// Every watch that was opened.
    pub fn watches(&self) -> Vec<Watch> {
        self.0.lock().unwrap().watches.clone()
    }

    pub async fn deliver(&self) -> Outcome {
        let (registry, commit) = self.0.lock().unwrap().held.take().expect("a held commit");
        registry.commit(commit).await.unwrap()
    }

    fn enter(&self, method: &str) {
        let panics = self.0.lock().unwrap().panics_in == Some(method);
        assert!(!panics, "a bug in {method}");
    }
}

#[async_trait]
impl Plugin for FaultyPlugin {
    fn name(&self) -> &'static str {
        MemoryPlugin.name()
    }

    fn schemes(&self) -> &'static [&'static str] {
        MemoryPlugin.schemes()
    }

    fn prepare(&self, settings: &mut Settings) -> Result<()> {
        MemoryPlugin.prepare(settings)
    }

    async fn open(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        self.enter("open");
        let registry = MemoryPlugin.open(settings).await?;
        self.0.lock().unwrap().opened.push(registry.session().id);
        let opening_time = self.0.lock().unwrap().opening_time;
        if !opening_time.is_zero() {
            tokio::time::sleep(opening_time).await;
        }
        Ok(Box::new(FaultySession(self.clone(), registry.into())))
    }

    async fn open_read_only(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        self.enter("open");
        Ok(Box::new(FaultySession(
            self.clone(),
            MemoryPlugin.open_read_only(settings).await?.into(),
        )))
    }
}

struct FaultySession(FaultyPlugin, Arc<dyn Registry>);

#[async_trait]
impl Registry for FaultySession {
    fn session(&self) -> Session {
        self.1.session()
    }

    async fn heartbeat(&self) -> Result<()> {
        self.0.enter("heartbeat");
        self.1.heartbeat().await
    }

    async fn get(&self, key: &Key) -> Result<Option<Entry>> {
        let entry = self.1.get(key).await;
        let interference =
            self.0.0.lock().unwrap().interference.take_if(|(_, it)| *it == key.as_str());
        if let Some((writer, key)) = interference {
            writer.put(key, "overwritten").await?;
        }
        entry
    }

    fn list<'a>(&'a self, under: &'a Key, depth: Depth) -> Pages<'a> {
        self.1
            .list(under, depth)
            .inspect_ok(|page| self.0.0.lock().unwrap().listed_entries += page.len())
            .boxed()
    }

    async fn commit(&self, commit: Commit) -> Result<Outcome> {
        let writes = |start| commit.writes.iter().any(|it| it.key().as_str().starts_with(start));
        let mishap = self.0.0.lock().unwrap().mishap.take_if(|(start, _)| writes(*start));
        match mishap.map(|(_, mishap)| mishap) {
            None => return self.1.commit(commit).await,
            Some(Mishap::ReplyLost) => _ = self.1.commit(commit).await?,
            Some(Mishap::Held) => self.0.0.lock().unwrap().held = Some((self.1.clone(), commit)),
            Some(Mishap::AppliedThenSilent) => {
                self.1.commit(commit).await?;
                pending().await
            }
            Some(Mishap::Silent) => pending().await,
        }
        Err(Error::new(ErrorKind::OutcomeUnknown, "no reply"))
    }

    async fn watch(&self, watch: Watch) -> Result<Changes> {
        self.0.enter("watch");
        if self.0.0.lock().unwrap().unwatchable == Some(watch.key.as_str()) {
            return Err(Error::new(ErrorKind::Denied, "the key may not be watched"));
        }
        self.0.0.lock().unwrap().watches.push(watch.clone());
        self.1.watch(watch).await
    }

    async fn close(&self) -> Result<()> {
        if self.0.0.lock().unwrap().refuses_to_close {
            return Err(Error::new(ErrorKind::Unavailable, "the session stays"));
        }
        self.1.close().await
    }
}

pub fn faults(client: &Client) -> Faults {
    Faults::new(client).unwrap()
}

/// Fails the test unless the future completes within a few timeouts.
pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT * 5, future).await.expect("still waiting")
}
