//! Checks the SQL that an application's pool runs on each new connection.

use rollkeep_api::{Error, ErrorKind, Result, Settings, sql_url::has_use_statement};

use crate::{connect::address::Protocol, settings::INIT_SQL};

/// Refuses a `connection-init-sql` that chooses a schema or a database, since it is never run.
pub fn refuse_switching_sql(settings: &Settings, protocol: Protocol) -> Result<()> {
    let sql = settings.text(&INIT_SQL).unwrap_or_default().to_ascii_lowercase();
    let switches = |statement: &str| {
        // A quoted name needs no space before it.
        let words = statement.split(|c: char| c.is_whitespace() || "`\"'".contains(c));
        let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
        statement.contains("search_path")
            || matches!(words[..], ["set", "schema", ..] | ["set", _, "schema", ..])
            || (protocol == Protocol::Postgres && sets_role(statement))
    };
    if !has_use_statement(&sql) && !sql.split(';').any(switches) {
        return Ok(());
    }
    let (key, origin) = (settings.key(&INIT_SQL), settings.origin(&INIT_SQL));
    let message = format!(
        "{key} (from {origin}) cannot be honoured: it chooses a schema or a database, and Rollkeep \
         has never run it. Remove it, or on PostgreSQL set current-schema to where the tables are"
    );
    Err(Error::new(ErrorKind::Config, message))
}

/// PostgreSQL's default search path starts with the schema that has the current role's name.
fn sets_role(statement: &str) -> bool {
    let words = statement.split(|c: char| !c.is_alphanumeric() && c != '_');
    let mut words = words.filter(|word| !["", "select", "session", "local"].contains(word));
    matches!(
        (words.next(), words.next()),
        (Some("set" | "set_config"), Some("role" | "authorization" | "session_authorization"))
    )
}
