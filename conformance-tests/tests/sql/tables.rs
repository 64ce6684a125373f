//! Making the tables, and refusing tables and servers that cannot keep the contract.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rollkeep::{Client, ErrorKind};
use rollkeep_test_servers::{Kind, Need, Setup, Trial, USER};

use crate::{
    ALL, MARIADB, MYSQL, POSTGRES, SERVERS,
    checks::{is_failure, refuses, until, works},
    site::Site,
};

const GALERA: &str = "/usr/lib/galera/libgalera_smm.so";

pub fn tests() -> Vec<Trial> {
    crate::tests![
        clients_that_start_together_all_start: ALL,
        a_starting_client_cannot_deadlock_with_set_up: POSTGRES,
        no_table_is_made_when_that_is_turned_off: ALL,
        newer_tables_are_refused_untouched: ALL,
        keys_without_their_revision_row_are_refused: ALL,
        two_prefixes_do_not_meet: ALL,
        the_tables_can_be_in_another_schema: POSTGRES,
        the_lock_view_shows_holders_and_waiters: ALL,
        a_table_that_a_crash_would_damage_is_refused: SERVERS,
        galera_is_refused: MARIADB [Need::file(GALERA)],
        a_group_with_several_primaries_is_refused: MYSQL,
    ]
}

async fn clients_that_start_together_all_start(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let config = site.config().set("connection-timeout", "40s");
    let clients = try_join_all((0..16).map(|_| Client::connect(config.clone()))).await?;
    ensure!(clients[0].clients().await?.len() == 16);
    Ok(())
}

/// Set-up locks the table of keys, and then the table of sessions.
async fn a_starting_client_cannot_deadlock_with_set_up(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.client().await?.close().await?;
    let mut set_up = site.admin().await?;
    set_up.run("BEGIN; LOCK registry_data IN SHARE MODE").await?;
    let finish_set_up = async {
        let waiters = "SELECT COUNT(*) FROM pg_locks \
                       WHERE NOT granted AND relation = 'registry_data'::regclass";
        until("the client to wait", async || Ok(site.number(waiters).await? > 0)).await?;
        set_up.run("LOCK registry_client_heartbeat IN SHARE MODE NOWAIT; COMMIT").await
    };
    tokio::try_join!(site.client(), finish_set_up).map(drop)
}

async fn no_table_is_made_when_that_is_turned_off(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let config = site.config().set("initialize-schema", "false");
    refuses(config, ErrorKind::Config, "rollkeep schema").await?;
    ensure!(site.sql("SELECT 1 FROM registry_meta").await.is_err());
    Ok(())
}

async fn newer_tables_are_refused_untouched(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let running = site.client().await?;
    site.sql("UPDATE registry_meta SET schema_version = 2; DROP TABLE registry_data_change_event")
        .await?;
    let content = "SELECT * FROM registry_meta; SELECT id FROM registry_client_heartbeat; \
                   SELECT revision FROM registry_data";
    let before = site.sql(content).await?;

    refuses(site.config(), ErrorKind::Incompatible, "schema version 2").await?;
    is_failure(running.put("/a", "x").await, ErrorKind::Incompatible, "schema version 2")?;
    ensure!(site.sql(content).await? == before);
    ensure!(site.sql("SELECT * FROM registry_data_change_event").await.is_err(), "set-up ran");
    Ok(())
}

async fn keys_without_their_revision_row_are_refused(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let client = site.client().await?;
    client.put("/a", "x").await?;
    client.close().await?;
    site.sql("DELETE FROM registry_meta").await?;
    refuses(site.config(), ErrorKind::Config, "finish restoring").await
}

async fn two_prefixes_do_not_meet(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let config = site.config().set("table-prefix", "the_longest_prefix_has_30_chrs");
    let usual = site.client().await?;
    usual.put("/works/e", "would be in the way").await?;
    let _guard = usual.lock("/works-lock").acquire().await?;
    works(config).await?;
    ensure!(usual.children("/works").await? == ["e"]);
    ensure!(usual.clients().await?.len() == 1);
    Ok(())
}

async fn the_tables_can_be_in_another_schema(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let config = crate::site::config(format!("jdbc:{}?currentSchema=Ops,public", site.url()));
    refuses(config.clone(), ErrorKind::Config, "schema \"ops\" does not exist").await?;
    site.sql(&format!("CREATE SCHEMA ops AUTHORIZATION {USER}")).await?;
    works(config).await?;
    let schemas = "SELECT DISTINCT schemaname FROM pg_tables WHERE tablename LIKE 'registry%'";
    ensure!(site.sql(schemas).await? == [["ops"]]);
    Ok(())
}

async fn the_lock_view_shows_holders_and_waiters(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let named = |name| Client::connect(site.config().set("client-name", name));
    let (first, second) = (named("o'first").await?, named("second").await?);
    site.create_optional_view().await?;
    let _member = first.register("/nodes/no-lock", "x").await?;
    let _guards = (
        first.lock("/a").acquire().await?,
        first.read_lock("/b/c").acquire().await?,
        second.read_lock("/b/c").acquire().await?,
    );
    let lock = second.lock("/a");
    let queued = until("a waiter", async || Ok(lock.queue().await?.len() == 2));
    let view = async {
        queued.await?;
        site.sql("SELECT lock_key, state, lock_owner FROM registry_lock ORDER BY 1, 2, 3").await
    };
    let view = tokio::select! {
        _ = lock.acquire() => anyhow::bail!("the waiter stopped waiting"),
        view = view => view?,
    };
    let expected = [
        ["/a", "holder", "o'first"],
        ["/a", "waiter", "second"],
        ["/b/c", "holder", "o'first"],
        ["/b/c", "holder", "second"],
    ];
    ensure!(view == expected, "{view:?}");
    Ok(())
}

async fn a_table_that_a_crash_would_damage_is_refused(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.client().await?.close().await?;
    let (change, cause) = match site.is_postgres() {
        true => ("SET UNLOGGED", "unlogged"),
        false => ("ENGINE = MyISAM", "another engine than InnoDB"),
    };
    site.sql(&format!("ALTER TABLE registry_data_change_event {change}")).await?;
    refuses(site.config(), ErrorKind::Config, cause).await
}

async fn galera_is_refused(kind: Kind) -> Result<()> {
    // The accounts are made first, since a member takes no statement until it has joined.
    let plain = Site::on(Setup::new(kind)?)?;
    plain.server.stop()?;
    let setup = Setup::new(kind)?;
    std::fs::rename(plain.server.setup().data(), setup.data())?;
    let peers = format!("gmcast.listen_addr=tcp://{};gcache.size=4M", setup.peer_address());
    let setup = setup
        .option("wsrep-on", "ON")
        .option("wsrep-provider", GALERA)
        .option("wsrep-provider-options", peers)
        .option("wsrep-cluster-address", "gcomm://")
        .option("wsrep-node-address", "127.0.0.1")
        .option("binlog-format", "ROW");
    is_refused_before_set_up(Site::on(setup)?).await
}

async fn a_group_with_several_primaries_is_refused(kind: Kind) -> Result<()> {
    let setup = Setup::new(kind)?
        .option("plugin-load-add", "group_replication.so")
        .option("group-replication-start-on-boot", "OFF")
        .option("group-replication-single-primary-mode", "OFF");
    is_refused_before_set_up(Site::on(setup)?).await
}

async fn is_refused_before_set_up(site: Site) -> Result<()> {
    refuses(site.config(), ErrorKind::Config, "several writers").await?;
    ensure!(site.sql("SHOW TABLES").await?.is_empty());
    Ok(())
}
