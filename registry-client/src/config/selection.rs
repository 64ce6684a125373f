//! Selects the back end, by `type` or by the URL's scheme.

use rollkeep_api::{Error, Origin, Result, Setting, Settings};

use super::{
    backends::{Backend, Backends},
    error::config_error,
    merge::{Winners, to_settings},
    names::TYPE,
    parameters::switches,
    section::Section,
};

/// Returns the back end that `section` names, and its settings as the user gave them.
///
/// If `type` and `url` disagree, the one from the stronger source decides.
pub(super) fn select(section: &mut Section, backends: &Backends) -> Result<(Backend, Settings)> {
    // A URL hides the types of weaker sources, so a type that is found is at least as strong.
    let found = section.find(&[TYPE, Setting::URL])?;
    let backend = if let Some(winner) = found.get(TYPE.name) {
        let backend = backends.for_type(&to_settings(&found, &[TYPE])?)?;
        let is_url_weaker = found.get(Setting::URL.name).is_some_and(|url| url.tag != winner.tag);
        section.skips_url =
            is_url_weaker && matches!(accepts_url(backend, &found, backends), Ok(false));
        backend
    } else {
        let settings = to_settings(&found, &[Setting::URL])?;
        match settings.url()? {
            Some(url) => backends.for_scheme(url.scheme(), &settings)?,
            None => backends.last_added().ok_or_else(|| no_store(section))?,
        }
    };

    let (backend, mut settings) = configure(backend, section, backends)?;
    let origin = match found.get(TYPE.name) {
        Some(winner) => winner.origin.clone(),
        None if settings.is_set(&Setting::URL) => Origin::Url,
        None => Origin::Program,
    };
    settings.set(&TYPE, backend.name(), origin);
    Ok((backend, settings))
}

/// Reads the settings of a back end. A family, such as `jdbc`, is first replaced by its member.
fn configure(named: &Backend, section: &Section, all: &Backends) -> Result<(Backend, Settings)> {
    let mut backend = named;
    let mut settings = section.settings(&named.table(), &switches(named))?;
    if let Some(scheme) = named.delegate(&settings)? {
        backend = all.for_scheme(&scheme, &settings)?;
        if !is_member(backend, named) {
            let expected = format!("a URL for the type {}, not a {scheme}: one", named.name());
            return Err(settings.invalid(&Setting::URL, &expected));
        }
        settings = section.settings(&backend.table(), &switches(backend))?;
    }
    let schemes = backend.schemes();
    match settings.url()? {
        Some(url) if !schemes.is_empty() && !schemes.contains(&url.scheme()) => {
            let (name, ours, theirs) = (backend.name(), schemes[0], url.scheme());
            let expected = format!("a {ours}: URL for the type {name}, not a {theirs}: one");
            Err(settings.invalid(&Setting::URL, &expected))
        }
        _ => Ok((backend.clone(), settings)),
    }
}

/// Whether the URL is meant for this back end or, if that is a family, for one of its members.
fn accepts_url(backend: &Backend, found: &Winners, backends: &Backends) -> Result<bool> {
    let Some(url) = to_settings(found, &[Setting::URL])?.url()? else { return Ok(false) };
    if !backend.schemes().is_empty() {
        return Ok(backend.schemes().contains(&url.scheme()));
    }
    Ok(backends.by_scheme(url.scheme())?.is_none_or(|owner| is_member(owner, backend)))
}

/// A back end is a member of a family if it has all of the family's settings.
fn is_member(backend: &Backend, family: &Backend) -> bool {
    let own = backend.settings();
    family.settings().iter().all(|setting| own.contains(setting))
}

fn no_store(section: &Section) -> Error {
    let root = &section.root;
    let file = section.sources.iter().rev().find_map(|source| Some(source.path()?.display()));
    config_error(match file {
        Some(file) => {
            format!("no store is configured: {file} sets neither {root}.type nor {root}.url")
        }
        None => "no store is configured: give a URL such as sqlite:registry.db or a configuration \
                 file, or set REGISTRY_URL"
            .to_owned(),
    })
}
