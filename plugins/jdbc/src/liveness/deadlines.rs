//! Reads the earliest deadlines in the heartbeat table, for the expiry task.

use std::time::Duration;

use crate::{
    connect::{
        failure::Failure,
        rows::{Row, milliseconds},
    },
    context::{cluster_size::ClusterSize, session_context::SessionContext},
    sql::ttl_row::is_ttl_row,
};

const ROWS_PER_QUERY: usize = 16;
/// At most this many quick checks follow a full read. The next read updates the cluster's size.
const MOST_QUICK_CHECKS: u32 = 20;

/// Reads the deadlines for one session. In a large cluster, these reads would be much of the server's
/// work. So while nothing is due, most are replaced by a check that costs the server less.
#[derive(Default)]
pub(crate) struct DeadlineReader {
    quick_checks_left: u32,
}

/// One row of the heartbeat table. Times are in milliseconds, by the database's clock.
pub(crate) struct Deadline {
    pub id: i64,
    pub timeout: i64,
    pub time: i64,
    /// How far off the deadline is. It is negative if the row is overdue.
    pub left: i64,
}

#[derive(Default)]
pub(crate) struct Deadlines {
    /// The other sessions with the earliest deadlines, in order.
    pub sessions: Vec<Deadline>,
    /// The TTL row with the earliest deadline. It may be left out if it is not due soon.
    pub first_ttl_row: Option<Deadline>,
    /// Whether the table has any TTL row.
    pub has_ttl_rows: bool,
}

impl DeadlineReader {
    /// `soon` is how far ahead the caller needs to see. Later deadlines may be left out.
    pub async fn read(
        &mut self,
        context: &SessionContext,
        soon: Duration,
    ) -> Result<Deadlines, Failure> {
        if let Some(left) = std::mem::take(&mut self.quick_checks_left).checked_sub(1)
            && is_nothing_new(context, soon).await?
        {
            self.quick_checks_left = left;
            return Ok(Deadlines::default());
        }
        let deadlines = Deadlines::read(context, soon).await?;
        let is_quiet = deadlines.sessions.first().is_some_and(|it| milliseconds(it.left) >= soon);
        if is_quiet && !deadlines.has_ttl_rows && context.cluster_size.is_large() {
            // The number is random, so that clients that started together do not read together.
            self.quick_checks_left = fastrand::u32(MOST_QUICK_CHECKS / 2..=MOST_QUICK_CHECKS);
        }
        Ok(deadlines)
    }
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
    /// Also updates what the session knows of the cluster's size and timeouts.
    async fn read(context: &SessionContext, soon: Duration) -> Result<Self, Failure> {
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

/// Whether no deadline comes `soon`, and none is further off than the longest timeout that the
/// session knows of.
async fn is_nothing_new(context: &SessionContext, soon: Duration) -> Result<bool, Failure> {
    let (table, now) = (&context.names.heartbeats, context.dialect.now);
    let query = format!("SELECT MIN(expire_time) - {now}, MAX(expire_time) - {now} FROM {table}");
    let Some(row) = context.pool.query_without_limit(query).await?.rows.pop() else {
        return Ok(false);
    };
    let (Some(first), Some(last)) = (row.optional_number(0)?, row.optional_number(1)?) else {
        return Ok(false);
    };
    let longest_timeout = context.restore.state.lock().others_timeout;
    Ok(milliseconds(first) >= soon && milliseconds(last) <= longest_timeout)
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
