//! Other clients' sessions, as an operator sees them: their ids, their ages, and ending them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rollkeep::{
    ErrorKind, Key, SessionId,
    api::{Commit, SessionAges, Write},
};
use rollkeep_test_servers::{Kind, Trial};

use crate::{
    ALL,
    checks::is_failure,
    site::{Site, session},
};

const HOUR: Duration = Duration::from_secs(3600);

pub fn tests() -> Vec<Trial> {
    crate::tests![
        ages_come_from_the_tables_and_an_ended_session_has_none: ALL,
        the_documented_sql_converts_a_session_id: ALL,
    ]
}

async fn ages_come_from_the_tables_and_an_ended_session_has_none(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let (stuck, operator) = (session(site.config()).await?, session(site.config()).await?);
    let (id, keys) = (stuck.session().id, [Key::parse("/absent")?, Key::parse("/member")?]);
    let register = || Commit::new([], [Write::PutEphemeral(keys[1].clone(), "up".into())]);
    stuck.commit(register()).await?;
    site.sql(
        "UPDATE registry_client_heartbeat \
         SET create_time = create_time - 7200000, last_heartbeat_time = last_heartbeat_time - 3600000; \
         UPDATE registry_data SET create_time = create_time - 10800000",
    )
    .await?;
    stuck.commit(register()).await?;

    let hours = |age: Option<Duration>| age.map(|age| age.as_secs() / HOUR.as_secs());
    let ages = operator.session_ages(&[SessionId::TTL, id]).await?;
    let found: Vec<_> = ages.iter().map(|it| (hours(it.session), hours(it.heartbeat))).collect();
    ensure!(found == [(None, None), (Some(2), Some(1))], "{ages:?}");
    ensure!(operator.key_ages(&keys).await?.into_iter().map(hours).eq([None, Some(3)]));

    for _ in 0..2 {
        operator.end_session(id).await?;
    }
    ensure!(operator.session_ages(&[id]).await? == [SessionAges::default()]);
    is_failure(stuck.commit(register()).await, ErrorKind::SessionExpired, "")?;
    ensure!(operator.key_ages(&keys).await? == [None, None]);
    Ok(())
}

async fn the_documented_sql_converts_a_session_id(kind: Kind) -> Result<()> {
    const EXAMPLE: &str = "00002a5f3c9e71d4";
    let name = match kind {
        Kind::Postgres => "| PostgreSQL | `",
        Kind::Sqlite => "| SQLite | `",
        _ => "| MySQL, MariaDB | `",
    };
    let mut rows = include_str!("../../../docs/sql.md").lines().filter(|it| it.contains(EXAMPLE));
    let row = rows.find(|row| row.starts_with(name)).context("the page has no such row")?;
    let expressions: Vec<&str> = row.split('`').skip(1).step_by(2).collect();

    let site = Site::new(kind).await?;
    let session = session(site.config()).await?;
    let id = session.session().id.to_string();
    let (to_hex, from_hex) = (expressions[0], expressions[1].replace(EXAMPLE, &id));
    let query = format!("SELECT {to_hex} FROM registry_client_heartbeat WHERE id = {from_hex}");
    ensure!(site.sql(&query).await? == [[id]]);
    Ok(())
}
