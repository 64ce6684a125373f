//! SQLite's rows and result codes.

use rollkeep_jdbc::{Fault, Wire};
use sqlx::{
    Row,
    error::DatabaseError,
    sqlite::{SqliteQueryResult, SqliteRow},
};

const PERM: i32 = 3;
const BUSY: i32 = 5;
const LOCKED: i32 = 6;
const READONLY: i32 = 8;
const FULL: i32 = 13;
const CANTOPEN: i32 = 14;
const PROTOCOL: i32 = 15;
const NOTADB: i32 = 26;

pub(crate) struct SqliteWire;

impl Wire for SqliteWire {
    type Db = sqlx::Sqlite;

    fn cell(row: &SqliteRow, column: usize) -> sqlx::Result<Option<Vec<u8>>> {
        row.try_get_unchecked(column)
    }

    fn changed(result: &SqliteQueryResult) -> u64 {
        result.rows_affected()
    }

    fn fault(error: &dyn DatabaseError) -> Fault {
        match primary_code(error) {
            BUSY | LOCKED | PROTOCOL => Fault::Busy,
            PERM | READONLY => Fault::Denied,
            FULL => Fault::Full,
            CANTOPEN | NOTADB => Fault::Config,
            _ if error.message().starts_with("no such table") => Fault::NoTable,
            _ => Fault::Other,
        }
    }

    /// With these, the log has not got the transaction's last frame. After an I/O error it may have.
    fn is_rollback(error: &dyn DatabaseError) -> bool {
        matches!(primary_code(error), BUSY | FULL)
    }
}

fn primary_code(error: &dyn DatabaseError) -> i32 {
    error.code().and_then(|code| code.parse::<i32>().ok()).unwrap_or_default() & 0xff
}
