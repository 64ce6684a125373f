//! `rollkeep config`: shows the settings in effect, without connecting.

use rollkeep::{
    Resolved,
    api::{Origin, Setting},
};
use serde::Serialize;

use crate::{
    context::Context,
    error::{CliResult, print_message},
};

#[derive(Serialize)]
struct Row {
    key: String,
    value: String,
    from: String,
}

pub async fn run(context: &mut Context) -> CliResult {
    let resolved = context.resolve()?;
    for warning in resolved.warnings() {
        print_message(format_args!("warning: {warning}"));
    }
    let mut rows = rows_for(&resolved, "");
    rows.extend(resolved.next().into_iter().flat_map(|next| rows_for(next, "next.")));
    let row = |it: &Row| [it.key.clone(), it.value.clone(), it.from.clone()];
    context.output.table(&rows, ["KEY", "VALUE", "FROM"], row).await
}

fn rows_for(resolved: &Resolved, prefix: &str) -> Vec<Row> {
    let settings = resolved.settings();
    let row = |setting: Setting| {
        let key = format!("{prefix}{}", setting.name);
        let (origin, given_as) = (settings.origin(&setting), settings.key(&setting));
        let is_renamed =
            ![&key, setting.name].iter().any(|it| given_as == format!("registry.{it}"));
        let from = match origin {
            Origin::File(_) if is_renamed => format!("{origin}, as {given_as}"),
            _ => origin.to_string(),
        };
        Some(Row { key, value: settings.shown(&setting)?, from })
    };
    let used = resolved.table().into_iter().filter(|setting| !setting.is_ignored);
    let effective =
        [Setting::EFFECTIVE_HOST, Setting::EFFECTIVE_DATABASE, Setting::EFFECTIVE_SCHEMA];
    used.chain(effective).filter_map(row).collect()
}
