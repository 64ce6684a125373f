//! Picking a member for the next piece of work.

use std::{fmt, sync::Arc};

use parking_lot::Mutex;

use super::{GroupView, Peer};
use crate::recipes::load::{Load, Usage};

/// How a [`Balancer`] picks among the members that are not busy.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Strategy {
    /// Picks a member at random. All have the same chance.
    Random,
    /// Picks the members one after another, in the order of their names.
    RoundRobin,
    /// Picks each member in proportion to its [`Load::weight`], and spreads its picks evenly over
    /// time. A member with the weight 0 is never picked.
    Weighted,
    /// Like `Weighted`, but a member's weight is how much of its resources is free, according to
    /// [`Load::usage`].
    ByLoad(LoadShares),
}

/// How much each resource counts for [`Strategy::ByLoad`]. By default the CPU counts 30, the memory
/// 30 and the task pool 40.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LoadShares {
    cpu: u32,
    memory: u32,
    task_pool: u32,
}

impl LoadShares {
    /// Creates the shares. Only their proportions matter, so `(1, 1, 2)` is the same as
    /// `(25, 25, 50)`.
    pub const fn new(cpu: u32, memory: u32, task_pool: u32) -> Self {
        Self { cpu, memory, task_pool }
    }

    /// The free share of a member, from 1 to 10,000. A member that is fully used but not busy still
    /// gets a little work.
    fn weight(self, usage: Usage) -> i64 {
        let parts =
            [(self.cpu, usage.cpu), (self.memory, usage.memory), (self.task_pool, usage.task_pool)];
        let free = |used: f64| if used.is_nan() { 0.0 } else { 1.0 - used.clamp(0.0, 1.0) };
        let all: f64 = parts.iter().map(|(share, _)| f64::from(*share)).sum();
        let sum: f64 = parts.iter().map(|(share, used)| f64::from(*share) * free(*used)).sum();
        ((sum / all.max(1.0) * 10_000.0).round() as i64).max(1)
    }
}

impl Default for LoadShares {
    fn default() -> Self {
        Self::new(30, 30, 40)
    }
}

type Filter<M> = Box<dyn Fn(&Peer<M>) -> bool + Send + Sync>;
type Weigher<M> = Box<dyn Fn(&Peer<M>) -> u32 + Send + Sync>;

/// Picks a member of a group for each piece of work, and skips the busy members. It reads a
/// [`GroupView`], so it does not contact the store.
#[must_use = "a balancer does nothing until it is asked to pick"]
pub struct Balancer<M> {
    view: GroupView<M>,
    strategy: Strategy,
    load: fn(&M) -> &dyn Load,
    filters: Vec<Filter<M>>,
    /// Takes the place of [`Load::weight`].
    weigher: Option<Weigher<M>>,
    state: Mutex<PickState<M>>,
}

struct PickState<M> {
    /// The view's members, sorted by name.
    candidates: Vec<Candidate<M>>,
    /// The generation of the view that they were taken from.
    generation: Option<u64>,
    /// The name that round robin picked last. Unlike an index, a name stays valid when members join
    /// or leave.
    last: String,
}

struct Candidate<M> {
    peer: Arc<Peer<M>>,
    /// Worked out when it is first needed.
    weight: Option<i64>,
    /// How far the member is behind its share of the picks.
    credit: i64,
}

impl<M: Load> GroupView<M> {
    /// Creates a balancer that picks from this view's members. If the metadata does not implement
    /// [`Load`], use [`plain_balancer`](Self::plain_balancer).
    pub fn balancer(&self, strategy: Strategy) -> Balancer<M> {
        Balancer { load: |metadata| metadata, ..self.plain_balancer(strategy) }
    }
}

impl<M> GroupView<M> {
    /// Creates a balancer for metadata that does not implement [`Load`]. It treats all members as
    /// equal, and none as busy. Use [`filter`](Balancer::filter) to skip members, and
    /// [`weights`](Balancer::weights) to give some more work than others.
    ///
    /// ```
    /// # use rollkeep::group::Strategy;
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> rollkeep::Result<()> {
    /// # let client = rollkeep::Client::connect("memory:").await?;
    /// let servers = client.group::<String>("/servers")?;
    /// let _me = servers.join("a", &"10.0.0.7:80".to_owned()).await?;
    /// let balancer = servers.view().await?.plain_balancer(Strategy::RoundRobin);
    /// assert_eq!(balancer.pick().unwrap().metadata, "10.0.0.7:80");
    /// # Ok(()) }
    /// ```
    pub fn plain_balancer(&self, strategy: Strategy) -> Balancer<M> {
        let state = PickState { candidates: Vec::new(), generation: None, last: String::new() };
        Balancer {
            view: self.clone(),
            strategy,
            load: |_| &(),
            filters: Vec::new(),
            weigher: None,
            state: Mutex::new(state),
        }
    }
}

impl<M> Balancer<M> {
    /// Makes the balancer pick only members for which `keep` returns true, such as the workers that
    /// have a GPU. If you add several filters, a member must pass all of them.
    pub fn filter(mut self, keep: impl Fn(&Peer<M>) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Box::new(keep));
        self
    }

