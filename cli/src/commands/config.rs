//! `rollkeep config`: shows the settings in effect, without connecting.

use rollkeep::{
    Resolved,
    api::{Origin, Setting},
};
use serde::Serialize;

use crate::{
    context::Context,
    error::{Outcome, say},
};

#[derive(Serialize)]
struct InEffect {
    key: String,
    value: String,
    from: String,
}

pub async fn run(context: &mut Context) -> Outcome {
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
