//! How old sessions and keys are, by the store's clock.

use std::time::Duration;

use rollkeep_api::{Error, ErrorKind, Key, Result, SessionAges, SessionId};

use crate::{
    Client, input,
    session::{Attempt, CallKind},
};

/// The most sessions or keys that a back end is asked about in one request.
const AT_ONCE: usize = 100;

impl Client {
    /// How long ago each of these sessions was opened, and how old its last heartbeat is. The
    /// answers are in the same order as the sessions.
    ///
    /// An age is `None` if the store cannot tell, or if the session has ended.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn session_ages(&self, sessions: &[SessionId]) -> Result<Vec<SessionAges>> {
        let ask = |attempt: Attempt, part: Vec<_>| async move { attempt.session_ages(&part).await };
        self.observe("session-ages", None, self.ask_in_parts(sessions, ask)).await
    }

    /// How long ago each of these keys was created. The answers are in the same order as the keys.
    ///
    /// An age is `None` if the store cannot tell, or if the key is absent. The age of a lock's
    /// [ticket](crate::Contender::ticket) is the time since its contender joined the queue.
    ///
    /// # Cancel safety
    ///
    /// The call only reads, so it can be dropped at any time.
    pub async fn key_ages(&self, keys: &[Key]) -> Result<Vec<Option<Duration>>> {
        let ask = |attempt: Attempt, part: Vec<_>| async move { attempt.key_ages(&part).await };
        let ages = async {
            keys.iter().try_for_each(|key| input::key(key).map(drop))?;
            self.ask_in_parts(keys, ask).await
        };
        self.observe("key-ages", None, ages).await
    }

    /// Asks about [`AT_ONCE`] subjects at a time. Each request has a deadline of its own.
    async fn ask_in_parts<S, A, F>(
        &self,
        subjects: &[S],
        ask: fn(Attempt, Vec<S>) -> F,
    ) -> Result<Vec<A>>
    where
        S: Clone + Send + Sync + 'static,
        A: Send + 'static,
        F: Future<Output = Result<Vec<A>>> + Send + 'static,
    {
        let mut all = Vec::with_capacity(subjects.len());
        for part in subjects.chunks(AT_ONCE) {
            let (asked, part) = (part.len(), part.to_vec());
            let ask = move |attempt| ask(attempt, part.clone());
            let ages = self.manager.retry_in_task(CallKind::Read, ask).await?;
            if ages.len() != asked {
                let message = format!("the back end gave {} ages instead of {asked}", ages.len());
                return Err(Error::new(ErrorKind::Store, message));
            }
            all.extend(ages);
        }
        Ok(all)
    }
}
