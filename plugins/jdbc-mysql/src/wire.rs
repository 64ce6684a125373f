//! MySQL's rows and error numbers.

use rollkeep_jdbc::{Fault, Wire};
use sqlx::{
    Row,
    error::DatabaseError,
    mysql::{MySqlDatabaseError, MySqlQueryResult, MySqlRow},
};

pub(crate) struct MySqlWire;

impl Wire for MySqlWire {
    type Db = sqlx::MySql;

    const LOGIN_METHODS: &str = "caching_sha2_password or mysql_native_password";

    fn cell(row: &MySqlRow, column: usize) -> sqlx::Result<Option<Vec<u8>>> {
        row.try_get_unchecked(column)
    }

    fn changed(result: &MySqlQueryResult) -> u64 {
        result.rows_affected()
    }

    fn fault(error: &dyn DatabaseError) -> Fault {
        let Some(error) = error.try_downcast_ref::<MySqlDatabaseError>() else {
            return Fault::Other;
        };
        match error.number() {
            // Access to the server, a database, a table or a column; a locked account; no TLS.
            1044 | 1045 | 1130 | 1142 | 1143 | 1227 | 1698 | 3118 | 3159 | 4151 => Fault::Denied,
            // A blocked host or account; an expired password.
            1129 | 3955 | 4150 | 1820 | 1862 => Fault::Denied,
            // The account's login method is one that the client or the server lacks.
            1251 | 1524 => Fault::Denied,
            // A binary log of statements.
            1665 => Fault::Config,
            1049 => Fault::NoDatabase,
            1146 => Fault::NoTable,
            // The server, the transaction, a table, InnoDB or the database takes no writes.
            1290 | 1836 | 1792 | 1036 | 1874 | 1881 | 3989 => Fault::ReadOnly,
            // A changed row; too many connections; a lock's timeout; a deadlock; an idle client.
            1020 | 1040 | 1203 | 1226 | 1205 | 1213 | 4031 => Fault::Busy,
            // The server is short of memory, threads or transaction slots.
            1037 | 1041 | 3015 | 3950 | 1135 | 1637 => Fault::Busy,
            // A table was altered meanwhile; replication refused the commit.
            1412 | 1964 | 3101 => Fault::Busy,
            1021 | 1114 => Fault::Full,
            // A shutdown or a kill, which may strike at any point, and what proxies report.
            1053 | 1317 | 1927 | 1969 | 3024 | 3169 | 2000..3000 | 9000..10000 => {
                Fault::ConnectionLost
            }
            // Offline mode; a replication group that is changing its primary, or has lost this member.
            3032 | 3100 | 3781..=3783 | 3796..=3798 | 4094 => Fault::ConnectionLost,
            _ if error.code().is_some_and(|state| state.starts_with("08")) => Fault::ConnectionLost,
            _ => Fault::Other,
        }
    }

    fn missing_login_method(message: &str) -> Option<&str> {
        if message.starts_with("mysql_cleartext_plugin disabled") {
            return Some("mysql_clear_password");
        }
        message.strip_prefix("unknown authentication plugin: ")?.split(' ').next()
    }

    /// The server rolls back when the commit cannot get its lock, finds the server read-only, or
    /// is refused by replication.
    fn is_rollback(error: &dyn DatabaseError) -> bool {
        let number = error.try_downcast_ref().map(MySqlDatabaseError::number);
        matches!(number, Some(1205 | 1213 | 1290 | 3101))
    }
}
