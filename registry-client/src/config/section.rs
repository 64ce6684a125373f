//! Finds each setting of a table in the layers, and merges them.

use std::collections::BTreeMap;

use rollkeep_api::{Origin, Result, Setting, Settings, StoreUrl};

use super::{
    placeholder::Placeholders,
    refusal,
    source::{Layer, Value, relaxed},
};

/// The keys below one root, such as `registry`, in every layer.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub root: &'a str,
    /// From the weakest to the strongest.
    pub layers: &'a [Layer],
    pub variables: &'a BTreeMap<String, String>,
    /// Whether `url` is passed over, because a stronger source has chosen another back end.
    pub skips_url: bool,
}

/// What one layer says about one setting.
#[derive(Clone)]
pub(super) struct Given {
    /// The index of the layer, so a higher one wins.
    pub layer: usize,
    /// The whole key, as the setting's table spells it.
    pub key: String,
    text: String,
    /// Why the text cannot be used. That is an error only if no stronger source replaces it.
    flaw: Option<String>,
    via: Via,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Via {
    Name,
    Fallback,
    Url,
}

type Tier = BTreeMap<String, Given>;

impl Block<'_> {
    /// The strongest value of a setting, under its name or an alias.
    pub fn find(&self, setting: &Setting) -> Option<Given> {
        (0..self.layers.len()).rev().find_map(|layer| self.given(setting, layer, Via::Name))
    }

    pub fn origin(&self, given: &Given) -> Origin {
        let layer = &self.layers[given.layer];
        let assignment = layer.get(&given.key).filter(|_| given.via != Via::Url);
        assignment.map_or(Origin::Url, |assignment| layer.origin_of(assignment))
    }

    /// Stores a value in `settings`.
    pub fn store(&self, settings: &mut Settings, setting: &Setting, given: &Given) -> Result<()> {
        let origin = self.origin(given);
        if let Some(flaw) = &given.flaw {
            return Err(refusal(format!("{} (from {origin}) {flaw}", given.key)));
        }
        settings.set_under(setting, &given.key, &given.text, origin);
        Ok(())
    }

    /// The settings of `table`. The URL's parameters in `switches` are true if they have no value.
    pub fn settings(&self, table: &[Setting], switches: &[String]) -> Result<Settings> {
        let mut tiers = self.tiers(table);
        let mut settings = Settings::new();
        if let Some(at) = strongest(&tiers, &Setting::URL) {
            let given = tiers[at][Setting::URL.name].clone();
            self.store(&mut settings, &Setting::URL, &given)?;
            if given.via != Via::Fallback {
                // The business database's account is not sent to another server.
                let account = [Setting::USER.name, Setting::PASSWORD.name];
                for tier in &mut tiers {
                    tier.retain(|name, it| it.via != Via::Fallback || !account.contains(&&**name));
                }
            }
            if let Some(url) = settings.url()? {
                tiers.insert(at, self.lift(&url, table, switches, given.layer));
            }
        }
        // Of one source's two, `Settings::password` takes the file.
        if let Some(at) = strongest(&tiers, &Setting::PASSWORD) {
            for weaker in &mut tiers[..at] {
                weaker.remove(Setting::PASSWORD_FILE.name);
            }
        }

        let merged: Tier = tiers.into_iter().flatten().collect();
        for setting in table {
            // A back end may check the value of a key that has no effect, but a flaw in it is harmless.
            let counts = |given: &&Given| !setting.is_ignored || given.flaw.is_none();
            if let Some(given) = merged.get(setting.name).filter(counts) {
                self.store(&mut settings, setting, given)?;
            }
        }
        Ok(settings)
    }

    /// What each layer gives, from the weakest. Every fallback is weaker than every name.
    fn tiers(&self, table: &[Setting]) -> Vec<Tier> {
        let tier = |via, layer| {
            let given = |it: &Setting| Some((it.name.to_owned(), self.given(it, layer, via)?));
            table.iter().filter_map(given).collect()
        };
        let tiers = |via| (0..self.layers.len()).map(move |layer| tier(via, layer));
        tiers(Via::Fallback).chain(tiers(Via::Name)).collect()
    }

