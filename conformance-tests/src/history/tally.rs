//! What the rounds of a run added up to.

use std::{collections::BTreeMap, fmt};

use super::record::{Action, CallResult, History};
use crate::proxy::Fault;

#[derive(Default)]
pub(super) struct Tally {
    seed: u64,
    rounds: usize,
    reads: usize,
    writes: Answers,
    fenced_writes: Answers,
    holds: usize,
    events: usize,
    disconnections: usize,
    /// The rounds in which a subscriber was required to receive every change.
    witnessed: usize,
    faults: BTreeMap<&'static str, usize>,
}

#[derive(Default)]
struct Answers(BTreeMap<CallResult, usize>);

impl Tally {
    pub(super) fn starting_at(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub(super) fn add(&mut self, history: &History) {
        self.rounds += 1;
        for call in &history.calls {
            match call.action {
                Action::Get(_) => self.reads += 1,
                Action::Write { answer, .. } => self.writes.add(answer),
            }
        }
        history.increments.iter().for_each(|write| self.fenced_writes.add(write.answer));
        self.holds += history.holds.len();
        self.events += history.subscriptions.iter().map(|it| it.events.len()).sum::<usize>();
        self.witnessed += usize::from(history.subscriptions.iter().any(|it| it.undisturbed));
        self.disconnections += history.disconnections;
        for injection in &history.faults {
            *self.faults.entry(name(injection.fault)).or_default() += 1;
        }
    }

    pub(super) fn rounds(&self) -> usize {
        self.rounds
    }

    /// A history in which nothing worked passes every check.
    pub(super) fn proves_something(&self) -> bool {
        let applied = [&self.writes, &self.fenced_writes].map(|it| it.count(CallResult::Applied));
        ![self.reads, applied[0], applied[1], self.events, self.faults.len()].contains(&0)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, rounds, witnessed, reads, writes, fenced_writes, holds, events, .. } =
            self;
        let operations = reads + writes.total() + holds + fenced_writes.total();
        let faults: Vec<_> = self.faults.iter().map(|(name, n)| format!("{name} {n}")).collect();
        write!(
            f,
            "seed {seed}, rounds {rounds} ({witnessed} with an undisturbed subscriber); \
             operations {operations}: reads {reads}, writes {writes}, \
             locks {holds}, fenced writes {fenced_writes}; events {events}; faults {}: {}; \
             disconnections {}",
            self.faults.values().sum::<usize>(),
            faults.join(", "),
            self.disconnections
        )
    }
}

impl Answers {
    fn add(&mut self, answer: CallResult) {
        *self.0.entry(answer).or_default() += 1;
    }

    fn count(&self, answer: CallResult) -> usize {
        self.0.get(&answer).copied().unwrap_or(0)
    }

    fn total(&self) -> usize {
        self.0.values().sum()
    }
}

impl fmt::Display for Answers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [refused, failed, unknown] =
            [CallResult::Refused, CallResult::Failed, CallResult::Unknown]
                .map(|answer| self.count(answer));
        write!(f, "{} (refused {refused}, failed {failed}, unknown {unknown})", self.total())
    }
}

fn name(fault: Fault) -> &'static str {
    match fault {
        Fault::Cut => "cuts",
        Fault::BlackHole => "black holes",
        Fault::Delay(_) => "delays",
        Fault::DropReplies => "lost replies",
        Fault::HoldRequests { .. } => "late requests",
        Fault::HoldReplies => "late replies",
    }
}
