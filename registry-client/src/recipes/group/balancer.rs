//! Picking a member for the next piece of work.

use std::{collections::HashMap, fmt, sync::Arc};

use parking_lot::Mutex;

use super::{GroupView, Incarnation, Peer};
use crate::recipes::load::{Load, Usage};

/// How a [`Balancer`] picks among the members that are not busy.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Strategy {
    /// Any of them, with equal chance.
    Random,
    /// Each in turn, by name.
    RoundRobin,
    /// In proportion to [`Load::weight`], evenly spread. A member of weight 0 is never picked.
    Weighted,
    /// Like `Weighted`, by how much of each member is free according to [`Load::usage`].
    ByLoad(LoadShares),
}

/// How much each figure counts for [`Strategy::ByLoad`]: by default CPU 30, memory 30 and task
/// pool 40.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LoadShares {
    cpu: u32,
    memory: u32,
    task_pool: u32,
}

impl LoadShares {
    /// Shares in any scale; only their proportions matter.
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

/// Picks members from a [`GroupView`], with no call to the store. Busy members are skipped.
#[must_use = "a balancer does nothing until it is asked to pick"]
pub struct Balancer<M> {
    view: GroupView<M>,
    strategy: Strategy,
    filters: Vec<Filter<M>>,
    turns: Mutex<Turns>,
}

#[derive(Default)]
struct Turns {
    /// The last pick of a round robin. A name keeps its place when others come and go.
    last: String,
    /// How far each member is behind its share of the picks.
    credit: HashMap<Incarnation, i64>,
}

impl<M: Load> GroupView<M> {
    /// A balancer over these members.
    pub fn balancer(&self, strategy: Strategy) -> Balancer<M> {
        Balancer { view: self.clone(), strategy, filters: Vec::new(), turns: Mutex::default() }
    }
}

impl<M: Load> Balancer<M> {
    /// Narrows the balancer to the members that `keep` accepts, such as one worker group.
    pub fn filter(mut self, keep: impl Fn(&Peer<M>) -> bool + Send + Sync + 'static) -> Self {
        self.filters.push(Box::new(keep));
        self
    }

    /// The member for the next piece of work; `None` if none can take it.
    pub fn pick(&self) -> Option<Arc<Peer<M>>> {
        let mut peers = self.view.members();
        peers.retain(|peer| !peer.metadata.is_busy() && self.filters.iter().all(|keep| keep(peer)));
        let mut turns = self.turns.lock();
        let picked = match self.strategy {
            Strategy::Random => fastrand::choice(&peers),
            Strategy::RoundRobin => turns.next_by_name(&peers),
            Strategy::Weighted => turns.next_by_weight(&peers, |load| load.weight().into()),
            Strategy::ByLoad(shares) => {
                turns.next_by_weight(&peers, |load| shares.weight(load.usage()))
            }
        };
        picked.cloned()
    }
}

impl Turns {
    fn next_by_name<'a, M>(&mut self, peers: &'a [Arc<Peer<M>>]) -> Option<&'a Arc<Peer<M>>> {
        let next = peers.iter().find(|peer| peer.name > self.last).or(peers.first())?;
        self.last.clone_from(&next.name);
        Some(next)
    }

    /// Smooth weighted round robin: each member's credit grows by its weight. The one with the most
    /// credit is picked, and its credit falls by the sum of all weights.
    fn next_by_weight<'a, M>(
        &mut self,
        peers: &'a [Arc<Peer<M>>],
        weight: impl Fn(&M) -> i64,
    ) -> Option<&'a Arc<Peer<M>>> {
        let earlier = std::mem::take(&mut self.credit);
        let (mut total, mut richest) = (0, None);
        for peer in peers {
            let weight = weight(&peer.metadata);
            if weight == 0 {
                continue;
            }
            let credit = earlier.get(&peer.incarnation).unwrap_or(&0) + weight;
            self.credit.insert(peer.incarnation, credit);
            total += weight;
            if richest.is_none_or(|(_, most)| credit > most) {
                richest = Some((peer, credit));
            }
        }
        let (peer, credit) = richest?;
        self.credit.insert(peer.incarnation, credit - total);
        Some(peer)
    }
}

impl<M> fmt::Debug for Balancer<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Balancer").field("strategy", &self.strategy).finish_non_exhaustive()
    }
}
