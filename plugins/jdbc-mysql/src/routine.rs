//! Finds and creates the procedure in `routine.sql`.
//!
//! MySQL cannot replace a procedure in one step, and dropping one drops the rights to it. So any
//! change of the procedure needs a new number in its name, and each release calls its own.

use rollkeep_jdbc::Routine;

use crate::dialect::{DIALECT, SQL_MODE, is_read_only};

pub(crate) const ROUTINE: Routine = Routine {
    // An account with no right to the procedure does not see it.
    find: "SELECT 1 FROM information_schema.routines WHERE routine_schema = DATABASE() \
             AND routine_name = '{p}write_1' AND routine_type = 'PROCEDURE'",
    // Unlike the tables in `information_schema`, this includes the rights that come from roles.
    rights: "SHOW GRANTS",
    // The right may be for another database. Then the attempt to create the procedure fails.
    allows_creating: |grant| grant.contains("ALL PRIVILEGES") || grant.contains("CREATE ROUTINE"),
    create,
};

fn create() -> String {
    include_str!("routine.sql")
        .replace("{sql_mode}", SQL_MODE)
        .replace("{is_read_only}", is_read_only!())
        .replace("{now}", DIALECT.now)
}
