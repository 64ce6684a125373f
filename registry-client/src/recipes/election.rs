//! Leader election: a lock whose holder others can look up.

use futures::{Stream, StreamExt};
use rollkeep_api::{FencingToken, IntoKey, Key, Result, Scope};

use crate::{Client, Contender, Fence, LockGuard, recipes::retry::retry_until_available};

/// Elects one leader among several processes. The candidates become the leader one after another,
/// in the order in which they called [`campaign`](Self::campaign).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
/// # let client = rollkeep::Client::connect("memory:").await?;
/// let election = client.election("/leaders/alerts");
/// let leadership = election.campaign("10.0.0.7:50052").await?;
/// assert_eq!(election.leader().await?.unwrap().value, "10.0.0.7:50052");
/// tokio::select! {
///     () = leadership.lost() => println!("no longer the leader"),
///     () = async { /* the leader's work */ } => leadership.resign().await?,
/// }
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use = "an election does nothing until you call campaign, leader or observe"]
pub struct Election {
    client: Client,
    key: Result<Key>,
}

impl Client {
    /// Returns a handle for the election with this key. The call does not contact the store.
    ///
    /// If the key is invalid, the methods of the handle return the error.
    pub fn election(&self, key: impl IntoKey) -> Election {
        Election { client: self.clone(), key: key.into_key() }
    }
}

impl Election {
    /// Makes this process a candidate, and waits until it is the leader. Other processes can read
    /// `value`, so it is usually the leader's address.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped, the process is no longer a candidate.
    pub async fn campaign(&self, value: impl AsRef<[u8]>) -> Result<Leadership> {
        let lock = self.client.lock(self.key.clone()?).with_value(value);
        lock.acquire().await.map(Leadership)
    }

    /// Returns the current leader, or `None` if there is no candidate.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn leader(&self) -> Result<Option<Contender>> {
        Ok(self.client.lock(self.key.clone()?).queue().await?.into_iter().next())
    }

    /// Returns a stream that yields the current leader, and then each new leader. It yields `None`
    /// when there is no leader. It may skip a leader that lasts only for a moment.
    ///
    /// Like a [`Subscription`](crate::Subscription), the stream continues after a lost connection.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time. If a call of the stream's `next` is
    /// dropped, no change is missed.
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

/// Shows that this process is the leader. If it is dropped, the process resigns in the background.
///
/// A leader can lose its leadership, just as the holder of a [`LockGuard`] can lose its lock. So
/// stop working when [`lost`](Self::lost) completes, and protect your writes with the
/// [`fence`](Self::fence) or the [`token`](Self::token).
#[derive(Debug)]
#[must_use = "the leader resigns when its leadership is dropped"]
pub struct Leadership(LockGuard);

impl Leadership {
    /// The fencing token: a number that is higher than that of every earlier leader.
    pub fn token(&self) -> FencingToken {
        self.0.token()
    }

    /// Returns the leader's fence. A transaction that is [fenced](crate::Transaction::fenced) with
    /// it fails once the leadership is lost.
    pub fn fence(&self) -> &Fence {
        self.0.fence()
    }

    /// Whether this process is still the leader. It works like [`LockGuard::is_held`].
    pub fn is_held(&self) -> bool {
        self.0.is_held()
    }

    /// Waits until this process has lost the leadership or has resigned.
    ///
    /// # Cancel safety
    ///
    /// The future only waits, so it can be dropped at any time. A loss is permanent, so a future
    /// that is created after the loss completes at once.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.lost()
    }

    /// Gives the leadership up, so that the next candidate becomes the leader.
    ///
    /// # Cancel safety
    ///
    /// If the call is dropped or fails, the leader resigns in the background.
    pub async fn resign(self) -> Result<()> {
        self.0.release().await
    }
}
