//! Leader election: a lock whose holder others can look up.

use futures::{Stream, StreamExt};
use rollkeep_api::{FencingToken, IntoKey, Key, Result, Scope};

use crate::{Client, Contender, Fence, LockGuard, recipes::retry::retry_until_available};

/// Picks one leader among the candidates, in the order in which they came.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
/// # let client = rollkeep::Client::connect("memory:").await?;
/// let election = client.election("/leaders/alerts");
/// let leadership = election.campaign("10.0.0.7:50052").await?;
/// assert_eq!(election.leader().await?.unwrap().value, "10.0.0.7:50052");
/// tokio::select! {
///     () = leadership.lost() => println!("deposed"),
///     () = async { /* the leader's work */ } => leadership.resign().await?,
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "an election does nothing until it is entered or observed"]
pub struct Election {
    client: Client,
    key: Result<Key>,
}

impl Client {
    /// The election with this key. A wrong key is reported when the election is used.
    pub fn election(&self, key: impl IntoKey) -> Election {
        Election { client: self.clone(), key: key.into_key() }
    }
}

impl Election {
    /// Waits to become the leader. `value` is what observers see, such as an address.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call withdraws the candidate.
    pub async fn campaign(&self, value: impl AsRef<[u8]>) -> Result<Leadership> {
        let lock = self.client.lock(self.key.clone()?).with_value(value);
        lock.acquire().await.map(Leadership)
    }

    /// The present leader, if there is any candidate.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn leader(&self) -> Result<Option<Contender>> {
        Ok(self.client.lock(self.key.clone()?).queue().await?.into_iter().next())
    }

    /// The present leader, then each change of leader. A leader that lasts only a moment may be
    /// missed.
    ///
    /// Like a [`Subscription`](crate::Subscription), the stream outlasts lost connections.
    ///
    /// # Cancel safety
    ///
    /// Dropping the call ends the watch that it may have opened. Dropping a call of the stream's
    /// `next` loses no change.
    pub async fn observe(
        &self,
    ) -> Result<impl Stream<Item = Result<Option<Contender>>> + Send + Unpin + use<>> {
        let tickets = self.client.subscribe(self.key.clone()?, Scope::Descendants).await?;
        let election = self.clone();
        Ok(Box::pin(async_stream::try_stream! {
            let mut reported = None;
            // An event only triggers a new read of the queue, because not every store orders events
            // across keys.
            for await events in tickets.ready_chunks(1024) {
                events.into_iter().try_for_each(|event| event.map(drop))?;
                let Some(leader) = retry_until_available(&election.client, || election.leader()).await? else { continue };
                if reported.as_ref() != Some(&leader) {
                    reported = Some(leader.clone());
                    yield leader;
                }
            }
        }))
    }
}

/// Held by the leader. Dropping it resigns in the background.
///
/// It can be lost like a [`LockGuard`], and is protected in the same ways.
#[derive(Debug)]
#[must_use = "the leader resigns when its leadership is dropped"]
pub struct Leadership(LockGuard);

impl Leadership {
    /// The fencing token: a number that is higher than that of every earlier leader.
    pub fn token(&self) -> FencingToken {
        self.0.token()
    }

    /// A fence that makes a [`Transaction`](crate::Transaction::fenced) fail once the leadership is
    /// lost.
    pub fn fence(&self) -> &Fence {
        self.0.fence()
    }

    /// Whether this is still the leader. Like [`LockGuard::is_held`], it checks the clock.
    pub fn is_held(&self) -> bool {
        self.0.is_held()
    }

    /// Completes once the leadership is lost or resigned.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, and a loss is final. So a new future also reports an earlier loss.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.lost()
    }

    /// Hands over to the next candidate.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the leader resigns in the background.
    pub async fn resign(self) -> Result<()> {
        self.0.release().await
    }
}
