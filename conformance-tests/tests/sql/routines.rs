//! Adding the stored routine to a store that lacks it, or has that of another release.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use rollkeep::Client;
use rollkeep_test_servers::{Kind, Setup, Trial, USER};

use crate::{
    POSTGRES, SERVERS,
    accounts::{create_account, run_setup_sql},
    checks::works,
    site::{Site, session},
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        clients_that_start_together_add_a_missing_routine: SERVERS,
        no_routine_is_added_when_set_up_is_turned_off: SERVERS,
        an_account_without_the_right_sends_nothing_that_is_refused: SERVERS,
        an_earlier_function_is_replaced_and_a_later_one_is_kept: POSTGRES,
        the_function_is_added_beside_the_tables: POSTGRES,
    ]
}

pub async fn drop_routine(site: &Site) -> Result<()> {
    let name =
        if site.is_postgres() { "FUNCTION registry_write" } else { "PROCEDURE registry_write_1" };
    site.sql(&format!("DROP {name}")).await.map(drop)
}

pub async fn has_routine(site: &Site) -> Result<bool> {
    let schema = if site.is_postgres() { "'public'" } else { "DATABASE()" };
    let query =
        format!("SELECT 1 FROM information_schema.routines WHERE routine_schema = {schema}");
    Ok(!site.sql(&query).await?.is_empty())
}

async fn set_up_without_routine(site: &Site) -> Result<()> {
    session(site.config()).await?.close().await?;
    drop_routine(site).await
}

/// Changes the comment by which PostgreSQL's function gives its edition.
async fn set_edition(site: &Site, comment: &str) -> Result<()> {
    let edit = format!("regexp_replace(prosrc, '-- Edition [0-9]+', '{comment}')");
    site.sql(&format!("UPDATE pg_proc SET prosrc = {edit} WHERE proname = 'registry_write'"))
        .await
        .map(drop)
}

async fn clients_that_start_together_add_a_missing_routine(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    set_up_without_routine(&site).await?;
    let config = site.config().set("connection-timeout", "40s");
    let start_and_write = async |_| Client::connect(config.clone()).await?.put("/key", "x").await;
    try_join_all((0..8).map(start_and_write)).await?;
    ensure!(has_routine(&site).await?);
    Ok(())
}

async fn no_routine_is_added_when_set_up_is_turned_off(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    set_up_without_routine(&site).await?;
    works(site.config().set("initialize-schema", "false")).await?;
    ensure!(!has_routine(&site).await?);
    run_setup_sql(&site).await?;
    ensure!(has_routine(&site).await?);
    Ok(())
}

async fn an_account_without_the_right_sends_nothing_that_is_refused(kind: Kind) -> Result<()> {
    let site = Site::on(Setup::new(kind)?)?.in_new_database().await?;
    let config = site.config().set("user", create_account(&site).await?);
    run_setup_sql(&site).await?;
    let attempts = async || match site.is_postgres() {
        true => Ok(vec![vec![site.server.log().matches("ERROR:").count().to_string()]]),
        false => {
            let names = "'Com_create_procedure', 'Com_call_procedure'";
            site.sql(&format!("SHOW GLOBAL STATUS WHERE Variable_name IN ({names})")).await
        }
    };
    let before = attempts().await?;
    // On PostgreSQL the account may not replace the function. On MySQL it may not call it.
    if site.is_postgres() {
        site.sql(&format!("GRANT CREATE ON SCHEMA public TO {}", site.database)).await?;
        set_edition(&site, "").await?;
    }
    works(config.clone()).await?;
    if site.is_postgres() {
        site.sql(&format!("REVOKE CREATE ON SCHEMA public FROM {}", site.database)).await?;
    }
    drop_routine(&site).await?;
    works(config).await?;
    assert_eq!(attempts().await?, before);
    Ok(())
}

async fn an_earlier_function_is_replaced_and_a_later_one_is_kept(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let body =
        async || site.sql("SELECT prosrc FROM pg_proc WHERE proname = 'registry_write'").await;
    session(site.config()).await?;
    let current = body().await?;

    set_edition(&site, "").await?;
    ensure!(body().await? != current);
    session(site.config()).await?;
    ensure!(body().await? == current, "the earlier function was kept");

    set_edition(&site, "-- Edition 1000").await?;
    let later = body().await?;
    session(site.config()).await?;
    run_setup_sql(&site).await?;
    ensure!(later != current && body().await? == later, "the later function was replaced");
    Ok(())
}

async fn the_function_is_added_beside_the_tables(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    set_up_without_routine(&site).await?;
    // The default search path starts with the schema that has the account's name.
    site.sql(&format!("CREATE SCHEMA AUTHORIZATION {USER}")).await?;
    session(site.config()).await?;
    ensure!(has_routine(&site).await?);
    Ok(())
}
