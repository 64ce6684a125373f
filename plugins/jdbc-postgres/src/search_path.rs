//! The schema of the tables, from the several ways in which drivers name it.
//!
//! The schema is written into every statement and never sent as a setting, so it also holds behind
//! a pooler.

use rollkeep_api::{Error, ErrorKind, Origin, Result, Setting, Settings, sql_url::parameters};
use rollkeep_jdbc::{
    Endpoint,
    settings::{CURRENT_SCHEMA, DRIVER_OPTIONS, DRIVER_SCHEMA},
};

const EXPECTED: &str = "a schema's name, of letters, digits, underscores and hyphens";
/// The options by which the proxies of hosted databases pick a server.
const ROUTING_OPTIONS: [&str; 4] = ["endpoint", "project", "reference", "cluster"];
/// The options that change the role, and with it the schema that `$user` stands for.
const ROLE_OPTIONS: [&str; 2] = ["role", "session_authorization"];

pub(crate) struct Schema {
    pub quoted: String,
    origin: Origin,
}

/// The schema in `current-schema`.
pub(crate) fn current_schema(settings: &Settings) -> Result<Option<Schema>> {
    in_setting(settings, &CURRENT_SCHEMA, settings.text(&CURRENT_SCHEMA))
}

/// The schema that the settings name in any way. As with any key, `current-schema` wins over the
/// URL's parameters unless its source is weaker.
pub(crate) fn schema_in_use(settings: &Settings) -> Result<Option<Schema>> {
    let key = current_schema(settings)?;
    let is_in_url = *settings.origin(&CURRENT_SCHEMA) == Origin::Url;
    if key.is_some() && !is_in_url && !settings.yields_to_url(&CURRENT_SCHEMA) {
        return Ok(key);
    }
    let mut names = in_url(settings)?;
    names.extend(key.as_ref().filter(|_| is_in_url).map(|schema| schema.quoted.clone()));
    names.dedup();
    match &names[..] {
        [name] => Ok(Some(Schema { quoted: name.clone(), origin: Origin::Url })),
        [one, other, ..] => {
            let expected = format!("one schema, but its parameters name {one} and {other}");
            Err(settings.invalid(&Setting::URL, &expected))
        }
        [] if key.is_some() => Ok(key),
        [] if settings.is_set(&DRIVER_SCHEMA) => {
            in_setting(settings, &DRIVER_SCHEMA, settings.text(&DRIVER_SCHEMA))
        }
        [] => {
            let path = settings.text(&DRIVER_OPTIONS).and_then(search_path);
            in_setting(settings, &DRIVER_OPTIONS, path.as_deref())
        }
    }
}

/// Records the schema, so that it can be shown.
pub(crate) fn describe(settings: &mut Settings) -> Result<()> {
    // The driver sends this variable to the server, so it counts where no schema is named.
    let from_variable = std::env::var("PGOPTIONS").ok().and_then(|options| search_path(&options));
    let (text, origin) = match (schema_in_use(settings)?, from_variable) {
        (Some(schema), _) => (schema.quoted.trim_matches('"').to_owned(), schema.origin),
        (None, Some(path)) => {
            // A path that starts with a name such as `$user` is shown whole.
            let first = first_schema(&path).map(|quoted| quoted.trim_matches('"').to_owned());
            (first.unwrap_or(path), Origin::Variable("PGOPTIONS".into()))
        }
        (None, None) => ("the account's default".to_owned(), Origin::Default),
    };
    settings.set(&Setting::EFFECTIVE_SCHEMA, text, origin);
    Ok(())
}

