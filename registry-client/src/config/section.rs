//! Turns the sources into providers, by resolving aliases, placeholders and URL parameters.

use figment::Metadata;
use rollkeep_api::{Origin, Result, Setting, Settings, StoreUrl};

use super::{
    merge::{Candidate, Candidates, Winners, merge, to_settings},
    names::{NEXT, lookup, names, relaxed, relaxed_path},
    placeholder::expand,
    source::{self, Property, PropertySource, Value, Variables},
    spring_pool,
};

const NOT_TEXT: &str =
    "is not text: write one value, and put it in quotes if it starts with punctuation";
const FOLDED_PASSWORD: &str =
    "continues on a line that has a password: check that line's indentation";

/// The keys below one root, `registry` or `registry.next`, in all sources.
pub(super) struct Section {
    pub root: String,
    /// The sources, from the weakest to the strongest.
    pub sources: Vec<PropertySource>,
    pub variables: Variables,
    /// Whether the key `url` is ignored, because a stronger source has selected another back end.
    pub skips_url: bool,
}

/// A property with text that was found below a root.
pub(super) struct Found<'s> {
    pub property: &'s Property,
    pub origin: Origin,
    /// The [`relaxed_path`] from the root.
    pub path: String,
}

impl Section {
    /// Finds settings by their names and aliases only, without fallbacks and URL parameters.
    pub fn find(&self, table: &[Setting]) -> Result<Winners> {
        merge(self.providers(table, |setting| self.keys(setting)))
    }

    /// Reads the settings of `table`. A URL parameter in `switches` is true if it has no `=`.
    pub fn settings(&self, table: &[Setting], switches: &[String]) -> Result<Settings> {
        let has_url = |provider: &Candidates| provider.by_name.contains_key(Setting::URL.name);
        let by_name = self.providers(table, |setting| self.keys(setting));
        // A fallback account belongs to the fallback URL, and must not be sent to another server.
        let has_own_url = by_name.iter().any(has_url);
        let mut providers = self.providers(table, |setting| {
            let fallbacks =
                if has_own_url && is_account(setting) { &[] } else { setting.fallbacks };
            fallbacks.iter().map(|key| (*key).to_owned()).collect()
        });
        // A name or an alias in any source wins over every fallback.
        providers.extend(by_name);

        // The URL's parameters rank directly below the other keys of the URL's source.
        let found = to_settings(&merge(&providers)?, &[Setting::URL])?;
        if let Some((url, index)) = found.url()?.zip(providers.iter().rposition(has_url)) {
            providers.insert(index, self.url_provider(&url, table, switches));
        }
        if spring_pool::is_in_use(&found) {
            providers.splice(..0, self.providers(table, spring_pool::keys));
        }
        to_settings(&merge(providers)?, table)
    }

    /// The text of a property, with its placeholders expanded where that is possible.
    pub fn expanded(&self, found: &Found<'_>) -> String {
        let text = found.property.text().unwrap_or_default();
        let is_in_file = matches!(found.origin, Origin::File(_));
        let expanded = is_in_file.then(|| expand(text, &self.sources, &self.variables));
        expanded.and_then(Result::ok).unwrap_or_else(|| text.to_owned())
    }

