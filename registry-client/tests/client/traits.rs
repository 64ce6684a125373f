//! The auto traits of the public types. They are promises too, which a new field can break unseen.

use std::fmt::Debug;

use rollkeep::{
    Client, ClientInfo, Config, Contender, Election, Entry, Error, Event, Fence, Health,
    HistoryPage, Key, Leadership, Lock, LockGuard, Mirror, PastChange, Registration, Resolved,
    SessionAges, Since, StateChange, StateChanges, Subscription, Transaction,
    export::Import,
    group::{Balancer, Failover, Failovers, Group, GroupEvent, GroupView, Member, Peer},
    migration::Migration,
    testing::Faults,
};

fn moves<T: Debug + Send + Unpin + 'static>() {}

fn is_shared<T: Debug + Send + Sync + Unpin + 'static>() {}

macro_rules! each {
    ($check:ident: $($type:ty),+) => { $($check::<$type>();)+ };
}

#[test]
fn handles_and_values_are_shared_between_tasks() {
    each!(is_shared: Client, Config, Resolved, Transaction, Registration, Mirror);
    each!(is_shared: Lock, LockGuard, Fence, Election, Leadership, Import, Migration);
    each!(is_shared: Group<()>, GroupView<()>, Member<()>, Balancer<()>, Failovers<()>, Failover<()>);
    each!(is_shared: Key, Entry, Event, Error, StateChange, Health, ClientInfo, Contender);
    each!(is_shared: HistoryPage, PastChange, SessionAges, Since, Faults);
    each!(is_shared: Peer<()>, GroupEvent<()>);
}

#[test]
fn streams_move_between_tasks() {
    each!(moves: Subscription, StateChanges);
}
