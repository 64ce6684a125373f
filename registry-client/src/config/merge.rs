//! Merges the sources with figment, which picks each value and remembers where it came from.

use std::collections::BTreeMap;

use figment::{
    Figment, Metadata, Profile, Provider,
    providers::Serialized,
    value::{Dict, Tag, magic::Tagged},
};
use rollkeep_api::{Origin, Result, Setting, Settings};
use serde::{Deserialize, Serialize};

use super::{error::config_error, names::TYPE, source::origin};

/// A source that sets the first setting of a pair hides the second one in all weaker sources.
const HIDES: [(Setting, Setting); 2] =
    [(Setting::URL, TYPE), (Setting::PASSWORD, Setting::PASSWORD_FILE)];

/// The value that one source has for one setting. It may be a secret, so it has no `Debug`.
#[derive(Serialize, Deserialize)]
pub(super) struct Candidate {
    /// The whole key, as messages spell it.
    pub key: String,
    /// The key as the source spells it, such as the name of a variable.
    pub spelling: String,
    /// The text, or why it cannot be used. The error is reported only if this candidate wins.
    pub text: Result<String, String>,
}

/// The figment provider of one source: a file, the environment, a URL or the program's settings.
pub(super) struct Candidates {
    metadata: Metadata,
    /// An array of one candidate for each setting, or an empty one to hide weaker candidates.
    /// figment replaces an array as a whole, but it would mix the fields of two dictionaries.
    pub by_name: BTreeMap<String, Vec<Candidate>>,
}

impl Candidates {
    pub fn new<'n>(
        metadata: Metadata,
        all: impl IntoIterator<Item = (&'n str, Candidate)>,
    ) -> Self {
        let arrays = all.into_iter().map(|(name, candidate)| (name.to_owned(), vec![candidate]));
        let mut by_name: BTreeMap<_, _> = arrays.collect();
        for (setting, hidden) in HIDES {
            if by_name.contains_key(setting.name) {
                by_name.entry(hidden.name.to_owned()).or_default();
            }
        }
        Self { metadata, by_name }
    }
}

impl Provider for Candidates {
    fn metadata(&self) -> Metadata {
        self.metadata.clone()
    }

    fn data(&self) -> figment::Result<BTreeMap<Profile, Dict>> {
        Serialized::defaults(&self.by_name).data()
    }
}

/// The candidate that figment picked.
pub(super) struct Winner {
    pub candidate: Candidate,
    pub origin: Origin,
    /// Two winners have the same tag if they came from the same provider.
    pub tag: Tag,
}

impl Winner {
    pub fn text(&self) -> Result<&str> {
        let (Candidate { key, text, .. }, origin) = (&self.candidate, &self.origin);
        text.as_deref().map_err(|why| config_error(format!("{key} (from {origin}) {why}")))
    }
}

/// The winners by setting name.
pub(super) type Winners = BTreeMap<String, Winner>;

/// Merges the providers. A later one wins over an earlier one.
pub(super) fn merge(providers: impl IntoIterator<Item = impl Provider>) -> Result<Winners> {
    let figment = providers.into_iter().fold(Figment::new(), Figment::merge);
    // Looking up one key copies the whole figment, so all keys are extracted at once. The error is
    // replaced because it may quote a value.
    let values: BTreeMap<String, Tagged<Vec<Candidate>>> =
        figment.extract().map_err(|_| config_error("the sources cannot be merged"))?;
    let winners = values.into_iter().filter_map(|(name, array)| {
        let (tag, candidate) = (array.tag(), array.into_inner().pop()?);
        let origin = origin(figment.get_metadata(tag)?, &candidate.spelling);
        Some((name, Winner { candidate, origin, tag }))
    });
    Ok(winners.collect())
}

/// Copies the winners of the settings in `table` to the type that back ends read.
pub(super) fn to_settings(winners: &Winners, table: &[Setting]) -> Result<Settings> {
    let mut settings = Settings::new();
    for setting in table {
        let Some(winner) = winners.get(setting.name) else { continue };
        // A back end may check an ignored setting, but unusable text in one is harmless.
        if !setting.is_ignored || winner.text().is_ok() {
            let origin = winner.origin.clone();
            settings.set_under(setting, &winner.candidate.key, winner.text()?, origin);
        }
    }
    Ok(settings)
}