/// Warns of what `options` sets beside the search path, since none of it is sent to the server.
/// Refuses an option that would pick another server or schema.
pub(crate) fn check_other_options(settings: &mut Settings, endpoint: &Endpoint) -> Result<()> {
    let texts = parameters(&endpoint.url, &["options"]).chain(settings.text(&DRIVER_OPTIONS));
    let mut ignored = Vec::new();
    for (name, value) in texts.flat_map(options).filter(|(name, _)| name != "search_path") {
        if ROLE_OPTIONS.contains(&name.as_str()) && schema_in_use(settings)?.is_none() {
            let message = format!(
                "{name} in options cannot be honoured: it can choose the schema, and options are \
                 not sent to the server. Remove it, or set current-schema to where the tables are"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        if !ROUTING_OPTIONS.contains(&name.as_str()) {
            ignored.push(name);
        // The proxy also reads the host's name from the TLS handshake.
        } else if !endpoint.address.servers.iter().all(|server| routes_to(&server.host, &value)) {
            let message = format!(
                "{name} in options cannot be honoured: options are not sent to the server, so \
                 use the host name that is meant for this database alone"
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
    }
    if !ignored.is_empty() {
        let ignored = ignored.join(", ");
        settings.warn(format!("in options only search_path has an effect, and not {ignored}"));
    }
    Ok(())
}

/// Whether a label of the host's name is `target`. Neon adds `-pooler` to the label of a pooler.
fn routes_to(host: &str, target: &str) -> bool {
    let plain = |label: &str| {
        let label = label.to_ascii_lowercase();
        label.strip_suffix("-pooler").unwrap_or(&label).to_owned()
    };
    host.split('.').any(|label| plain(label) == plain(target))
}

/// The quoted names in the parameters `schema`, `search_path` and `options`.
fn in_url(settings: &Settings) -> Result<Vec<String>> {
    let Some(url) = settings.url()? else { return Ok(Vec::new()) };
    let names = [
        // Prisma's parameter is an exact name, with its capitals.
        parameters(&url, &["schema"]).last().map(quoted),
        parameters(&url, &["searchpath"]).last().map(first_schema),
        parameters(&url, &["options"]).filter_map(search_path).last().map(|it| first_schema(&it)),
    ];
    let expected = format!("{EXPECTED}, in the parameter schema or first in search_path");
    let names: Option<Vec<String>> = names.into_iter().flatten().collect();
    names.ok_or_else(|| settings.invalid(&Setting::URL, &expected))
}

fn in_setting(
    settings: &Settings,
    setting: &Setting,
    path: Option<&str>,
) -> Result<Option<Schema>> {
    let Some(path) = path else { return Ok(None) };
    let quoted = first_schema(path).ok_or_else(|| settings.invalid(setting, EXPECTED))?;
    Ok(Some(Schema { quoted, origin: settings.origin(setting).clone() }))
}

/// The quoted first name of a search path, which is where tables are made. As in SQL, a name keeps
/// its capitals only in quotes.
fn first_schema(path: &str) -> Option<String> {
    let first = path.split(',').next().unwrap_or_default().trim();
    match first.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(exact) => quoted(exact),
        None => quoted(&first.to_ascii_lowercase()),
    }
}

fn search_path(text: &str) -> Option<String> {
    options(text).into_iter().rfind(|(name, _)| name == "search_path").map(|(_, path)| path)
}

/// The names and values in `-c name=value`, `-cname=value` and `--name=value`.
fn options(text: &str) -> Vec<(String, String)> {
    let assignment = |word: &str| {
        let word = word.strip_prefix("--").or_else(|| word.strip_prefix("-c")).unwrap_or(word);
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        let name = name.to_ascii_lowercase().replace('-', "_").escape_default().to_string();
        (!name.is_empty()).then(|| (name, value.to_owned()))
    };
    words(text).iter().filter_map(|word| assignment(word)).collect()
}

/// Splits at spaces as the server does: a backslash takes the next character as it is.
fn words(text: &str) -> Vec<String> {
    let (mut words, mut word, mut characters) = (Vec::new(), String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(std::mem::take(&mut word)),
            _ => word.push(character),
        }
    }
    words.push(word);
    words
}

/// `None` for a name that would need escaping, as an identifier or inside a string.
pub(crate) fn quoted(schema: &str) -> Option<String> {
    let is_plain = schema.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    (is_plain && !schema.is_empty()).then(|| format!("\"{schema}\""))
}
