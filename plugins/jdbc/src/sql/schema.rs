//! The names of the tables, and the version of their layout. Each dialect has its own `schema.sql`.

use rollkeep_api::{Error, ErrorKind, Result};

/// The layout of the tables that this release reads and writes.
const VERSION: i64 = 1;

pub(crate) struct TableNames {
    pub prefix: String,
    pub data: String,
    pub heartbeats: String,
    pub events: String,
    pub meta: String,
    qualified_prefix: String,
}

impl TableNames {
    pub fn new(schema: Option<String>, prefix: String) -> Self {
        let t = schema.map_or_else(|| prefix.clone(), |schema| format!("{schema}.{prefix}"));
        Self {
            prefix,
            data: format!("{t}data"),
            heartbeats: format!("{t}client_heartbeat"),
            events: format!("{t}data_change_event"),
            meta: format!("{t}meta"),
            qualified_prefix: t,
        }
    }

    /// Replaces the placeholders in a dialect's SQL. The schema's name is inserted last, because it
    /// may contain text that looks like a placeholder.
    pub fn fill(&self, sql: &str) -> String {
        sql.replace("{v}", &VERSION.to_string())
            .replace("{p}", &self.prefix)
            .replace("{t}", &self.qualified_prefix)
    }
}

pub(crate) fn check_version(version: i64) -> Result<()> {
    if version == VERSION {
        return Ok(());
    }
    let message = format!(
        "the registry's tables have schema version {version}, and this release knows only \
         version {VERSION}: upgrade Rollkeep, or choose another table-prefix"
    );
    Err(Error::new(ErrorKind::Incompatible, message))
}
