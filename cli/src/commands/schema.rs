//! `rollkeep schema`: prints the SQL that sets the store up, without connecting.

use serde_json::json;

use crate::{
    context::Context,
    error::{CliResult, print_message},
};

pub async fn run(context: &mut Context) -> CliResult {
    let resolved = context.resolve()?;
    let name = resolved.plugin().name();
    let sql = resolved.plugin().setup_sql(resolved.settings())?;
    if context.output.is_json {
        return context.output.json(&json!({ "type": name, "sql": sql })).await;
    }
    match sql {
        Some(sql) => context.output.line(sql.trim_end()).await,
        None => {
            print_message(format_args!("{name} needs no set-up"));
            Ok(())
        }
    }
}