    /// The properties with text below `root`, from the weakest source to the strongest.
    pub fn properties_below(&self, root: &str) -> impl Iterator<Item = Found<'_>> {
        let root = relaxed_path(root) + ".";
        // Variables are left out, because other programs also have some that start with REGISTRY_.
        let sources = self.sources.iter().filter(|it| it.metadata.name != source::ENVIRONMENT);
        let all = sources.flat_map(|source| source.properties.values().map(move |it| (source, it)));
        all.filter_map(move |(source, property)| {
            let path = relaxed_path(&property.key).strip_prefix(&root)?.to_owned();
            let origin = source::origin(&source.metadata, &property.key);
            // The keys of the next store belong to a section of their own.
            let is_next = path.split('.').next() == Some(NEXT);
            (property.text().is_some() && !is_next).then_some(Found { property, origin, path })
        })
    }

    fn keys(&self, setting: &Setting) -> Vec<String> {
        let names = names(setting).filter(|name| !(self.skips_url && *name == Setting::URL.name));
        names.map(|name| format!("{}.{name}", self.root)).collect()
    }

    /// One provider for each source. It offers the first of a setting's `keys` that has a value.
    fn providers(
        &self,
        table: &[Setting],
        keys: impl Fn(&Setting) -> Vec<String>,
    ) -> Vec<Candidates> {
        let for_source = |source: &PropertySource| {
            let candidates = table.iter().filter_map(|setting| {
                keys(setting).into_iter().find_map(|key| {
                    let property = source.get(&key)?;
                    let text = self.text(setting, source, &property.value).transpose()?;
                    Some((setting.name, Candidate { key, spelling: property.key.clone(), text }))
                })
            });
            Candidates::new(source.metadata.clone(), candidates)
        };
        self.sources.iter().map(for_source).collect()
    }

    /// The provider of a URL's account, and of its parameters that name a setting.
    fn url_provider(&self, url: &StoreUrl, table: &[Setting], switches: &[String]) -> Candidates {
        let account = [(Setting::USER.name, url.user()), (Setting::PASSWORD.name, url.password())];
        let account = account.into_iter().filter_map(|(name, text)| Some((name, Some(text?))));
        let candidates =
            account.chain(url.parameters_as_written()).filter_map(|(parameter, text)| {
                let (setting, name) = lookup(table, parameter)?;
                let if_bare = if switches.contains(&relaxed(parameter)) { "true" } else { "" };
                let text = Ok(trim(setting, text.unwrap_or(if_bare))?.to_owned());
                let (key, spelling) = (format!("{}.{name}", self.root), parameter.to_owned());
                Some((setting.name, Candidate { key, spelling, text }))
            });
        let candidates = candidates.filter(|(name, _)| *name != Setting::URL.name);
        Candidates::new(Metadata::named(source::URL), candidates)
    }

    /// The text of a value, or `None` if it means "not set".
    /// The error is the rest of a sentence that starts with the key.
    fn text(
        &self,
        setting: &Setting,
        source: &PropertySource,
        value: &Value,
    ) -> Result<Option<String>, String> {
        let mut text = match value {
            Value::Null => return Ok(None),
            Value::Text(text) => text.clone(),
            Value::List(items) if !setting.is_secret => items.clone(),
            _ => return Err(NOT_TEXT.to_owned()),
        };
        if source.path().is_some() {
            if !setting.is_secret && has_unclosed_placeholder(&text) {
                return Err("has a ${ with no closing brace".to_owned());
            }
            text = expand(&text, &self.sources, &self.variables)?;
            if !setting.is_secret && has_folded_password(&text) {
                return Err(FOLDED_PASSWORD.to_owned());
            }
        }
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err("has bytes that are not UTF-8: save it as UTF-8".to_owned());
        }
        Ok(trim(setting, &text).map(str::to_owned))
    }
}

pub(super) fn is_account(setting: &Setting) -> bool {
    [Setting::USER.name, Setting::PASSWORD.name].contains(&setting.name)
}

/// Removes the spaces and quotes that `.properties` and `.env` files leave around a value, unless
/// it is a secret. Returns `None` if the text means "not set", which a password never does.
pub(super) fn trim<'t>(setting: &Setting, text: &'t str) -> Option<&'t str> {
    if setting.name == Setting::PASSWORD.name {
        return Some(text);
    }
    let trimmed = text.trim();
    let unquoted = |quote| trimmed.strip_prefix(quote)?.strip_suffix(quote);
    let bare = unquoted('"').or_else(|| unquoted('\'')).unwrap_or(trimmed).trim();
    (!matches!(bare, "" | "~")).then_some(if setting.is_secret { text } else { bare })
}

fn has_unclosed_placeholder(text: &str) -> bool {
    let last = text.rsplit_once("${");
    last.is_some_and(|(before, after)| !before.ends_with('\\') && !after.contains('}'))
}

/// YAML appends a line that is indented too far to the value before it. If that line has a
/// password, printing the value would reveal it. A match refuses the file, so matching more words
/// here would refuse files that load today.
fn has_folded_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    [" password:", " password=", " digest:"].iter().any(|key| text.contains(key))
}
