use anyhow::Result;
use futures::future::try_join_all;
use rollkeep::{
    ConnectionState,
    group::{Balancer, GroupView, LoadShares, Member, Strategy},
    load::{Load, Usage},
};
use serde::{Deserialize, Serialize};

use crate::{
    Case,
    case::case,
    check::{eventually, same, soon},
    context::Context,
    faults::remote::Remote,
    proxy::Fault,
};

pub(crate) fn cases() -> Vec<Case> {
    vec![
        case!(
            "groups",
            slots_agree_and_leave_out_the_busy_and_the_unsure,
            "Members agree on their slots, and one that is busy or unsure of its session has none."
        ),
        case!(
            "groups",
            balancers_follow_the_published_load,
            "A balancer picks by its strategy among the members that are not busy."
        ),
        case!(
            "groups",
            a_views_waiter_hears_every_change_of_its_slot,
            "`changed()` wakes its waiter when a suspension takes a slot away, and when the slot returns."
        ),
    ]
}

#[derive(Default, Serialize, Deserialize)]
struct Node {
    busy: bool,
    weight: u32,
    usage: Usage,
}

impl Load for Node {
    fn is_busy(&self) -> bool {
        self.busy
    }

    fn weight(&self) -> u32 {
        self.weight
    }

    fn usage(&self) -> Usage {
        self.usage
    }
}

async fn slots_agree_and_leave_out_the_busy_and_the_unsure(cx: Context) -> Result<()> {
    let mut remote = Remote::fragile(&cx).await?;
    let clients =
        [("a", remote.client.clone()), ("b", cx.client().await?), ("c", cx.client().await?)];
    let nodes: Vec<(Member<Node>, GroupView<Node>)> =
        try_join_all(clients.map(|(name, client)| async move {
            let group = client.group("/g")?;
            anyhow::Ok((group.join(name, &Node::default()).await?, group.view().await?))
        }))
        .await?;
    let slot = |(member, view): &(Member<_>, GroupView<_>)| {
        view.slot(member).map(|it| (it.index(), it.total()))
    };
    let slots = || async { Ok(nodes.iter().map(slot).collect::<Vec<_>>()) };
    eventually("the slots", slots, [Some((0, 3)), Some((1, 3)), Some((2, 3))]).await?;
    let owners = |item| {
        nodes
            .iter()
            .filter(|(member, view)| view.slot(member).is_some_and(|it| it.owns(item)))
            .count()
    };
    same("how many own each of six items", [0, 1, 2, 3, 4, u64::MAX].map(owners), [1; 6])?;

    nodes[1].0.update(&Node { busy: true, ..Node::default() }).await?;
    eventually("the slots with one busy", slots, [Some((0, 2)), None, Some((1, 2))]).await?;

    remote.fail(Fault::Cut);
    remote.reports(ConnectionState::Suspended).await?;
    same("the slot of a suspended member", slot(&nodes[0]), None)?;
    eventually("the slots after its expiry", slots, [None, None, Some((0, 1))]).await?;
    remote.link.heal();
    eventually("the slots after its return", slots, [Some((0, 2)), None, Some((1, 2))]).await
}

async fn balancers_follow_the_published_load(cx: Context) -> Result<()> {
    let group = cx.client().await?.group("/g")?;
    // With the default shares, a has 60% free, b 30% and c 10%.
    let nodes = [
        ("a", Node { busy: false, weight: 5, usage: Usage::new(0.0, 0.0, 1.0) }),
        ("b", Node { busy: false, weight: 1, usage: Usage::new(0.0, 1.0, 1.0) }),
        ("c", Node { busy: false, weight: 1, usage: Usage::new(1.0, 1.0, 0.75) }),
        ("x", Node { busy: true, weight: 9, usage: Usage::default() }),
    ];
    let _members = try_join_all(nodes.iter().map(|(name, node)| group.join(name, node))).await?;
    let view = group.view().await?;
    let picks = |balancer: Balancer<Node>, count| -> String {
        (0..count).filter_map(|_| balancer.pick()).map(|peer| peer.name.clone()).collect()
    };
    let counts = |picks: String| ['a', 'b', 'c', 'x'].map(|name| picks.matches(name).count());

    same("a round robin", picks(view.balancer(Strategy::RoundRobin), 7), "abcabca")?;
    same("picks by weight", picks(view.balancer(Strategy::Weighted), 14), "aabacaaaabacaa")?;
    let by_load = view.balancer(Strategy::ByLoad(LoadShares::default()));
    same("picks by load", counts(picks(by_load, 100)), [60, 30, 10, 0])?;
    let random = counts(picks(view.balancer(Strategy::Random), 1000));
    same("who is picked at random", random.map(|count| count > 0), [true, true, true, false])?;
    let light = view.balancer(Strategy::RoundRobin).filter(|peer| peer.metadata.weight == 1);
    same("a filtered round robin", picks(light, 3), "bcb")?;
    let only_busy = view.balancer(Strategy::Random).filter(|peer| peer.name == "x");
    same("picks among the busy", picks(only_busy, 3), "")
}

async fn a_views_waiter_hears_every_change_of_its_slot(cx: Context) -> Result<()> {
    let mut remote = Remote::steady(&cx).await?;
    let group = remote.client.group("/g")?;
    let member = group.join("node", &()).await?;
    let mut view = group.view().await?;
    let mut wait_until = async |has_slot: bool| {
        let wait = async {
            while view.slot(&member).is_some() != has_slot {
                view.changed().await?;
            }
            anyhow::Ok(())
        };
        soon(&format!("a wake-up, with a slot: {has_slot}"), wait).await?
    };
    remote.fail(Fault::Cut);
    wait_until(false).await?;
    remote.link.heal();
    wait_until(true).await
}
