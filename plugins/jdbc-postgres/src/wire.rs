//! PostgreSQL's rows and error codes.

use rollkeep_jdbc::{Failure, Fault, Wire};
use sqlx::{
    Column, Row, TypeInfo, ValueRef,
    error::DatabaseError,
    postgres::{PgColumn, PgDatabaseError, PgQueryResult, PgRow, PgSeverity},
};

use crate::standby;

pub(crate) struct PostgresWire;

impl Wire for PostgresWire {
    type Db = sqlx::Postgres;

    const LOGIN_METHODS: &str = "scram-sha-256, md5, password or cert";
    const STANDBY_PROBE: &[&str] = standby::PROBE;

    fn awaits_standby(row: &PgRow) -> bool {
        let is_probe = |column: &&PgColumn| column.name() == "synchronous_standby_names";
        let probe = row.columns().last().filter(is_probe);
        probe.is_some_and(|column| !matches!(row.try_get_unchecked(column.ordinal()), Ok("")))
    }

    fn watch_commit<T>(poll: impl FnOnce() -> T) -> Result<T, Failure> {
        standby::watch(poll)
    }

    /// The only text that the engine selects is bytes in hexadecimal, apart from the read-only
    /// setting.
    fn cell(row: &PgRow, column: usize) -> sqlx::Result<Option<Vec<u8>>> {
        let value = row.try_get_raw(column)?;
        if value.is_null() {
            return Ok(None);
        }
        let bytes = value.as_bytes().map_err(sqlx::Error::Decode)?;
        match value.type_info().name() {
            "TEXT" if row.column(column).name() != "transaction_read_only" => {
                hex::decode(bytes).map(Some).map_err(|it| sqlx::Error::Decode(it.into()))
            }
            _ => Ok(Some(bytes.to_vec())),
        }
    }

    fn changed(result: &PgQueryResult) -> u64 {
        result.rows_affected()
    }

    fn fault(error: &dyn DatabaseError) -> Fault {
        let Some(error) = error.try_downcast_ref::<PgDatabaseError>() else { return Fault::Other };
        let says = |words| error.message().contains(words);
        match error.code() {
            // The server is going down with its commit record in any state.
            _ if error.severity() == PgSeverity::Panic => Fault::ConnectionLost,
            // PgBouncer has one code for everything.
            "08P01" if says("authentication failed") || says("no such user") => Fault::Denied,
            "08P01" if says("no such database") => Fault::NoDatabase,
            "28000" | "28P01" | "42501" => Fault::Denied,
            "3D000" => Fault::NoDatabase,
            "3F000" => Fault::Config,
            "42P01" => Fault::NoTable,
            "25006" => Fault::ReadOnly,
            // An idle transaction; a conflict or a deadlock; an object in use; a lock's timeout; a
            // cancel or a statement's timeout; a snapshot that is too old.
            "25P03" | "40000" | "40001" | "40P01" | "55006" | "55P03" | "57014" | "72000" => {
                Fault::Busy
            }
            // The server is short of memory, connections or other resources.
            "53000" | "53200" | "53300" => Fault::Busy,
            "53100" | "53400" => Fault::Full,
            // A proxy does not know what became of the statement.
            "40003" => Fault::ConnectionLost,
            // The connection failed, or the server is starting, stopping or closed to connections.
            code if code.starts_with("08") || code.starts_with("57") => Fault::ConnectionLost,
            _ if error.severity() == PgSeverity::Fatal => Fault::ConnectionLost,
            _ => Fault::Other,
        }
    }

    /// The numbers are those of the protocol's authentication requests.
    fn missing_login_method(message: &str) -> Option<&str> {
        let Some((_, request)) = message.split_once("unknown authentication method: ") else {
            let (_, mechanisms) =
                message.split_once("unsupported SASL authentication mechanisms: ")?;
            return mechanisms.split(" (").next();
        };
        Some(match request.split(' ').next()? {
            "2" => "Kerberos V5",
            "7" => "GSSAPI",
            "9" => "SSPI",
            number => number,
        })
    }

    /// The class "transaction rollback", without its code for an unknown outcome.
    fn is_rollback(error: &dyn DatabaseError) -> bool {
        error.code().is_some_and(|code| code.starts_with("40") && code != "40003")
    }
}