    /// Makes [`Strategy::Weighted`] get each member's weight from this function, in place of
    /// [`Load::weight`]. The balancer remembers the result until the member publishes its metadata
    /// again.
    pub fn weights(mut self, weight: impl Fn(&Peer<M>) -> u32 + Send + Sync + 'static) -> Self {
        self.weigher = Some(Box::new(weight));
        self.state.get_mut().candidates.iter_mut().for_each(|it| it.weight = None);
        self
    }

    /// Returns the member that should get the next piece of work, or `None` if no member can take
    /// it.
    pub fn pick(&self) -> Option<Arc<Peer<M>>> {
        let load = self.load;
        let can_work = |peer: &Peer<M>| {
            !load(&peer.metadata).is_busy() && self.filters.iter().all(|keep| keep(peer))
        };
        let mut state = self.state.lock();
        state.follow(&self.view);
        let picked = match self.strategy {
            Strategy::Random => state.any(can_work),
            Strategy::RoundRobin => state.next_by_name(can_work),
            Strategy::Weighted => state.next_by_weight(can_work, |peer| match &self.weigher {
                Some(weight) => weight(peer).into(),
                None => load(&peer.metadata).weight().into(),
            }),
            Strategy::ByLoad(shares) => {
                state.next_by_weight(can_work, |peer| shares.weight(load(&peer.metadata).usage()))
            }
        };
        picked.cloned()
    }
}

impl<M> PickState<M> {
    /// Takes the view's members if they have changed. An incarnation keeps its credit, and also its
    /// weight until it publishes again.
    fn follow(&mut self, view: &GroupView<M>) {
        let generation = Some(view.0.generation());
        if std::mem::replace(&mut self.generation, generation) == generation {
            return;
        }
        let mut earlier = std::mem::take(&mut self.candidates).into_iter().peekable();
        let candidate = |peer: &Arc<Peer<M>>| {
            let mut credit = 0;
            while let Some(known) =
                earlier.next_if(|it| Arc::ptr_eq(&it.peer, peer) || it.peer.name <= peer.name)
            {
                if Arc::ptr_eq(&known.peer, peer) {
                    return known;
                }
                if known.peer.incarnation == peer.incarnation {
                    credit = known.credit;
                }
            }
            Candidate { peer: peer.clone(), weight: None, credit }
        };
        self.candidates = view.0.read(|list| list.peers.values().map(candidate).collect());
    }

    fn any(&self, can_work: impl Fn(&Peer<M>) -> bool) -> Option<&Arc<Peer<M>>> {
        let peers = self.candidates.iter().map(|candidate| &candidate.peer);
        fastrand::choice(peers.filter(|peer| can_work(peer)).collect::<Vec<_>>())
    }

    fn next_by_name(&mut self, can_work: impl Fn(&Peer<M>) -> bool) -> Option<&Arc<Peer<M>>> {
        let passed = self.candidates.partition_point(|it| it.peer.name <= self.last);
        let (before, after) = self.candidates.split_at(passed);
        let next = after.iter().chain(before).map(|it| &it.peer).find(|peer| can_work(peer))?;
        self.last.clone_from(&next.name);
        Some(next)
    }

    /// Smooth weighted round robin: each member's credit grows by its weight. The one with the most
    /// credit is picked, and its credit falls by the sum of all weights.
    fn next_by_weight(
        &mut self,
        can_work: impl Fn(&Peer<M>) -> bool,
        weight_of: impl Fn(&Peer<M>) -> i64,
    ) -> Option<&Arc<Peer<M>>> {
        let (mut total, mut highest_credit) = (0, None);
        for (index, Candidate { peer, weight, credit }) in self.candidates.iter_mut().enumerate() {
            let weight = match can_work(peer) {
                true => *weight.get_or_insert_with(|| weight_of(peer)),
                false => 0,
            };
            if weight == 0 {
                *credit = 0;
                continue;
            }
            *credit += weight;
            total += weight;
            if highest_credit.is_none_or(|(_, most)| *credit > most) {
                highest_credit = Some((index, *credit));
            }
        }
        let picked = &mut self.candidates[highest_credit?.0];
        picked.credit -= total;
        Some(&picked.peer)
    }
}

impl<M> fmt::Debug for Balancer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Balancer").field("strategy", &self.strategy).finish_non_exhaustive()
    }
}
