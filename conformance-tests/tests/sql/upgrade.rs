//! A URL with a parameter that release 0.1.0 ignored, and a cluster in the place that it used.

use anyhow::{Result, ensure};
use rollkeep::{Client, Config, ErrorKind};
use rollkeep_test_servers::{Kind, Port, Setup, Trial, USER};

use crate::{
    POSTGRES, SERVERS,
    checks::{is_failure, refuses, until},
    site::{Site, config},
    warnings,
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        data_is_not_left_behind: SERVERS,
        live_sessions_are_not_left_behind: SERVERS,
        a_running_client_reconnects_whatever_the_former_place_holds: POSTGRES,
        a_misspelt_database_is_refused_at_once: SERVERS,
        another_schema_is_another_place: POSTGRES,
        another_server_is_another_place: SERVERS,
        a_former_place_that_cannot_be_used_gets_a_warning: SERVERS,
        a_former_place_that_does_not_answer_needs_confirming: SERVERS,
    ]
}

fn in_namespace(url: &str, namespace: &str) -> Config {
    config(url).set("namespace", namespace)
}

async fn starts(config: Config) -> Result<()> {
    Ok(Client::connect(config).await?.close().await?)
}

/// A client of the namespace `prod` that has written a key.
async fn cluster_at(site: &Site) -> Result<Client> {
    let client = Client::connect(in_namespace(&site.url(), "prod")).await?;
    client.put("/key", "value").await?;
    Ok(client)
}

async fn data_is_not_left_behind(kind: Kind) -> Result<()> {
    let (former, named) = (Site::new(kind).await?, Site::new(kind).await?);
    cluster_at(&former).await?.close().await?;
    let url = format!("{}?dbname={}", former.url(), named.database);
    for words in [&former.database, &named.database, "has no tables", "confirm-location"] {
        refuses(in_namespace(&url, "prod"), ErrorKind::Config, words).await?;
    }
    ensure!(named.sql("SELECT 1 FROM registry_meta").await.is_err(), "the refusal made tables");

    // The check is about this prefix and this namespace only.
    starts(in_namespace(&url, "prod").set("table-prefix", "other_")).await?;
    starts(in_namespace(&url, "pro")).await?;
    // The named place has tables now.
    starts(in_namespace(&url, "prod")).await
}

async fn live_sessions_are_not_left_behind(kind: Kind) -> Result<()> {
    let (former, named) = (Site::new(kind).await?, Site::new(kind).await?);
    let running = cluster_at(&former).await?;
    let url = format!("{}?dbname={}", former.url(), named.database);
    starts(in_namespace(&url, "prod").set("confirm-location", "true")).await?;
    refuses(in_namespace(&url, "prod"), ErrorKind::Config, "live sessions").await?;
    starts(in_namespace(&url, "staging")).await?;
    starts(config(&url)).await?;
    running.close().await?;
    starts(in_namespace(&url, "prod")).await?;

    // A client that was killed leaves its rows, and counts until its session is overdue.
    former
        .sql(
            "INSERT INTO registry_client_heartbeat VALUES (7, 'killed', 1, 0, 0, 99999999999999); \
             INSERT INTO registry_data (data_key, data_value, data_type, client_id, revision, \
               create_revision, create_time, last_update_time) \
             VALUES ('/prod/.registry/clients/killed', '', 'EPHEMERAL', 7, 1, 1, 0, 0)",
        )
        .await?;
    refuses(in_namespace(&url, "prod"), ErrorKind::Config, "live sessions").await?;
    former.sql("UPDATE registry_client_heartbeat SET expire_time = 1").await?;
    starts(in_namespace(&url, "prod")).await
}

async fn a_running_client_reconnects_whatever_the_former_place_holds(kind: Kind) -> Result<()> {
    let (former, named) = (Site::new(kind).await?, Site::new(kind).await?);
    let url = format!("{}?dbname={}", former.url(), named.database);
    let client = Client::connect(in_namespace(&url, "prod")).await?;
    let first = client.session();
    let _stray = cluster_at(&former).await?;
    named.sql("DELETE FROM registry_client_heartbeat").await?;
    let is_back = async || Ok(client.put("/a", "x").await.is_ok() && client.session() != first);
    until("a new session", is_back).await
}

