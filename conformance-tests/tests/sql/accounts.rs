//! Accounts with few rights, wrong passwords and new ones.

use anyhow::{Context, Result, ensure};
use rollkeep::{Client, ErrorKind};
use rollkeep_test_servers::{Kind, PASSWORD, Trial};

use crate::{
    SERVERS,
    checks::{follow, hears, refuses, until, works},
    site::{Site, config},
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        an_account_without_ddl_rights_works_on_tables_made_for_it: SERVERS,
        a_wrong_password_or_database_fails_at_once: SERVERS,
        new_connections_use_a_rotated_password: SERVERS,
    ]
}

/// The clause that sets a password.
pub fn identified(site: &Site, password: &str) -> String {
    match site.is_postgres() {
        true => format!("PASSWORD '{password}'"),
        false => format!("IDENTIFIED BY '{password}'"),
    }
}

/// Makes an account with the database's name, which may only read and write rows.
pub async fn create_account(site: &Site) -> Result<&str> {
    let (name, rights) = (&site.database, "GRANT SELECT, INSERT, UPDATE, DELETE");
    let grant = match site.is_postgres() {
        true => format!(
            "REVOKE CREATE ON SCHEMA public FROM PUBLIC; \
             ALTER DEFAULT PRIVILEGES {rights} ON TABLES TO {name}"
        ),
        false => format!("{rights} ON {name}.* TO {name}"),
    };
    site.sql(&format!("CREATE USER {name} {}; {grant}", identified(site, PASSWORD))).await?;
    Ok(name)
}

pub async fn run_setup_sql(site: &Site) -> Result<()> {
    let resolved = site.config().resolve()?;
    let script = resolved.plugin().setup_sql(resolved.settings())?.context("no set-up SQL")?;
    let Err(error) = site.sql(&script).await else { return Ok(()) };
    // Before 8.0.29, MySQL has no `IF NOT EXISTS` for procedures.
    let is_old = async || anyhow::Ok(site.number("SELECT 1 /*!80029 - 1 */").await? == 1);
    let exists = error.root_cause().to_string().contains("write_1 already exists");
    if exists && site.server.kind() == Kind::MySql && is_old().await? { Ok(()) } else { Err(error) }
}

async fn an_account_without_ddl_rights_works_on_tables_made_for_it(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let config = site.config().set("user", create_account(&site).await?);
    refuses(config.clone(), ErrorKind::Denied, "rollkeep schema").await?;
    run_setup_sql(&site).await?;
    works(config.clone()).await?;

    let client = Client::connect(config).await?;
    let version = client.put("/kept", "x").await?;
    run_setup_sql(&site).await?;
    ensure!(client.exists("/kept").await?, "a second set-up emptied the tables");
    ensure!(client.put("/kept", "y").await? > version, "a second set-up reset the revision");

    let name = &site.database;
    let tables = if site.is_postgres() { "registry_client_heartbeat" } else { "*" };
    site.sql(&format!("REVOKE DELETE ON {tables} FROM {name}")).await?;
    refuses(site.config().set("user", name), ErrorKind::Denied, "denied").await
}

async fn a_wrong_password_or_database_fails_at_once(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let cause = if site.is_postgres() { "password authentication failed" } else { "Access denied" };
    refuses(site.config().set("password", format!("{PASSWORD}!")), ErrorKind::Denied, cause)
        .await?;
    let elsewhere = config(format!("{}_absent", site.server.admin_url()));
    refuses(elsewhere, ErrorKind::Config, "rollkeep_absent").await
}

async fn new_connections_use_a_rotated_password(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let user = create_account(&site).await?;
    run_setup_sql(&site).await?;
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("password");
    std::fs::write(&file, format!("{PASSWORD}\n"))?;
    let config = site.config().set("user", user).set("password-file", file.display().to_string());
    let client = Client::connect(config).await?;
    let (session, mut events) = (client.session(), follow(&client, "/").await?);

    std::fs::write(&file, "the-next-one\r\n")?;
    site.sql(&format!("ALTER USER {user} {}", identified(&site, "the-next-one"))).await?;
    site.sql(&match site.is_postgres() {
        true => format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{user}'"
        ),
        false => {
            let list =
                format!("SELECT id FROM information_schema.processlist WHERE user = '{user}'");
            site.sql(&list).await?.concat().iter().map(|id| format!("KILL {id};")).collect()
        }
    })
    .await?;

    until("a new connection", async || Ok(client.get("/a").await.is_ok())).await?;
    client.put("/a", "x").await?;
    hears(&mut events, "+/a").await?;
    ensure!(client.session() == session, "the session was lost");
    Ok(())
}
