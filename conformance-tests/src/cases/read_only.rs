//! Clients that only read.

use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::{FutureExt, TryStreamExt};
use rollkeep::{
    Client, Config, ConnectionState, ErrorKind, Event, Scope, Transaction,
    api::Depth,
    migration::{Migration, Step},
};

use crate::{
    Case,
    case::case,
    check::{eventually, refused, same, soon},
    context::Context,
    faults::remote::Route,
    proxy::Fault,
    view::{Events, content, value},
};

pub(crate) fn cases() -> Vec<Case> {
    vec![
        case!(
            "read_only",
            a_reader_sees_all_and_stores_nothing,
            "A read-only client reads and follows what others do, and stores nothing itself."
        ),
        case!(
            "read_only",
            every_write_is_denied,
            "A read-only client's writes, locks and registrations fail at once as denied."
        ),
        case!(
            "read_only",
            a_cut_off_reader_catches_up,
            "A read-only client comes back after an outage, also if the revision was raised."
        ),
        case!(
            "read_only",
            a_reader_follows_a_migration,
            "A read-only client works during a migration's freeze, and then follows or ends."
        ),
    ]
}

/// A read-only client that is closed when the case ends.
async fn connect_reader(cx: &Context, config: Config) -> Result<Client> {
    let client = Client::connect_read_only(config).await?;
    let handle = client.clone();
    cx.at_the_end(async move {
        let _ = handle.close().await;
    });
    Ok(client)
}

async fn a_reader_sees_all_and_stores_nothing(cx: Context) -> Result<()> {
    let reader = connect_reader(&cx, cx.steady_config()).await?;
    let mut events = Events::of(&reader, "/keys", Scope::Descendants).await?;
    same("the keys of an unused namespace", reader.list("/").await?, [])?;
    let stored = cx.raw().await?.list(cx.namespace().root(), Depth::All).try_concat().await?;
    same("all that the namespace holds, reserved keys included", stored, [])?;

    let writer = cx.client().await?;
    let version = writer.put_json("/keys/a", &1).await?;
    events.expect("added /keys/a=1").await?;
    let registration = writer.register("/keys/b", "up").await?;
    events.expect("added /keys/b=up").await?;
    let guard = writer.lock("/lock").acquire().await?;
    let _member = writer.group("/group")?.join("one", &1).await?;

    let read = reader.get_json_with_version("/keys/a").await?;
    same("the value and its version", read, Some((1, version)))?;
    same("the listing", reader.list("/").await?, writer.list("/").await?)?;
    same("the children", reader.children("/keys").await?, ["a", "b"])?;
    let sessions: Vec<_> = reader.clients().await?.iter().map(|it| it.session).collect();
    same("the sessions of the clients", sessions, [writer.session().id])?;
    let tokens: Vec<_> = reader.lock("/lock").queue().await?.iter().map(|it| it.token).collect();
    same("the tokens in the lock's queue", tokens, [guard.token()])?;
    let members = reader.group::<u32>("/group")?.view().await?.members();
    same("the number of members", members.len(), 1)?;
    let exported: Vec<_> = reader.export("/keys").try_collect().await?;
    same("the lines of an export with one key", exported.len(), 3)?;

    registration.withdraw().await?;
    events.expect("removed /keys/b=up").await
}

