//! Another client changes a key between the ZooKeeper back end's read and its write.

use std::time::Duration;

use anyhow::{Result, ensure};
use rollkeep::{
    Client, Key, Version,
    api::{Commit, Condition, Outcome, Write},
};
use rollkeep_conformance::proxy::{Fault, Proxy};
use rollkeep_test_servers::{Kind, Trial, shared};

use crate::frame::{address, bare_session, case, config, connect};

pub fn trials() -> Vec<Trial> {
    vec![
        case!(Kind::ZooKeeper, a_version_is_stale_after_delete_and_create),
        case!(Kind::ZooKeeper, a_key_that_became_a_directory_does_not_exist),
        case!(Kind::ZooKeeper, a_key_that_appeared_is_not_absent),
        case!(Kind::ZooKeeper, a_key_that_was_taken_over_is_not_owned),
        case!(Kind::ZooKeeper, nothing_is_put_below_a_key_that_just_got_a_time_to_live),
    ]
}

async fn a_version_is_stale_after_delete_and_create(_: Kind) -> Result<()> {
    let condition = |key, version| Condition::Version(key, version);
    race(
        "version",
        |key| Write::Put(key, "old".into()),
        condition,
        async |other| {
            other.delete("/k").await?;
            Ok(other.create("/k", "new").await.map(drop)?)
        },
    )
    .await
}

async fn a_key_that_became_a_directory_does_not_exist(_: Kind) -> Result<()> {
    let condition = |key, _| Condition::Exists(key);
    race(
        "exists",
        |key| Write::Put(key, "old".into()),
        condition,
        async |other| {
            other.delete("/k").await?;
            Ok(other.put("/k/child", "").await.map(drop)?)
        },
    )
    .await
}

async fn a_key_that_appeared_is_not_absent(_: Kind) -> Result<()> {
    let condition = |key, _| Condition::Absent(key);
    race("absent", Write::Delete, condition, async |other| {
        Ok(other.put("/k", "new").await.map(drop)?)
    })
    .await
}

async fn a_key_that_was_taken_over_is_not_owned(_: Kind) -> Result<()> {
    let condition = |key, _| Condition::Owned(key);
    race(
        "owned",
        |key| Write::PutEphemeral(key, "old".into()),
        condition,
        async |other| {
            Ok(other
                .commit(rollkeep::Transaction::new().put_ephemeral("/k", "new"))
                .await
                .map(drop)?)
        },
    )
    .await
}

/// The parent is replaced by a TTL node whose own version is the same, or is not.
async fn nothing_is_put_below_a_key_that_just_got_a_time_to_live(_: Kind) -> Result<()> {
    for value in ["", "old"] {
        race_to(
            Outcome::TreeRule(0),
            &format!("parent-{value}"),
            |key| Write::Put(key, value.into()),
            |key, _, _| {
                Ok(Commit::new([], [Write::Put(Key::parse(&format!("{key}/a/b"))?, "".into())]))
            },
            async |other| {
                Ok(other.put_with_ttl("/k", "new", Duration::from_secs(600)).await.map(drop)?)
            },
        )
        .await?;
    }
    Ok(())
}

/// Lets `meddle` break a commit's condition while the commit is under way.
async fn race(
    name: &str,
    prepare: impl Fn(Key) -> Write,
    condition: impl Fn(Key, Version) -> Condition,
    meddle: impl AsyncFn(&Client) -> Result<()>,
) -> Result<()> {
    let commit = |key, version, result| {
        Ok(Commit::new([condition(key, version)], [Write::Put(result, "".into())]))
    };
    race_to(Outcome::ConditionFailed(0), name, prepare, commit, meddle).await
}

/// Stops a commit before each of its requests in turn, and lets `meddle` change `/k` there. The last
/// request is the write, and the round after it has nothing to stop. `commit` is given that key, its
/// version, and a second key.
async fn race_to(
    refusal: Outcome,
    name: &str,
    prepare: impl Fn(Key) -> Write,
    commit: impl Fn(Key, Version, Key) -> Result<Commit>,
    meddle: impl AsyncFn(&Client) -> Result<()>,
) -> Result<()> {
    let server = shared(Kind::ZooKeeper)?;
    for after in 0.. {
        let namespace = format!("races/{name}-{after}");
        let other = connect(&server, &namespace).await?;
        let proxy = Proxy::start(address(&server).to_string()).await?;
        // Neither heartbeats nor the driver's pings come between the commit's requests.
        let slow = config(format!("{}/{namespace}", server.url_at(proxy.address())));
        let registry = bare_session(slow).await?;
        let [key, result] = ["k", "result"].map(|it| Key::parse(&format!("/{namespace}/{it}")));
        let (key, result) = (key?, result?);
        let prepared = registry.commit(Commit::new([], [prepare(key.clone())])).await?;
        let Outcome::Committed(version) = prepared else { anyhow::bail!("{prepared:?}") };

        let link = proxy.link();
        link.set(Fault::HoldRequests { after });
        let mut commit = registry.commit(commit(key, version, result)?);
        tokio::select! {
            outcome = &mut commit => {
                ensure!(matches!(outcome?, Outcome::Committed(_)));
                ensure!(after >= 2, "the read and the write were not told apart");
                break;
            }
            () = link.holds_a_request() => {}
        }
        meddle(&other).await?;
        link.heal();
        link.deliver();
        assert_eq!(commit.await?, refusal, "held after {after} requests");
        ensure!(!other.exists("/result").await? && !other.exists("/k/a/b").await?);
    }
    Ok(())
}
