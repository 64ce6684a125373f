//! The tables: their names, their version, and making them on first use.

use rollkeep_api::{Error, ErrorKind, Result};

use crate::{
    connect::{
        failure::{Failure, Fault},
        pool::{Freshness, Link},
        rows::exactly,
    },
    context::session_context::Store,
    sql::schema::{self, Names},
};

/// What a database has of the registry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    SetUp {
        revision: i64,
    },
    /// Keys or sessions, but no revision row.
    Partial,
    /// No tables, or none with a key, a session or the revision.
    Empty,
}

/// Makes sure that the database and its tables are fit for use, and gives the connection used.
pub(crate) async fn ensure(store: &Store) -> Result<Link> {
    let mut link = store.pool.dial().await.map_err(Failure::at_start)?;
    let mut found = version(store, &mut link).await?;
    if found.is_none() && has_rows(store, &mut link, &store.names.data).await? {
        // Another client may have set the tables up meanwhile.
        found = Some(version(store, &mut link).await?.ok_or_else(|| half_restored(store))?);
    }
    match found {
        Some(version) => {
            schema::check_version(version)?;
            inspect(store, &mut link).await?;
            try_rights(store, &mut link).await.map_err(Failure::at_start)?;
        }
        None if store.options.initialize_schema => create(store, &mut link).await?,
        None => return Err(missing(store, ErrorKind::Config, "initialize-schema is off")),
    }
    Ok(link)
}

pub(crate) async fn create(store: &Store, link: &mut Link) -> Result<()> {
    inspect(store, link).await?;
    let script = vec![store.names.fill(store.dialect.schema)];
    match store.pool.ask(link, script, Freshness::Any).await {
        Ok(_) => Ok(()),
        Err(failure) if failure.fault == Fault::Denied => {
            let error = missing(store, ErrorKind::Denied, "the account may not create them");
            Err(error.with_source(failure.to_string()))
        }
        Err(failure) => Err(failure.into()),
    }
}

pub(crate) async fn content(store: &Store, link: &mut Link) -> Result<Content, Failure> {
    let Names { data, heartbeats, meta, .. } = &store.names;
    let query = format!("SELECT revision FROM {meta} WHERE id = 1");
    if let Some(revision) = first_number(store, link, query).await? {
        return Ok(Content::SetUp { revision });
    }
    let is_partial =
        has_rows(store, link, data).await? || has_rows(store, link, heartbeats).await?;
    Ok(if is_partial { Content::Partial } else { Content::Empty })
}

/// `None` until set-up has finished, since it writes the version last.
async fn version(store: &Store, link: &mut Link) -> Result<Option<i64>, Failure> {
    let query = format!("SELECT schema_version FROM {} WHERE id = 1", store.names.meta);
    first_number(store, link, query).await
}

async fn has_rows(store: &Store, link: &mut Link, table: &str) -> Result<bool, Failure> {
    Ok(first_number(store, link, format!("SELECT 1 FROM {table} LIMIT 1")).await?.is_some())
}

/// `None` if the query gives no row, or its table does not exist.
async fn first_number(
    store: &Store,
    link: &mut Link,
    query: String,
) -> Result<Option<i64>, Failure> {
    match store.pool.query_on(link, vec![query], Freshness::Any).await {
        Ok(answers) => exactly::<1>(answers)?[0].rows.first().map(|row| row.number(0)).transpose(),
        Err(failure) if failure.fault == Fault::NoTable => Ok(None),
        Err(failure) => Err(failure),
    }
}

async fn inspect(store: &Store, link: &mut Link) -> Result<()> {
    let checks = store.dialect.checks;
    if checks.is_empty() {
        return Ok(());
    }
    let script = checks.iter().map(|check| store.names.fill(check.query)).collect();
    let answers = store.pool.ask(link, script, Freshness::Any).await?;
    for (check, _) in checks.iter().zip(answers).filter(|(_, answer)| !answer.rows.is_empty()) {
        if check.is_fatal {
            return Err(Error::new(ErrorKind::Config, check.problem));
        }
        tracing::warn!("{}", check.problem);
    }
    Ok(())
}

/// Tries the rights that are otherwise first needed in the background, where nobody is told.
async fn try_rights(store: &Store, link: &mut Link) -> Result<(), Failure> {
    let Names { data, heartbeats, events, .. } = &store.names;
    let mut script = vec![format!("UPDATE {heartbeats} SET expire_time = 0 WHERE 1 = 0")];
    script.extend([data, heartbeats, events].map(|it| format!("DELETE FROM {it} WHERE 1 = 0")));
    if store.dialect.has_accounts {
        store.pool.ask(link, script, Freshness::Any).await?;
    }
    Ok(())
}

/// Setting up again would start the revision at zero, under keys that have later ones.
fn half_restored(store: &Store) -> Error {
    let Names { data, meta, .. } = &store.names;
    let message = format!("{data} has keys, but {meta} is missing or empty: finish restoring it");
    Error::new(ErrorKind::Config, message)
}

fn missing(store: &Store, kind: ErrorKind, reason: &str) -> Error {
    let message = format!(
        "the registry's tables ({} and others) do not exist, and {reason}: have an administrator \
         run the SQL that `rollkeep schema` prints",
        store.names.meta
    );
    Error::new(kind, message)
}
