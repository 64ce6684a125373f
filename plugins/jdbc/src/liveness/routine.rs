//! Adds the dialect's stored routine to a store that lacks it, or has that of an earlier release.
//!
//! The routine only makes writes quicker, so a session opens whether or not this works.

use crate::{
    connect::{
        failure::Failure,
        pool::{Freshness, HostConnection},
        rows::exactly,
    },
    context::session_context::SessionContext,
    sql::single_write::Routine,
};

/// Returns the connection, or a new one if a statement failed on it.
pub(crate) async fn ensure(
    context: &SessionContext,
    mut connection: HostConnection,
) -> Result<HostConnection, Failure> {
    let Some(routine) = context.dialect.routine() else { return Ok(connection) };
    let Err(failure) = update(context, &routine, &mut connection).await else {
        return Ok(connection);
    };
    tracing::debug!(%failure, "the stored routine could not be added");
    connection.close().await;
    context.pool.dial().await
}

async fn update(
    context: &SessionContext,
    routine: &Routine,
    connection: &mut HostConnection,
) -> Result<(), Failure> {
    let mut run = async |sql: &str, freshness| {
        context.pool.run_repeatable(connection, vec![context.names.fill(sql)], freshness).await
    };
    let [found] = exactly(run(routine.find, Freshness::Any).await?)?;
    let is_current = found.rows.first().map(|row| row.number(0)).transpose()?.map(|it| it == 1);
    if is_current == Some(true) {
        return Ok(());
    }
    // Asking first keeps a refused statement out of the server's log at every start.
    if context.options.initialize_schema {
        let [rights] = exactly(run(routine.rights, Freshness::Latest).await?)?;
        if rights.rows.iter().filter_map(|row| row.text(0)).any(routine.allows_creating) {
            return run(&(routine.create)(), Freshness::Any).await.map(drop);
        }
    }
    if is_current.is_none() {
        let _ = context.lacks_single_statement.set(());
    }
    Ok(())
}
