//! Callers that stop polling a call halfway.

use std::{io::Cursor, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use futures::{
    FutureExt, StreamExt, TryStreamExt,
    future::{LocalBoxFuture, try_join_all},
    stream,
};
use rollkeep::{
    Client, ConnectionState, Key, Scope, Since, Transaction, Version, api::Setting, export::Import,
    once::Start,
};

use super::remote::{Remote, Route};
use crate::{
    Case,
    case::case,
    check::{WAIT_LIMIT, eventually, same, soon},
    context::Context,
    proxy::Fault,
};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(
            "callers",
            a_kept_call_blocks_no_other,
            "A call that is polled once and then kept delays no other call, and no reconnection."
        ),
        case!(
            "callers",
            buffered_reads_do_not_block_a_write,
            "A loop over buffered reads can write, although it does not poll the reads meanwhile."
        ),
        case!(
            "callers",
            a_cancelled_update_is_not_undone,
            "A new session publishes the value that a cancelled update left in the store."
        ),
    ]
}

/// More copies of each call than a client has connections.
const COPIES: usize = 6;

/// One key for each copy of a call.
fn keys(directory: &str) -> Vec<String> {
    (0..COPIES).map(|copy| format!("/{directory}/{copy}")).collect()
}

/// Futures that were polled once, and are neither polled again nor dropped.
struct Kept<'a> {
    client: &'a Client,
    futures: Vec<LocalBoxFuture<'a, ()>>,
}

impl<'a> Kept<'a> {
    /// Keeps a call for each input, and checks that the client can still read and write.
    ///
    /// The check is boxed because a debug build would keep every one of them on the case's stack.
    fn add<I, F: Future + 'a>(
        &mut self,
        name: &'static str,
        inputs: impl IntoIterator<Item = I>,
        call: impl Fn(I) -> F,
    ) -> LocalBoxFuture<'a, Result<()>> {
        // After a cancelled write, the next one has to replace the client's record first.
        let _ = self.client.put("/cancelled", "").now_or_never();
        for input in inputs {
            let mut future = call(input).map(drop).boxed_local();
            if (&mut future).now_or_never().is_none() {
                self.futures.push(future);
            }
        }
        let client = self.client;
        Box::pin(async move {
            let others = async {
                client.put("/other", name).await?;
                client.get("/other").await
            };
            let what = format!("a put and a get beside a kept {name}");
            soon(&what, others).await?.context(what).map(drop)
        })
    }
}

