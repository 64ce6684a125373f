//! Lists the back ends that a build may leave out, so that one file works with every build.

/// A back end that a cargo feature links.
struct Optional {
    features: &'static str,
    /// The types and URL schemes that select it. Its own name comes first.
    names: &'static [&'static str],
    /// The first segments of its keys. They cause no warning, even if the back end is left out.
    keys: &'static [&'static str],
}

const OPTIONAL: &[Optional] = &[
    // Each SQL dialect links `jdbc`, so their keys are listed under `jdbc`.
    Optional { features: "`sqlite`", names: &["jdbc-sqlite", "sqlite"], keys: &[] },
    Optional {
        features: "`postgres`",
        names: &["jdbc-postgres", "jdbc-postgresql", "postgres", "postgresql"],
        keys: &[],
    },
    Optional { features: "`mysql`", names: &["jdbc-mysql", "mysql", "mariadb"], keys: &[] },
    Optional {
        features: "`postgres`, `mysql` or `sqlite`",
        names: &["jdbc"],
        keys: &[
            "allow-public-key-retrieval",
            "application-name",
            "character-encoding",
            "confirm-location",
            "current-schema",
            "hikari-config",
            "idle-timeout",
            "initialize-schema",
            "jdbc-registry-client-name",
            "listen-url",
            "log-retention",
            "maximum-pool-size",
            "poll-interval",
            "require-ssl",
            "server-ssl-cert",
            "server-timezone",
            "ssl",
            "ssl-accept",
            "ssl-ca",
            "ssl-cert",
            "ssl-key",
            "ssl-mode",
            "ssl-root-cert",
            "stringtype",
            "table-prefix",
            "target-server-type",
            "target-session-attrs",
            "term-expire-times",
            "term-refresh-interval",
            "use-ssl",
            "use-unicode",
            "verify-server-certificate",
            "wake-up",
        ],
    },
    Optional {
        features: "`zookeeper`",
        names: &["zookeeper", "zk"],
        keys: &[
            "cert-file",
            "digest",
            "key-cert-chain-file",
            "key-file",
            "reader-digests",
            "tls",
            "zookeeper",
        ],
    },
    Optional {
        features: "`etcd`",
        names: &["etcd"],
        keys: &[
            "authority",
            "cert-file",
            "endpoints",
            "key-cert-chain-file",
            "key-file",
            "load-balancer-policy",
            "retry-delay",
            "retry-max-delay",
            "retry-max-duration",
            "tls",
            "ttl",
        ],
    },
];

/// The first segments of the keys of the back ends whose names are not linked.
pub(super) fn keys(is_linked: impl Fn(&str) -> bool) -> impl Iterator<Item = &'static str> {
    let left_out = OPTIONAL.iter().filter(move |optional| !is_linked(optional.names[0]));
    left_out.flat_map(|optional| optional.keys).copied()
}

/// The end of the error for an unknown type or scheme, if a cargo feature would provide it.
pub(super) fn feature_hint(asked: &str) -> String {
    let optional = OPTIONAL.iter().find(|optional| optional.names.contains(&asked));
    optional.map_or_else(String::new, |Optional { features, .. }| {
        format!("; {asked} was left out of this build, so turn on the cargo feature {features}")
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rollkeep_api::{Plugin, Setting, linked_plugins};

    use super::*;
    use crate::config::names::names;

    /// Each optional back end that this build has, with its row in `OPTIONAL`.
    fn linked() -> impl Iterator<Item = (&'static dyn Plugin, &'static Optional)> {
        let plugins = linked_plugins().into_iter().filter(|plugin| plugin.name() != "memory");
        plugins.map(|plugin| {
            let row = OPTIONAL.iter().find(|optional| optional.names[0] == plugin.name());
            (plugin, row.unwrap_or_else(|| panic!("{} has no row", plugin.name())))
        })
    }

    #[test]
    fn a_row_has_exactly_the_names_of_its_back_end() {
        for (plugin, row) in linked() {
            let others = plugin.aliases().iter().chain(plugin.schemes()).copied();
            let own: BTreeSet<&str> = others.chain([plugin.name()]).collect();
            assert_eq!(own, row.names.iter().copied().collect());
        }
    }

    #[test]
    fn the_keys_that_a_build_lacks_are_exactly_those_of_its_back_end() {
        for (plugin, _) in linked() {
            let is_common = |name: &&str| Setting::COMMON.iter().any(|it| it.name == *name);
            let settings = plugin.settings();
            let own = settings.iter().flat_map(names).filter(|name| !is_common(name));
            let own: BTreeSet<&str> = own.filter_map(|name| name.split('.').next()).collect();
            // `jdbc-sqlite` is left out together with `jdbc`.
            let listed = keys(|name| !plugin.name().starts_with(name));
            assert_eq!(own, listed.collect(), "{}", plugin.name());
        }
    }
}