    fn given(&self, setting: &Setting, layer: usize, via: Via) -> Option<Given> {
        let keys: Vec<String> = match via {
            Via::Fallback => setting.fallbacks.iter().map(|key| (*key).to_owned()).collect(),
            _ => names(setting)
                .filter(|name| !(self.skips_url && *name == Setting::URL.name))
                .map(|name| format!("{}.{name}", self.root))
                .collect(),
        };
        keys.into_iter().find_map(|key| {
            let (text, flaw) = match self.text(setting, &self.layers[layer], &key) {
                Ok(text) => (text?, None),
                Err(flaw) => (String::new(), Some(flaw)),
            };
            Some(Given { layer, key, text, flaw, via })
        })
    }

    /// The error completes a sentence that starts with the key.
    fn text(&self, setting: &Setting, layer: &Layer, key: &str) -> Result<Option<String>, String> {
        let text = match layer.get(key).map(|assignment| &assignment.value) {
            None | Some(Value::Null) => return Ok(None),
            Some(Value::Text(text)) => text,
            Some(Value::List(items)) if !setting.is_secret => items,
            Some(_) => {
                return Err("is not text: expected one value, in quotes if it starts with \
                            punctuation"
                    .to_owned());
            }
        };
        let placeholders = Placeholders { variables: self.variables, layers: self.layers };
        let is_unclosed = text
            .rsplit_once("${")
            .is_some_and(|(before, after)| !before.ends_with('\\') && !after.contains('}'));
        if layer.is_file() && !setting.is_secret && is_unclosed {
            return Err("has a ${ with no closing brace".to_owned());
        }
        let text = if layer.is_file() { placeholders.fill(text)? } else { text.clone() };
        if layer.is_file() && !setting.is_secret && has_folded_password(&text) {
            return Err(
                "runs on into a line with a password: check that line's indentation".to_owned()
            );
        }
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err("has bytes that are not UTF-8: save it as UTF-8".to_owned());
        }
        Ok(tidy(setting, &text).map(str::to_owned))
    }

    /// The settings that a URL carries: its account, and the parameters that name a setting.
    fn lift(&self, url: &StoreUrl, table: &[Setting], switches: &[String], layer: usize) -> Tier {
        let account = [(Setting::USER.name, url.user()), (Setting::PASSWORD.name, url.password())];
        let account = account.into_iter().filter_map(|(name, text)| Some((name, text?)));
        let lifted = account.chain(url.parameters()).filter_map(|(parameter, text)| {
            let (setting, name) = named(table, parameter)?;
            let is_bare_switch = text.is_empty() && switches.contains(&relaxed(parameter));
            let text = if is_bare_switch { "true" } else { text };
            let (key, text) = (format!("{}.{name}", self.root), tidy(setting, text)?.to_owned());
            let given = Given { layer, key, text, flaw: None, via: Via::Url };
            (setting.name != Setting::URL.name).then(|| (setting.name.to_owned(), given))
        });
        lifted.collect()
    }
}

/// A setting's names, from the strongest. An alias is meant for one back end, so it wins over the
/// name that all share; but `url` has picked the back end.
pub(super) fn names(setting: &Setting) -> impl Iterator<Item = &'static str> + use<> {
    let mut names = setting.aliases.to_vec();
    names.insert(if setting.name == Setting::URL.name { 0 } else { names.len() }, setting.name);
    names.into_iter()
}

/// The setting that a key names, in any spelling, and the table's own spelling of that name.
pub(super) fn named<'t>(table: &'t [Setting], key: &str) -> Option<(&'t Setting, &'static str)> {
    let key = relaxed(key);
    table.iter().find_map(|it| Some((it, names(it).find(|name| relaxed(name) == key)?)))
}

/// The text without the spaces and quotes that `.properties` and `.env` files leave around it.
/// `None` if it means unset. A password stays exactly as typed.
pub(super) fn tidy<'t>(setting: &Setting, text: &'t str) -> Option<&'t str> {
    if setting.name == Setting::PASSWORD.name {
        return Some(text);
    }
    let trimmed = text.trim();
    let unquoted = |quote| trimmed.strip_prefix(quote)?.strip_suffix(quote);
    let bare = unquoted('"').or_else(|| unquoted('\'')).unwrap_or(trimmed).trim();
    (!matches!(bare, "" | "~")).then_some(if setting.is_secret { text } else { bare })
}

/// YAML joins a line that is indented too far to the value before it, which is then shown.
fn has_folded_password(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    [" password:", " password=", " digest:"].iter().any(|key| text.contains(key))
}

fn strongest(tiers: &[Tier], setting: &Setting) -> Option<usize> {
    tiers.iter().rposition(|tier| tier.contains_key(setting.name))
}