async fn every_write_is_denied(cx: Context) -> Result<()> {
    fn denied<T>(what: &str, call: impl Future<Output = rollkeep::Result<T>>) -> Result<()> {
        let result = call.now_or_never().with_context(|| format!("{what} did not fail at once"))?;
        refused(what, result, ErrorKind::Denied).map(drop)
    }
    let (writer, reader) = (cx.client().await?, connect_reader(&cx, cx.steady_config()).await?);
    let version = writer.put("/key", "old").await?;
    let (lock, minute) = (reader.lock("/lock"), Duration::from_secs(60));

    denied("put", reader.put("/key", "new"))?;
    denied("put_with_ttl", reader.put_with_ttl("/new", "", minute))?;
    denied("create", reader.create("/new", ""))?;
    denied("compare_and_set", reader.compare_and_set("/key", version, "new"))?;
    denied("delete", reader.delete("/key"))?;
    denied("delete_tree", reader.delete_tree("/absent"))?;
    denied("a commit without writes", reader.commit(Transaction::new().if_exists("/key")))?;
    denied("register", reader.register("/new", ""))?;
    denied("acquire", lock.acquire())?;
    denied("try_acquire", lock.try_acquire())?;
    denied("acquire_timeout", lock.acquire_timeout(minute))?;
    denied("campaign", reader.election("/leader").campaign(""))?;
    denied("joining a group", reader.group("/group")?.join("one", &1))?;
    denied("joining partitions", reader.partitions("/partitions", 1)?.join())?;
    denied("try_start", reader.once("/job", minute).try_start())?;
    denied("evict", reader.evict(writer.session().id))?;
    denied("raise_revision", reader.raise_revision(1))?;

    let flags = [reader.is_read_only(), writer.is_read_only()];
    same("whether the reader and the writer are read-only", flags, [true, false])?;
    same("the keys afterwards", content(&reader, "/").await?, ["/key=old"])
}

async fn a_cut_off_reader_catches_up(cx: Context) -> Result<()> {
    let writer = cx.client().await?;
    let version = writer.put("/keys/changed", "old").await?;
    writer.put("/keys/removed", "old").await?;
    let mut remote = Route::new(&cx).await?.read_only().connect().await?;
    let mut events = Events::of(&remote.client, "/keys", Scope::Descendants).await?;
    let mirror = remote.client.mirror("/keys").await?;

    remote.fail(Fault::Cut);
    remote.reports(ConnectionState::Disconnected).await?;
    same("whether the mirror is stale", mirror.stale_reason().is_some(), true)?;
    writer.commit(Transaction::new().put("/keys/changed", "new").delete("/keys/removed")).await?;
    writer.raise_revision(version.get() + 1_000_000).await?;
    remote.recover().await?;

    let entries = writer.list("/keys").await?;
    events.converge_on(&entries).await?;
    eventually("the mirror", async || Ok(mirror.entries()), entries).await
}

/// The target is a store in memory, so that the case needs nothing beyond its namespace.
async fn a_reader_follows_a_migration(cx: Context) -> Result<()> {
    let target = format!("memory:read-only-{}", fastrand::u64(..));
    let with_next = |namespace: &str| {
        let config = cx.steady_config().set("next.type", "memory").set("next.url", &target);
        config.set("next.namespace", namespace)
    };
    let writer = cx.connect(with_next("moved")).await?;
    let _member = writer.register("/keys/member", "up").await?;
    let follower = connect_reader(&cx, with_next("moved")).await?;
    let mut events = Events::of(&follower, "/keys", Scope::Descendants).await?;

    let to = Config::from(&target).without_environment().set("namespace", "moved");
    let mut steps = Migration::new(cx.steady_config(), to).run();
    while steps.try_next().await?.context("the migration had no freeze")? != Step::Acknowledged {}
    let astray = connect_reader(&cx, with_next("elsewhere")).await?;
    let during = value(&astray, "/keys/member").await?;
    same("a value during the freeze", during.as_deref(), Some("up"))?;
    let mut ending = astray.subscribe("/keys", Scope::Descendants).await?;
    while ending.try_next().await?.is_some_and(|event| event != Event::Synced) {}

    let finish = async {
        steps.try_collect::<Vec<_>>().await?;
        anyhow::Ok(writer.put("/keys/after", "new").await?)
    };
    let mut ending = ending.try_filter(|event| std::future::ready(*event != Event::Synced));
    // The member leaves the old store meanwhile, which no subscriber may report.
    let (_, (), ended) = tokio::try_join!(
        finish,
        events.expect("added /keys/after=new"),
        soon("the end of a subscription that cannot follow", ending.try_next()),
    )?;
    refused("the next event of a subscription that cannot follow", ended, ErrorKind::Moved)?;
    same("the keys in the new store", follower.list("/").await?, writer.list("/").await?)
}