async fn a_misspelt_database_is_refused_at_once(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    if !site.is_postgres() {
        site.sql(&format!("GRANT ALL ON misspelt.* TO {USER}")).await?;
    }
    refuses(config(format!("{}?dbname=misspelt", site.url())), ErrorKind::Config, "misspelt").await
}

async fn another_schema_is_another_place(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.sql(&format!("CREATE SCHEMA tenant AUTHORIZATION {USER}")).await?;
    let with = |query: &str| in_namespace(&format!("{}?{query}", site.url()), "prod");
    let running = cluster_at(&site).await?;
    // This names the schema that the cluster is in already.
    starts(with("schema=public")).await?;
    refuses(with("schema=tenant"), ErrorKind::Config, "live sessions").await?;
    running.close().await?;

    for words in ["schema \"tenant\" of", "the default schema of", "has no tables"] {
        refuses(with("options=-c%20search_path%3Dtenant"), ErrorKind::Config, words).await?;
    }
    let property = with("").set("hikari-config.data-source-properties.currentSchema", "tenant");
    refuses(property, ErrorKind::Config, "has no tables").await?;
    let spring = Config::new().environment([
        ("REGISTRY_TYPE", "jdbc"),
        ("REGISTRY_NAMESPACE", "prod"),
        ("SPRING_DATASOURCE_URL", &site.url()),
        ("SPRING_DATASOURCE_HIKARI_SCHEMA", "tenant"),
    ]);
    refuses(spring, ErrorKind::Config, "has no tables").await?;
    // Release 0.1.0 honoured this one, so no cluster is moved by it.
    starts(with("currentSchema=tenant")).await
}

async fn another_server_is_another_place(kind: Kind) -> Result<()> {
    let former = Site::new(kind).await?;
    let mut named = Site::on(Setup::new(kind)?)?;
    let name = &former.database;
    named
        .sql(&match kind {
            Kind::Postgres => format!("CREATE DATABASE {name} OWNER {USER}"),
            _ => format!("CREATE DATABASE {name}; GRANT ALL ON {name}.* TO {USER}"),
        })
        .await?;
    named.database = name.clone();
    let (_running, _other) = (cluster_at(&former).await?, cluster_at(&named).await?);
    let url = format!("{}?port={}", former.url(), named.server.setup().address().port());
    for site in [&former, &named] {
        let address = site.server.setup().address().to_string();
        refuses(in_namespace(&url, "prod"), ErrorKind::Config, &address).await?;
    }
    Ok(())
}

async fn a_former_place_that_cannot_be_used_gets_a_warning(kind: Kind) -> Result<()> {
    let (former, named, nobody) = (Site::new(kind).await?, Site::new(kind).await?, Port::free()?);
    let closed = named.in_database(named.server.url_at(nobody.address()));
    starts(config(format!("{closed}?port={}", named.server.setup().address().port()))).await?;
    ensure!(warnings::saying("not checked for data") == 1);

    cluster_at(&former).await?.close().await?;
    former
        .sql(&match kind {
            Kind::Postgres => format!("REVOKE ALL ON registry_data FROM {USER}"),
            _ => format!("REVOKE ALL ON {}.* FROM {USER}", former.database),
        })
        .await?;
    starts(in_namespace(&format!("{}?dbname={}", former.url(), named.database), "prod")).await?;
    ensure!(warnings::saying("not checked for data") == 2);
    Ok(())
}

async fn a_former_place_that_does_not_answer_needs_confirming(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let former = site.in_database(site.server.url_at(silent.local_addr()?));
    let config = config(format!("{former}?port={}", site.server.setup().address().port()));
    let refusal = Client::connect(config.clone().set("connection-timeout", "20s")).await;
    is_failure(refusal, ErrorKind::Unavailable, "set confirm-location to true")?;
    ensure!(site.sql("SELECT 1 FROM registry_meta").await.is_err(), "the refusal made tables");
    starts(config.set("confirm-location", "true")).await
}
