//! How the session puts the client's state back into the store after a reconnection, without
//! knowing what that state is.

use std::{
    any::{Any, TypeId},
    collections::BTreeMap,
    sync::Arc,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use rollkeep_api::Result;

use super::request::Attempt;

/// State that a primitive keeps for a whole client, and that the store must agree with.
pub(crate) trait Reconcile: Any + Send + Sync {
    /// States with a lower number are reconciled first.
    fn order() -> u8
    where
        Self: Sized;

    /// Makes the store agree with this state. It runs on each new link, before calls may use that
    /// link, and runs again if it fails. `attempt` gives each request a timeout of its own.
    fn reconcile<'a>(
        &'a self,
        attempt: &'a (dyn Fn() -> Attempt + Sync),
    ) -> BoxFuture<'a, Result<()>>;
}

/// A client's one value of each type that implements [`Reconcile`].
#[derive(Default)]
pub(crate) struct Reconcilers(Mutex<BTreeMap<Position, Arc<dyn Reconcile>>>);

/// A type's [`Reconcile::order`], and the type itself.
type Position = (u8, TypeId);

impl Reconcilers {
    /// The value of type `T`, which is created on first use.
    pub(crate) fn get<T: Reconcile + Default>(&self) -> Arc<T> {
        let position = (T::order(), TypeId::of::<T>());
        let mut all = self.0.lock();
        let stored = all.get(&position).cloned().map(|it| it as Arc<dyn Any + Send + Sync>);
        stored.and_then(|it| it.downcast().ok()).unwrap_or_else(|| {
            let created = Arc::<T>::default();
            all.insert(position, created.clone());
            created
        })
    }

    pub(super) async fn reconcile_all(&self, attempt: &(dyn Fn() -> Attempt + Sync)) -> Result<()> {
        let all: Vec<_> = self.0.lock().values().cloned().collect();
        for state in all {
            state.reconcile(attempt).await?;
        }
        Ok(())
    }
}
