//! Reads `registry.next`: the store that a migration will move the client to.

use rollkeep_api::{Origin, Result, Setting, Settings};

use super::{
    Resolved,
    backends::Catalog,
    refusal,
    section::Block,
    selection::TYPE,
    source::{Assignment, Layer, Source, Value, relaxed},
};

pub(super) const NAME: &str = "next";

/// What describes the client and not the store, and so carries over unless the block says otherwise.
const INHERITED: [Setting; 7] = [
    Setting::CLIENT_NAME,
    Setting::HEARTBEAT_INTERVAL,
    Setting::SESSION_TIMEOUT,
    Setting::CONNECTION_TIMEOUT,
    Setting::REQUEST_TIMEOUT,
    Setting::DISCONNECT_STRATEGY,
    Setting::MAX_WAITING_TIME,
];

/// `None` unless the key is a URL, or a block with a `url` or a `type`.
pub(super) fn resolve(
    outer: Block<'_>,
    settings: &Settings,
    catalog: &Catalog,
) -> Result<Option<Resolved>> {
    let root = &format!("{}.{NAME}", outer.root);
    if settings.url()?.is_some_and(|url| url.parameters().any(|(name, _)| relaxed(name) == NAME)) {
        return Err(refusal(format!(
            "{root} cannot be a parameter of the URL: set it as a key of its own"
        )));
    }
    let inherited = INHERITED.iter().filter_map(|setting| {
        let is_given = !matches!(settings.origin(setting), Origin::Default | Origin::Derived(_));
        let text =
            settings.text(setting).filter(|_| is_given || *setting == Setting::SESSION_TIMEOUT)?;
        Some(Assignment::text(format!("{root}.{}", setting.name), text.to_owned()))
    });
    let bare_url_as_block = |assignment: &Assignment| {
        let mut assignment = assignment.clone();
        if assignment.value != Value::Structure && relaxed(&assignment.key) == relaxed(root) {
            assignment.key = format!("{root}.{}", Setting::URL.name);
        }
        assignment
    };
    let rewrite = |layer: &Layer| {
        Layer::new(layer.source.clone(), layer.assignments().map(bare_url_as_block))
    };
    let layers: Vec<_> = [Layer::new(Source::Program, inherited)]
        .into_iter()
        .chain(outer.layers.iter().map(rewrite))
        .collect();
    let block = Block { root, layers: &layers, ..outer };
    if block.find(&Setting::URL).is_none() && block.find(&TYPE).is_none() {
        let is_stray = |it: &Assignment| {
            let key = it.key.to_ascii_lowercase();
            matches!(it.value, Value::Text(_) | Value::List(_))
                && key
                    .strip_prefix(root)
                    .is_some_and(|rest| rest.starts_with('.') && rest != ".url" && rest != ".type")
        };
        if outer.layers.iter().flat_map(Layer::assignments).any(is_stray) {
            return Err(refusal(format!("{root} names no store: it needs a url or a type")));
        }
        return Ok(None);
    }
    Resolved::of_one_store(block, catalog).map(Some)
}

#[cfg(test)]
mod tests {
    use rollkeep_api::Setting;

    use crate::Config;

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
