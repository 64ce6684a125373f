//! Reads the earliest deadlines in the heartbeat table, for the expiry task.

use std::time::Duration;

use crate::{
    connect::{failure::Failure, rows::Row},
    context::{cluster_size::ClusterSize, session_context::SessionContext},
    sql::ttl_row::is_ttl_row,
};

const ROWS_PER_QUERY: usize = 16;

/// One row of the heartbeat table. Times are in milliseconds, by the database's clock.
pub(crate) struct Deadline {
    pub id: i64,
    pub timeout: i64,
    pub time: i64,
    /// How far off the deadline is. It is negative if the row is overdue.
    pub left: i64,
}

pub(crate) struct Deadlines {
    /// The other sessions with the earliest deadlines, in order.
    pub sessions: Vec<Deadline>,
    /// The TTL row with the earliest deadline. It may be left out if it is not due soon.
    pub first_ttl_row: Option<Deadline>,
    /// Whether the table has any TTL row.
    pub has_ttl_rows: bool,
}

impl Deadline {
    pub fn is_overdue(&self) -> bool {
        self.left < 0
    }

    fn parse(row: &Row) -> Result<Self, Failure> {
        let (id, timeout) = (row.number(0)?, row.number(1)?);
        Ok(Self { id, timeout, time: row.number(2)?, left: row.number(3)? })
    }
}

impl Deadlines {
    /// Also updates what the session knows of the cluster's size and timeouts. `soon` is how far
    /// ahead the caller needs to see.
    pub async fn read(context: &SessionContext, soon: Duration) -> Result<Self, Failure> {
        let (table, now) = (&context.names.heartbeats, context.dialect.now);
        // Finding the session with the latest deadline could mean passing over many TTL rows. So
        // if a TTL row is last, the longest timeout in a sample of the sessions is taken instead.
        let facts = format!(
            ", {}, (SELECT MIN(id) FROM {table}), \
             (SELECT CASE WHEN l.id > 0 THEN l.session_timeout \
                          ELSE (SELECT COALESCE(MAX(lowest.session_timeout), 0) FROM ({}) lowest) END \
              FROM {table} l ORDER BY l.expire_time DESC LIMIT 1)",
            ClusterSize::column(table),
            ClusterSize::sample("session_timeout", table)
        );
        let rows = earliest(context, &facts, "").await?;
        let mut has_ttl_rows = false;
        match rows.first() {
            Some(row) => {
                context.cluster_size.note(row.number(4)?);
                has_ttl_rows = is_ttl_row(row.number(5)?);
                context.restore.note_others_timeout(row.duration(6)?);
            }
            None => context.cluster_size.note(1),
        }

        let mut found = rows.iter().map(Deadline::parse).collect::<Result<Vec<_>, _>>()?;
        let soon = soon.as_millis();
        let may_be_more = found
            .get(ROWS_PER_QUERY - 1)
            .is_some_and(|it| i128::from(it.left) < soon.cast_signed());
        if has_ttl_rows && may_be_more {
            // Rows of one kind must not hide those of the other. `id + 0` makes the server use the
            // index of deadlines, so it reads only the rows that are due soon.
            found.clear();
            for kind in ["id + 0 > 0", "id + 0 < 0"] {
                let condition = format!("AND {kind} AND expire_time < {now} + {soon}");
                for row in earliest(context, "", &condition).await? {
                    found.push(Deadline::parse(&row)?);
                }
            }
        }
        let (ttl_rows, sessions): (Vec<_>, _) = found.into_iter().partition(|it| is_ttl_row(it.id));
        Ok(Self { sessions, first_ttl_row: ttl_rows.into_iter().next(), has_ttl_rows })
    }

    pub fn any_is_overdue(&self) -> bool {
        self.sessions.iter().chain(&self.first_ttl_row).any(Deadline::is_overdue)
    }
}

async fn earliest(
    context: &SessionContext,
    more_columns: &str,
    condition: &str,
) -> Result<Vec<Row>, Failure> {
    let query = format!(
        "SELECT id, session_timeout, expire_time, expire_time - {}{more_columns} \
         FROM {} WHERE id <> {} {condition} ORDER BY expire_time LIMIT {ROWS_PER_QUERY}",
        context.dialect.now, context.names.heartbeats, context.id
    );
    Ok(context.pool.query_without_limit(query).await?.rows)
}