async fn a_kept_call_blocks_no_other(cx: Context) -> Result<()> {
    let route = Route::new(&cx).await?.with(&Setting::SESSION_TIMEOUT, 3 * cx.timeout());
    let mut remote = route.with(&Setting::REQUEST_TIMEOUT, WAIT_LIMIT).connect().await?;
    let client = &remote.client.clone();
    let names = |name: &str| (0..COPIES).map(|copy| format!("{name}{copy}")).collect::<Vec<_>>();
    let register = |name| try_join_all(keys(name).into_iter().map(|key| client.register(key, "")));
    let (updated, withdrawn) = (register("updated").await?, register("withdrawn").await?);
    let acquire = async |key| client.lock(key).acquire().await;
    let guards = try_join_all(keys("released").into_iter().map(acquire)).await?;
    let campaign = async |key| client.election(key).campaign("").await;
    let leaders = try_join_all(keys("resigned").into_iter().map(campaign)).await?;
    let group = &client.group::<u32>("/group")?;
    let join = async |name: String| group.join(&name, &0).await;
    let staying = try_join_all(names("staying").into_iter().map(join)).await?;
    let leaving = try_join_all(names("leaving").into_iter().map(join)).await?;
    let crashed = &client.group::<u32>("/crashed")?;
    drop((crashed.join("a", &0).await?, crashed.join("b", &0).await?));
    let failover = soon("a failover", crashed.failovers(Duration::ZERO).await?.next()).await??;
    let survivors = try_join_all((0..COPIES).map(|_| crashed.failovers(Duration::ZERO))).await?;
    let mut scans: Vec<_> = (0..COPIES).map(|_| client.scan("/updated")).collect();
    for scan in &mut scans {
        scan.by_ref().take(COPIES).try_collect::<Vec<_>>().await?;
    }

    let mut kept = Kept { client, futures: Vec::new() };
    kept.add("get", keys("k"), |key| client.get(key)).await?;
    kept.add("get_json", keys("k"), |key| client.get_json::<u32>(key)).await?;
    let versioned = |key| client.get_json_with_version::<u32>(key);
    kept.add("get_json_with_version", keys("k"), versioned).await?;
    kept.add("exists", keys("k"), |key| client.exists(key)).await?;
    kept.add("children", keys("k"), |key| client.children(key)).await?;
    kept.add("list", keys("k"), |key| client.list(key)).await?;
    kept.add("scan", keys("k"), |key| client.scan(key).count()).await?;
    kept.add("later page of a scan", scans, StreamExt::count).await?;
    kept.add("export", keys("k"), |key| client.export(key).count()).await?;
    kept.add("clients", 0..COPIES, |_| client.clients()).await?;
    kept.add("put", keys("k"), |key| client.put(key, "")).await?;
    kept.add("put_json", keys("k"), |key| client.put_json(key, &1)).await?;
    kept.add("create", keys("new"), |key| client.create(key, "")).await?;
    let swap = |key| client.compare_and_set(key, Version::new(1), "");
    kept.add("compare_and_set", keys("k"), swap).await?;
    kept.add("commit", keys("k"), |key| client.commit(Transaction::new().put(key, ""))).await?;
    kept.add("delete", keys("k"), |key| client.delete(key)).await?;
    kept.add("delete_tree", keys("new"), |key| client.delete_tree(key)).await?;
    kept.add("register", keys("registered"), |key| client.register(key, "")).await?;
    kept.add("register_json", keys("json"), |key| client.register_json(key, &1)).await?;
    kept.add("update", &updated, |registration| registration.update("new")).await?;
    kept.add("update_json", &updated, |registration| registration.update_json(&1)).await?;
    kept.add("withdraw", withdrawn, |registration| registration.withdraw()).await?;
    kept.add("subscribe", keys("k"), |key| client.subscribe(key, Scope::Tree)).await?;
    kept.add("mirror", keys("k"), |key| client.mirror(key)).await?;
    kept.add("acquire", keys("acquired"), acquire).await?;
    let try_acquire = async |key| client.lock(key).try_acquire().await;
    kept.add("try_acquire", keys("tried"), try_acquire).await?;
    let timed = async |key| client.lock(key).acquire_timeout(WAIT_LIMIT).await;
    kept.add("acquire_timeout", keys("timed"), timed).await?;
    kept.add("queue", keys("acquired"), async |key| client.lock(key).queue().await).await?;
    kept.add("release", guards, |guard| guard.release()).await?;
    kept.add("campaign", keys("elected"), campaign).await?;
    kept.add("leader", keys("elected"), async |key| client.election(key).leader().await).await?;
    kept.add("observe", keys("elected"), async |key| client.election(key).observe().await).await?;
    kept.add("resign", leaders, |leader| leader.resign()).await?;
    kept.add("join", names("joining"), join).await?;
    kept.add("member's update", &staying, |member| member.update(&1)).await?;
    kept.add("leave", leaving, |member| member.leave()).await?;
    kept.add("view", 0..COPIES, |_| group.view()).await?;
    kept.add("events", 0..COPIES, |_| group.events()).await?;
    kept.add("failovers", 0..COPIES, |_| crashed.failovers(Duration::ZERO)).await?;
    kept.add("next failover", survivors, async |mut queue| queue.next().await).await?;
    kept.add("complete", 0..COPIES, |_| failover.complete(Transaction::new())).await?;
    Box::pin(keep_calls_of_recipes(&mut kept)).await?;
    Box::pin(keep_calls_of_operators(&mut kept, &cx)).await?;
    let (leaver, config) = (cx.client().await?, cx.config());
    kept.add("close", [leaver], async |leaver| leaver.close().await).await?;
    kept.add("connect_read_only", [config.clone()], Client::connect_read_only).await?;
    kept.add("connect", [config], Client::connect).await?;
    kept.add("closed", 0..COPIES, |_| client.closed()).await?;

    remote.fail(Fault::Cut);
    remote.reports(ConnectionState::Disconnected).await?;
    remote.recover().await?;
    same("whether the registrations are held", updated.iter().all(|it| it.is_held()), true)?;
    kept.add("raise_revision", [1], |number| client.raise_revision(number)).await.or_else(
        // It ends the session, so the check's own write may lose its answer.
        |error| match error.downcast_ref().map(rollkeep::Error::kind) {
            Some(rollkeep::ErrorKind::OutcomeUnknown) => Ok(()),
            _ => Err(error),
        },
    )?;
    remote.settle().await
}

