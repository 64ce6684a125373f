//! Checks the tables when a session opens, and creates them on first use. A read-only session waits
//! for another client to create them.

use rollkeep_api::{Error, ErrorKind, Result};
use tokio::time::sleep;

use crate::{
    connect::{
        failure::{Failure, Fault},
        pool::{Freshness, HostConnection},
        rows::exactly,
    },
    context::session_context::SessionContext,
    liveness::routine,
    sql::{
        dialect::WakeUpMode,
        schema::{self, TableNames},
    },
};

/// How much of the registry exists in a database.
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

/// Checks that the database and its tables can be used, and creates what is missing. Returns the
/// connection, or a new one.
pub(crate) async fn ensure(
    context: &SessionContext,
    mut connection: HostConnection,
) -> Result<HostConnection> {
    if check(context, &mut connection).await? {
        try_rights(context, &mut connection).await.map_err(Failure::at_start)?;
    } else if context.options.initialize_schema {
        create(context, &mut connection).await?;
    } else {
        return Err(missing(context, ErrorKind::Config, "initialize-schema is off"));
    }
    let _ = context.is_set_up.set(());
    Ok(routine::ensure(context, connection).await?)
}

/// Whether the store has been set up. It asks the database until the answer is yes, and writes
/// nothing.
pub(crate) async fn is_done(context: &SessionContext) -> Result<bool> {
    context.ensure_live()?;
    if context.is_set_up.initialized() {
        return Ok(true);
    }
    let mut pooled = match context.pool.acquire().await {
        // SQLite's file does not exist yet.
        Err(failure) if failure.fault == Fault::NoTable => return Ok(false),
        pooled => pooled.map_err(Failure::at_start)?,
    };
    let connection = &mut pooled.connection;
    let lacks_tables = match context.dialect.lacks_tables {
        Some(query) => {
            first_number(context, connection, context.names.fill(query)).await?.is_some()
        }
        None => false,
    };
    let is_done = !lacks_tables && check(context, connection).await?;
    pooled.release().await;
    if is_done {
        let _ = context.is_set_up.set(());
    }
    Ok(is_done)
}

/// Completes when the store has been set up. Heartbeats and reads report any error.
pub(crate) async fn wait(context: &SessionContext) {
    let interval = match context.options.wake_up {
        WakeUpMode::Poll(interval) => interval,
        WakeUpMode::Listen => context.options.poll_interval,
    };
    while !context.is_set_up.initialized() {
        sleep(interval).await;
        let _ = is_done(context).await;
    }
}

/// Returns whether the tables are set up. Fails if they are, but this release cannot use them.
async fn check(context: &SessionContext, connection: &mut HostConnection) -> Result<bool> {
    let mut found = version(context, connection).await?;
    if found.is_none() && has_rows(context, connection, &context.names.data).await? {
        // Another client may have set the tables up meanwhile.
        found = Some(version(context, connection).await?.ok_or_else(|| half_restored(context))?);
    }
    let Some(version) = found else { return Ok(false) };
    schema::check_version(version)?;
    inspect(context, connection).await?;
    Ok(true)
}

pub(crate) async fn create(
    context: &SessionContext,
    connection: &mut HostConnection,
) -> Result<()> {
    inspect(context, connection).await?;
    let script = vec![context.names.fill(context.dialect.schema)];
    match context.pool.run_repeatable(connection, script, Freshness::Any).await {
        Ok(_) => Ok(()),
        Err(failure) if failure.fault == Fault::Denied => {
            let error = missing(context, ErrorKind::Denied, "the account may not create them");
            Err(error.with_source(failure.to_string()))
        }
        Err(failure) => Err(failure.into()),
    }
}

pub(crate) async fn content(
    context: &SessionContext,
    connection: &mut HostConnection,
) -> Result<Content, Failure> {
    let TableNames { data, heartbeats, meta, .. } = &context.names;
    let query = format!("SELECT revision FROM {meta} WHERE id = 1");
    if let Some(revision) = first_number(context, connection, query).await? {
        return Ok(Content::SetUp { revision });
    }
    let is_partial = has_rows(context, connection, data).await?
        || has_rows(context, connection, heartbeats).await?;
    Ok(if is_partial { Content::Partial } else { Content::Empty })
}

/// `None` until set-up has finished, since it writes the version last.
async fn version(
    context: &SessionContext,
    connection: &mut HostConnection,
) -> Result<Option<i64>, Failure> {
    let query = format!("SELECT schema_version FROM {} WHERE id = 1", context.names.meta);
    first_number(context, connection, query).await
}

async fn has_rows(
    context: &SessionContext,
    connection: &mut HostConnection,
    table: &str,
) -> Result<bool, Failure> {
    Ok(first_number(context, connection, format!("SELECT 1 FROM {table} LIMIT 1")).await?.is_some())
}

/// `None` if the query gives no row, or its table does not exist.
async fn first_number(
    context: &SessionContext,
    connection: &mut HostConnection,
    query: String,
) -> Result<Option<i64>, Failure> {
    match context.pool.query_on(connection, vec![query], Freshness::Any).await {
        Ok(results) => exactly::<1>(results)?[0].rows.first().map(|row| row.number(0)).transpose(),
        Err(failure) if failure.fault == Fault::NoTable => Ok(None),
        Err(failure) => Err(failure),
    }
}

async fn inspect(context: &SessionContext, connection: &mut HostConnection) -> Result<()> {
    let checks = context.dialect.checks;
    if checks.is_empty() {
        return Ok(());
    }
    let script = checks.iter().map(|check| context.names.fill(check.query)).collect();
    let results = context.pool.run_repeatable(connection, script, Freshness::Any).await?;
    for (check, _) in checks.iter().zip(results).filter(|(_, result)| !result.rows.is_empty()) {
        if check.is_fatal {
            return Err(Error::new(ErrorKind::Config, check.problem));
        }
        tracing::warn!("{}", check.problem);
    }
    Ok(())
}

/// Checks the rights that only background tasks need, because those tasks cannot report an error to
/// the caller.
///
/// The script is one transaction on PostgreSQL. It takes the tables in the same order as set-up, or
/// the two could deadlock.
async fn try_rights(
    context: &SessionContext,
    connection: &mut HostConnection,
) -> Result<(), Failure> {
    let TableNames { data, heartbeats, events, .. } = &context.names;
    let deletes = [data, heartbeats, events].map(|it| format!("DELETE FROM {it} WHERE 1 = 0"));
    let mut script = Vec::from(deletes);
    script.push(format!("UPDATE {heartbeats} SET expire_time = 0 WHERE 1 = 0"));
    if context.dialect.has_accounts {
        context.pool.run_repeatable(connection, script, Freshness::Any).await?;
    }
    Ok(())
}

/// The error for keys without a revision row. Setting up again would restart the revision at zero,
/// below the revisions of those keys.
fn half_restored(context: &SessionContext) -> Error {
    let TableNames { data, meta, .. } = &context.names;
    let message = format!("{data} has keys, but {meta} is missing or empty: finish restoring it");
    Error::new(ErrorKind::Config, message)
}

fn missing(context: &SessionContext, kind: ErrorKind, reason: &str) -> Error {
    let message = format!(
        "the registry's tables ({} and others) do not exist, and {reason}: have an administrator \
         run the SQL that `rollkeep schema` prints",
        context.names.meta
    );
    Error::new(kind, message)
}
