//! Reads `registry.next`: the store that a migration will move the client to.

use figment::Metadata;
use rollkeep_api::{Origin, Result, Setting, Settings};

use super::{
    error::config_error,
    names::{NEXT, TYPE, relaxed},
    section::Section,
    source::{PROGRAM, Property, PropertySource, Value},
};

/// These settings describe the client and not the store, so the next store inherits their values.
const INHERITED: [Setting; 8] = [
    Setting::CLIENT_NAME,
    Setting::HEARTBEAT_INTERVAL,
    Setting::SESSION_TIMEOUT,
    Setting::CONNECTION_TIMEOUT,
    Setting::REQUEST_TIMEOUT,
    Setting::DISCONNECT_STRATEGY,
    Setting::MAX_WAITING_TIME,
    Setting::OWN_THREAD,
];

/// Returns the section of the next store, if `next` is a URL or has a `url` or a `type` below it.
pub(super) fn section(outer: Section, settings: &Settings) -> Result<Option<Section>> {
    let root = &format!("{}.{NEXT}", outer.root);
    if settings.url()?.is_some_and(|url| url.parameters().any(|(name, _)| relaxed(name) == NEXT)) {
        return Err(config_error(format!(
            "{root} cannot be a parameter of the URL: set it as a key of its own"
        )));
    }
    let inherited = INHERITED.iter().filter_map(|setting| {
        let is_given = !matches!(settings.origin(setting), Origin::Default | Origin::Derived(_));
        let text =
            settings.text(setting).filter(|_| is_given || *setting == Setting::SESSION_TIMEOUT)?;
        Some(Property::new(format!("{root}.{}", setting.name), text))
    });
    let mut all = outer.sources.iter().flat_map(|source| source.properties.values());
    let has_other_keys = all.any(|property| is_other_key(property, root));
    let mut sources = vec![PropertySource::new(Metadata::named(PROGRAM), inherited)];
    for mut source in outer.sources {
        // `next: URL` is short for `next.url: URL`.
        let short = source.properties.remove(&relaxed(root));
        if let Some(Property { value, .. }) = short.filter(|it| it.value != Value::Structure) {
            let key = format!("{root}.{}", Setting::URL.name);
            source.properties.entry(relaxed(&key)).or_insert(Property { key, value });
        }
        sources.push(source);
    }
    let section = Section { root: root.clone(), sources, skips_url: false, ..outer };
    let names_store = !section.find(&[TYPE, Setting::URL])?.is_empty();
    if has_other_keys && !names_store {
        return Err(config_error(format!("{root} names no store: it needs a url or a type")));
    }
    Ok(names_store.then_some(section))
}

/// Whether the property sets a key below `root` other than `url` and `type`.
fn is_other_key(property: &Property, root: &str) -> bool {
    let is_other = |rest: &str| rest.starts_with('.') && rest != ".url" && rest != ".type";
    let key = property.key.to_ascii_lowercase();
    property.text().is_some() && key.strip_prefix(root).is_some_and(is_other)
}

#[cfg(test)]
mod tests {
    use rollkeep_api::Setting;

    use crate::config::Config;

    #[test]
    fn the_next_store_inherits_the_clients_settings_and_not_the_stores() {
        let outer = Config::from("memory:a?namespace=n&session-timeout=6s&client-name=me")
            .without_environment();
        let forms = [
            outer.clone().set("next", "memory:b?request-timeout=2s"),
            outer.clone().set("next.url", "memory:b").set("next.request-timeout", "2s"),
            outer.clone().environment([("REGISTRY_NEXT", "memory:b?request-timeout=2s")]),
        ];
        for config in forms {
            let resolved = config.resolve().unwrap();
            assert_eq!(resolved.warnings(), [""; 0]);
            let text =
                |setting| resolved.next().unwrap().settings().text(&setting).map(str::to_owned);
            let settings =
                [Setting::CLIENT_NAME, Setting::HEARTBEAT_INTERVAL, Setting::REQUEST_TIMEOUT];
            assert_eq!(settings.map(|setting| text(setting).unwrap()), ["me", "2s", "2s"]);
            assert_eq!(text(Setting::NAMESPACE), None);
        }
        assert!(outer.clone().set("next", "").resolve().unwrap().next().is_none());
        for config in
            [outer.clone().set("next.ulr", "memory:b"), Config::from("memory:a?next=memory:b")]
        {
            assert!(config.resolve().unwrap_err().to_string().contains("registry.next"));
        }
        let error = outer.set("next", "nonsense").resolve().unwrap_err().to_string();
        assert!(error.contains("registry.next"), "{error}");
    }
}