/// Keeps the calls of live values, of jobs that run once per period, and of partitions.
async fn keep_calls_of_recipes(kept: &mut Kept<'_>) -> Result<()> {
    const PERIOD: Duration = Duration::from_secs(3600);
    let client = kept.client;
    let live_value = |key| client.live_value(key, 0);
    let values = try_join_all(keys("live").into_iter().map(live_value)).await?;
    kept.add("live_value", keys("live"), live_value).await?;
    kept.add("changed", values, |mut value| async move { value.changed().await }).await?;

    let try_start = |key| async move { client.once(key, PERIOD).try_start().await };
    let runs = async |name| {
        let starts = try_join_all(keys(name).into_iter().map(try_start)).await?;
        let run = |start| match start {
            Start::Run(run) => Ok(run),
            other => Err(anyhow!("a job that nobody has run is {other:?}")),
        };
        starts.into_iter().map(run).collect::<Result<Vec<_>>>()
    };
    let (completed, abandoned) = (runs("completed").await?, runs("abandoned").await?);
    kept.add("try_start", keys("started"), try_start).await?;
    kept.add("run's complete", completed, |run| run.complete()).await?;
    kept.add("run's release", abandoned, |run| run.release()).await?;

    let join = |key| async move { client.partitions(key, 1)?.join().await };
    let mut members = try_join_all(keys("owned").into_iter().map(join)).await?;
    let gained = try_join_all(members.iter_mut().map(|member| member.next()));
    let partitions = soon("a partition for each member", gained).await??;
    let leaving = members.split_off(COPIES / 2);
    kept.add("join of partitions", keys("shared"), join).await?;
    kept.add("partition's release", partitions, |partition| partition.release()).await?;
    kept.add("next partition", members, |mut member| async move { member.next().await }).await?;
    kept.add("leave of partitions", leaving, |member| member.leave()).await
}

/// Keeps the calls that operators' tools make. A store may refuse some of them as unsupported.
async fn keep_calls_of_operators(kept: &mut Kept<'_>, cx: &Context) -> Result<()> {
    let client = kept.client;
    let put = |key| client.put_with_ttl(key, "", WAIT_LIMIT);
    kept.add("put_with_ttl", keys("expiring"), put).await?;
    kept.add("time_to_live", keys("expiring"), |key| client.time_to_live(key)).await?;
    let key_ages = |key: String| async move { client.key_ages(&[Key::parse(&key)?]).await };
    kept.add("key_ages", keys("k"), key_ages).await?;
    let sessions = [cx.client().await?.session().id; COPIES];
    let session_ages = |session| async move { client.session_ages(&[session]).await };
    kept.add("session_ages", sessions, session_ages).await?;
    kept.add("evict", sessions, |session| client.evict(session)).await?;
    let since = Since::Version(client.put("/k", "").await?);
    kept.add("history", keys("k"), |key| client.history(key, Scope::Tree, since).count()).await?;

    let import = async |key| {
        let lines: Vec<_> = client.export(key).try_collect().await?;
        Import::from_reader(Cursor::new(lines.join(&b'\n'))).await.map(Import::overwrite)
    };
    let imports = try_join_all(keys("k").into_iter().map(import)).await?;
    let dry_run = |import: Import| async move { import.plan(client).await };
    kept.add("dry_run", imports.clone(), dry_run).await?;
    kept.add("import", imports, |import| import.run(client).count()).await
}

async fn buffered_reads_do_not_block_a_write(cx: Context) -> Result<()> {
    const KEYS: usize = 100;
    let client = cx.client().await?;
    let mut reads = stream::iter(0..KEYS).map(|key| client.get(format!("/in/{key}"))).buffered(8);
    let mut count = 0;
    while reads.try_next().await?.is_some() {
        soon("a put in the loop's body", client.put(format!("/out/{count}"), "")).await??;
        count += 1;
    }
    same("the keys written", client.list("/out").await?.len(), KEYS)
}

async fn a_cancelled_update_is_not_undone(cx: Context) -> Result<()> {
    let (peer, mut member) = (cx.client().await?, Remote::fragile(&cx).await?);
    let registration = member.client.register("/member", "old").await?;
    let value = async || Ok(peer.get("/member").await?.map(|entry| entry.value));
    let (cancel, cancelled) = tokio::sync::oneshot::channel();
    let update = async {
        tokio::select! {
            _ = registration.update("new") => {}
            _ = cancelled => {}
        }
    };
    let has_landed = async || Ok(value().await?.is_some_and(|value| value == "new"));
    let cancel = async { cancel.send(()).ok().context("the update ended without a reply") };
    member.losing_the_reply(update, has_landed, cancel).await?;

    member.fail(Fault::Cut);
    eventually("the value once the session has expired", value, None).await?;
    same("whether the session was kept", member.recover().await?, false)?;
    same("the value in the new session", value().await?, Some("new".into()))
}
