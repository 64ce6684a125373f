//! `config`, `backends`, `schema` and `completions`: the commands that do not connect.

use std::time::Duration;

use rollkeep::{
    Resolved,
    api::{Origin, Plugin, Setting, linked_plugins},
};
use serde::Serialize;
use serde_json::json;

use crate::{
    command_line::Arguments,
    context::Context,
    failure::{Outcome, say},
};

#[derive(Serialize)]
struct InEffect {
    key: String,
    value: String,
    from: String,
}

pub async fn config(context: &mut Context) -> Outcome {
    let resolved = context.resolve()?;
    for warning in resolved.warnings() {
        say(format_args!("warning: {warning}"));
    }
    let mut rows = in_effect(&resolved, "");
    rows.extend(resolved.next().into_iter().flat_map(|next| in_effect(next, "next.")));
    let row = |it: &InEffect| [it.key.clone(), it.value.clone(), it.from.clone()];
    context.output.table(&rows, ["KEY", "VALUE", "FROM"], row).await
}

fn in_effect(resolved: &Resolved, prefix: &str) -> Vec<InEffect> {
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
        Some(InEffect { key, value: settings.shown(&setting)?, from })
    };
    let used = resolved.table().into_iter().filter(|setting| !setting.is_ignored);
    let place = [Setting::EFFECTIVE_HOST, Setting::EFFECTIVE_DATABASE, Setting::EFFECTIVE_SCHEMA];
    used.chain(place).filter_map(row).collect()
}

#[derive(Serialize)]
struct Backend {
    #[serde(rename = "type")]
    name: &'static str,
    aliases: &'static [&'static str],
    schemes: &'static [&'static str],
    merges_changes: bool,
    shortest_timeout_ms: u128,
    expiry_slack_ms: u128,
}

pub async fn backends(context: &mut Context) -> Outcome {
    /// The client refuses a shorter session timeout on every store.
    const SHORTEST_TIMEOUT: Duration = Duration::from_secs(3);
    let describe = |plugin: &dyn Plugin| Backend {
        name: plugin.name(),
        aliases: plugin.aliases(),
        schemes: plugin.schemes(),
        merges_changes: plugin.capabilities().merges_changes,
        shortest_timeout_ms: plugin
            .capabilities()
            .shortest_timeout
            .max(SHORTEST_TIMEOUT)
            .as_millis(),
        expiry_slack_ms: plugin.capabilities().expiry_slack.as_millis(),
    };
    let list = |words: &[&str]| if words.is_empty() { "-".to_owned() } else { words.join(",") };
    let row = |it: &Backend| {
        [
            it.name.to_owned(),
            list(it.aliases),
            list(it.schemes),
            (if it.merges_changes { "may merge" } else { "every change" }).to_owned(),
            format!("{}ms", it.shortest_timeout_ms),
            format!("{}ms", it.expiry_slack_ms),
        ]
    };
    let backends: Vec<Backend> = linked_plugins().into_iter().map(describe).collect();
    let header = ["TYPE", "ALIASES", "URL SCHEMES", "EVENTS", "SHORTEST TIMEOUT", "EXPIRY SLACK"];
    context.output.table(&backends, header, row).await
}

pub async fn schema(context: &mut Context) -> Outcome {
    let resolved = context.resolve()?;
    let name = resolved.plugin().name();
    let sql = resolved.plugin().setup_sql(resolved.settings())?;
    if context.output.is_json {
        return context.output.json(&json!({ "type": name, "sql": sql })).await;
    }
    match sql {
        Some(sql) => context.output.line(sql.trim_end()).await,
        None => {
            say(format_args!("{name} needs no set-up"));
            Ok(())
        }
    }
}

pub async fn completions(context: &mut Context, shell: clap_complete::Shell) -> Outcome {
    // The generators would offer hidden commands too.
    let all = Arguments::grammar();
    let mut shown = clap::Command::new("rollkeep")
        .version(env!("CARGO_PKG_VERSION"))
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()));
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut shown, "rollkeep", &mut script);
    context.output.bytes(&script).await
}
