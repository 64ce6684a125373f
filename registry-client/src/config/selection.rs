//! Picks the back end, by `type` or by the URL's scheme.

use rollkeep_api::{Error, Origin, Result, Setting, Settings};

use super::{
    backends::{Backend, Catalog},
    parameters::switches,
    refusal,
    section::{Block, Given},
    source::Source,
};

pub(super) const TYPE: Setting = Setting::new("type");

/// The back end that `block` names, and its settings as they were given.
///
/// Where `type` and `url` disagree, the one from the stronger source decides.
pub(super) fn select(block: Block<'_>, catalog: &Catalog) -> Result<(Backend, Settings)> {
    let given_url = block.find(&Setting::URL);
    let mut choice = Settings::new();
    let Some(given_type) = given_type(block) else {
        if let Some(given) = &given_url {
            block.store(&mut choice, &Setting::URL, given)?;
        }
        let backend = match choice.url()? {
            Some(url) => by_scheme(catalog, url.scheme(), &choice)?,
            None => catalog.last_handed().ok_or_else(|| no_store(block))?,
        };
        return configure(backend, block, catalog);
    };

    block.store(&mut choice, &TYPE, &given_type)?;
    let name = choice.text(&TYPE).unwrap_or_default().to_lowercase();
    let unknown = || choice.invalid(&TYPE, &catalog.expected_type(&name));
    let backend = catalog.by_type(&name)?.ok_or_else(unknown)?;
    let skips_url = given_url.is_some_and(|given| {
        given.layer < given_type.layer && !takes_url(backend, block, catalog).unwrap_or(true)
    });
    configure(backend, Block { skips_url, ..block }, catalog)
}

/// The type, unless a stronger source gives a URL.
fn given_type(block: Block<'_>) -> Option<Given> {
    let url_layer = block.find(&Setting::URL).map(|url| url.layer);
    block.find(&TYPE).filter(|given| Some(given.layer) >= url_layer)
}

/// Follows a family's name to its member, and reads that one's settings.
fn configure(named: &Backend, block: Block<'_>, catalog: &Catalog) -> Result<(Backend, Settings)> {
    let mut backend = named;
    let mut settings = block.settings(&named.table(), &switches(named))?;
    if let Some(scheme) = named.delegate(&settings)? {
        backend = by_scheme(catalog, &scheme, &settings)?;
        if !is_member(backend, named) {
            let expected = format!("a URL for the type {}, not a {scheme}: one", named.name());
            return Err(settings.invalid(&Setting::URL, &expected));
        }
        settings = block.settings(&backend.table(), &switches(backend))?;
    }
    let schemes = backend.schemes();
    match settings.url()? {
        Some(url) if !schemes.is_empty() && !schemes.contains(&url.scheme()) => {
            let (name, ours, theirs) = (backend.name(), schemes[0], url.scheme());
            let expected = format!("a {ours}: URL for the type {name}, not a {theirs}: one");
            Err(settings.invalid(&Setting::URL, &expected))
        }
        _ => {
            let origin = match given_type(block) {
                Some(given) => block.origin(&given),
                None if settings.is_set(&Setting::URL) => Origin::Url,
                None => Origin::Program,
            };
            settings.set(&TYPE, backend.name(), origin);
            Ok((backend.clone(), settings))
        }
    }
}

/// Whether `url` is meant for this back end or, if it stands for a family, for one of its members.
fn takes_url(backend: &Backend, block: Block<'_>, catalog: &Catalog) -> Result<bool> {
    let Some(url) = block.settings(&[Setting::URL], &[])?.url()? else { return Ok(false) };
    if !backend.schemes().is_empty() {
        return Ok(backend.schemes().contains(&url.scheme()));
    }
    Ok(catalog.by_scheme(url.scheme())?.is_none_or(|owner| is_member(owner, backend)))
}

/// A family's members take all of its settings.
fn is_member(backend: &Backend, family: &Backend) -> bool {
    let own = backend.settings();
    family.settings().iter().all(|setting| own.contains(setting))
}

fn by_scheme<'c>(catalog: &'c Catalog, scheme: &str, settings: &Settings) -> Result<&'c Backend> {
    let unknown = || settings.invalid(&Setting::URL, &catalog.expected_scheme(scheme));
    catalog.by_scheme(scheme)?.ok_or_else(unknown)
}

fn no_store(block: Block<'_>) -> Error {
    let root = block.root;
    let file = block.layers.iter().rev().find_map(|layer| match &layer.source {
        Source::File(path) => Some(path.display()),
        _ => None,
    });
    refusal(match file {
        Some(file) => {
            format!("no store is configured: {file} sets neither {root}.type nor {root}.url")
        }
        None => "no store is configured: give a URL such as sqlite:registry.db or a configuration \
                 file, or set REGISTRY_URL"
            .to_owned(),
    })
}
