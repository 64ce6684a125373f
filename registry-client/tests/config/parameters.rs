//! Every URL parameter is honoured, refused, or named in a warning.

use futures::executor::block_on;
use rollkeep::{Client, Config, ErrorKind, api::Setting};

use crate::{Folder, refused, url, value, warnings::only_warning};

const TABLE: &str = include_str!("../../src/config/parameters/table.txt");

/// A rule's name, a value, and what is done with it in the URLs of [`stores`].
const RULE_EXAMPLES: &[(&str, &str, &str)] = &[
    ("protocol", "TCP", "pass"),
    ("protocol", "SOCKET&socket=/run/my.sock", "pass"),
    ("protocol", "socket", "refuse"),
    ("protocol", "pipe", "refuse"),
    ("same-database", "app", "pass"),
    ("same-database", "other&dbname=other", "pass"),
    ("same-database", "app&dbname=other", "refuse"),
    ("same-database", "other", "refuse"),
    ("named-host", "billing", "warn"),
    ("no-use", "SET+NAMES+utf8mb4", "warn"),
    ("no-use", "USE+other", "refuse"),
    ("no-use", "SET+NAMES+utf8mb4;use`other`", "refuse"),
    ("writable", "busy_timeout(5000)", "warn"),
    ("writable", "query_only(0)", "warn"),
    ("writable", "query_only", "refuse"),
    ("writable", "query_only(1)", "refuse"),
    ("writable", "QUERY_ONLY%3Dtrue", "refuse"),
];

/// Each back end's name in the table, and a URL for it.
fn stores() -> Vec<(&'static str, &'static str)> {
    let mut stores = vec![
        ("postgres", "postgres://db.test/app"),
        ("mysql", "mysql://db.test/app"),
        ("sqlite", "sqlite:app.db"),
        ("zookeeper", "zk://z.test"),
        ("memory", "memory:app"),
    ];
    stores.extend(cfg!(feature = "etcd").then_some(("etcd", "etcd://e.test")));
    stores
}

/// The values that `rollkeep config` shows, after checking that there is no warning.
#[track_caller]
fn shown(config: &Config) -> Vec<String> {
    let resolved = config.resolve().unwrap();
    assert_eq!(resolved.warnings(), [""; 0]);
    let place = [Setting::EFFECTIVE_HOST, Setting::EFFECTIVE_DATABASE, Setting::EFFECTIVE_SCHEMA];
    let settings = resolved.table().into_iter().chain(place);
    settings.filter_map(|setting| resolved.settings().shown(&setting)).collect()
}

#[test]
fn every_row_of_the_table_holds() {
    let mut seen = std::collections::HashSet::new();
    for line in TABLE.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let [listed, names, treatment, values, note] = cells[..] else { panic!("{line}") };
        for store in listed.split(' ') {
            let Some((_, base)) = stores().into_iter().find(|(name, _)| *name == store) else {
                assert_eq!(store, "etcd", "{line}");
                continue;
            };
            for name in names.split(' ') {
                let relaxed = name.to_lowercase().replace(['-', '_', '.'], "");
                assert!(seen.insert((store, relaxed)), "{name} is listed twice for {store}");
                holds(base, name, treatment, values, note);
            }
        }
    }
    assert!(seen.len() > 200);
}

fn holds(base: &str, name: &str, treatment: &str, values: &str, note: &str) {
    let with = |value: &str| match name.strip_prefix('$') {
        Some(variable) => url(base).environment([(variable, value)]),
        None => url(&format!("{base}?{name}={value}")),
    };
    let bare_name = name.trim_start_matches('$');
    match treatment {
        "key" | "switch" | "honour" | "property" => {
            let count = |config: Config| {
                let expected = if note.is_empty() { values } else { note };
                shown(&config).iter().filter(|text| text.contains(expected)).count()
            };
            // The effect of a parameter with this note can be seen only on a connection.
            let (with_it, without) = (count(with(values)), count(url(base)));
            assert!(note == "-" || with_it > without, "{base}?{name} has no effect");
        }
        "refuse" => {
            refused(&with("other"), &[bare_name, "cannot be honoured", note]);
            values.split_whitespace().for_each(|value| drop(shown(&with(value))));
        }
        "warn" => drop(only_warning(&with("1"), &[bare_name, "no effect", note])),
        "rule" => {
            let examples = RULE_EXAMPLES.iter().filter(|(rule, ..)| *rule == values);
            assert!(examples.clone().count() > 0, "the rule {values} needs examples");
            for (_, value, outcome) in examples {
                match *outcome {
                    "pass" => drop(shown(&with(value))),
                    "warn" => drop(only_warning(&with(value), &[bare_name, "no effect", note])),
                    _ => drop(refused(&with(value), &[bare_name, "cannot be honoured", note])),
                }
            }
        }
        _ => panic!("{name} has the treatment {treatment}"),
    }
    if treatment == "switch" {
        let with_files = |config: Config| config.set("cert-file", "ca.pem");
        assert_eq!(
            shown(&with_files(url(&format!("{base}?{name}")))),
            shown(&with_files(with("true")))
        );
    }
    if treatment == "property" {
        let key = format!("hikari-config.data-source-properties.{name}");
        assert_eq!(shown(&url(base).set(&key, values)), shown(&url(base)));
    }
    // No other program's variable, such as REGISTRY_PORT, may redirect a URL.
    if ["honour", "property"].contains(&treatment) {
        let variable = format!("REGISTRY_{}", name.to_uppercase());
        assert_eq!(shown(&url(base).environment([(variable, values)])), shown(&url(base)));
        refused(&url(base).set(name, values), &[name, "only as a parameter of the URL"]);
    }
}

#[test]
fn an_unknown_parameter_gets_a_warning_on_every_back_end() {
    for (_, base) in stores() {
        let config = url(&format!("{base}?sesion_timeout=9s"));
        only_warning(&config, &["sesion_timeout", "unknown", "session-timeout"]);
        only_warning(&url(&format!("{base}?frobnicate")), &["frobnicate", "nearest"]);
        refused(&url(&format!("{base}?url=memory:")), &["\"url\" cannot be honoured"]);
    }
    only_warning(&url("postgres://db.test/app?shema=a"), &["shema", "is schema"]);
    only_warning(&url("postgres://db.test/app?options=-c+geqo=off"), &["options", "geqo"]);
    let second =
        url("postgres://db.test/app").set("listen-url", "postgres://db.test/app?namespace=a");
    only_warning(&second, &["listen-url's parameter \"namespace\"", "main URL"]);
}

#[test]
fn an_unknown_parameter_that_speaks_of_tls_is_refused_on_a_network_link() {
    refused(&url("postgres://db.test/app?sslmod=require"), &["sslmod", "sslmode"]);
    refused(&url("zk://z.test?useTls=true"), &["useTls", "cert-file"]);
    only_warning(&url("memory:a?ssl=true"), &["ssl", "unknown"]);
}

#[test]
fn the_rest_of_a_password_is_not_shown_as_a_parameter() {
    let start = "mysql://db.test/app?user=app&password=x&";
    let warning = only_warning(&url(&format!("{start}hunter2")), &["number 3", "%26"]);
    let message = refused(&url(&format!("{start}a&sslhunter2")), &["number 4", "%26"]);
    assert!(!format!("{warning} {message}").contains("hunter2"));
    only_warning(&url(&format!("{start}namespce=a")), &["namespce"]);
}

#[test]
fn many_unknown_parameters_are_summed_up_or_refused() {
    let with = |count| url(&format!("memory:a?{}", vec!["frobnicate"; count].join("&")));
    let resolved = with(500).resolve().unwrap();
    assert!(
        resolved.warnings()[20].starts_with("more parameters") && resolved.warnings().len() == 21
    );
    refused(&with(501), &["more than 500 parameters"]);
}

#[test]
fn a_key_that_would_choose_a_place_or_a_protection_is_never_only_warned_about() {
    let postgres = |key, text| url("postgres://db.test/app").set(key, text);
    let property = |name: &str, text| {
        url("postgres://db.test/app")
            .set(&format!("hikari-config.data-source-properties.{name}"), text)
    };
    refused(&postgres("ssl.enabled", "true"), &["registry.ssl.enabled", "sslmode"]);
    refused(&property("databaseName", "other"), &["databaseName", "in the URL"]);
    refused(&property("sslfactory", "a.B"), &["sslfactory", "sslmode=require"]);
    refused(&url("zk://z.test").set("zookeeper.ssl.trustStore", "a.jks"), &["cert-file"]);
    for config in
        [property("currentSchema", "tenant"), property("options", "-c search_path=tenant")]
    {
        assert_eq!(shown(&config).last().unwrap(), "tenant");
    }
    // These are harmless, or another back end's.
    for config in [property("cachePrepStmts", "true"), postgres("tls", "true")] {
        assert_eq!(shown(&config), shown(&url("postgres://db.test/app")));
    }
}

#[test]
fn of_two_schemas_the_stronger_source_decides() {
    let (folder, prisma) = (Folder::new(), "postgres://db.test/app?schema=public");
    let schema = |config: Config| shown(&config).pop().unwrap();
    let file =
        folder.config("app.yml", format!("registry: {{url: '{prisma}', current-schema: ours}}"));
    assert_eq!(schema(file.clone()), "ours");
    assert_eq!(schema(file.url(prisma)), "public");
    assert_eq!(schema(url(prisma).set("current-schema", "ours")), "ours");
}

#[test]
fn a_drivers_name_may_follow_the_scheme() {
    for (text, name) in [
        ("postgresql+psycopg://db.test/app", "jdbc-postgres"),
        ("mariadb+mariadbconnector://db.test/app", "jdbc-mysql"),
        ("sqlite+aiosqlite:///app.db", "jdbc-sqlite"),
    ] {
        assert_eq!(value(&url(text), "type").unwrap(), name);
        assert_eq!(value(&url(text).set("type", "jdbc"), "type").unwrap(), name);
    }
    refused(&url("sqlite+pysqlcipher:///app.db"), &["sqlite+pysqlcipher"]);
}

#[cfg(feature = "etcd")]
#[test]
fn http_or_https_may_stand_before_etcds_hosts() {
    let read = |text| {
        ["effective.host", "namespace", "tls"]
            .map(|name| value(&url(text), name).unwrap_or_default())
    };
    assert_eq!(
        read("etcd://http://a.test:2379,http://b.test:2379/prod"),
        ["a.test:2379,b.test:2379", "prod", ""]
    );
    assert_eq!(read("etcd://https://a.test:2379"), ["a.test:2379", "", "true"]);
    refused(&url("etcd://https://a.test?tls=false"), &["https://"]);
    refused(&url("etcd://http://a.test?cert-file=ca.pem"), &["https://"]);
}

#[test]
fn an_empty_switch_is_not_set() {
    for base in ["postgres://db.test/app", "mysql://db.test/app"] {
        for query in ["ssl=", "useSSL=", "requireSSL=&verifyServerCertificate="] {
            assert_eq!(shown(&url(&format!("{base}?{query}"))), shown(&url(base)), "{query}");
        }
        let bare = url(&format!("{base}?useSSL"));
        only_warning(&bare, &["useSSL", "needs = and a value"]);
        assert_eq!(value(&bare, "use-ssl"), None);
    }
    assert_eq!(value(&url("zk://z.test?tls="), "tls"), None);
}

#[test]
fn an_unknown_setting_that_turns_tls_off_gets_only_a_warning() {
    for base in ["postgres://db.test/app", "mysql://db.test/app"] {
        only_warning(&url(base).set("tls.enabled", "false"), &["registry.tls.enabled", "unknown"]);
        refused(&url(base).set("tls.enabled", "true"), &["registry.tls.enabled"]);
        refused(&url(base).set("tls.skip-verify", "false"), &["registry.tls.skip-verify"]);
    }
    only_warning(&url("zk://z.test").set("tls.enabled", "false"), &["registry.tls.enabled"]);
    only_warning(&url("zk://z.test?useTls=false"), &["useTls"]);

    let folder = Folder::new();
    let file = folder.config("app.yml", "registry.tls.enabled: ${TLS:false}");
    only_warning(&file.url("postgres://db.test/app"), &["registry.tls.enabled"]);
}

#[test]
fn sqlites_open_mode_is_read_as_flags_in_the_url_and_in_the_drivers_properties() {
    let key = "hikari-config.data-source-properties.open_mode";
    let forms = |flags| {
        [url(&format!("sqlite:app.db?open_mode={flags}")), url("sqlite:app.db").set(key, flags)]
    };
    for config in ["2", "6", "70", "32774"].into_iter().flat_map(forms) {
        assert_eq!(shown(&config), shown(&url("sqlite:app.db")));
    }
    for config in ["1", "65", "4"].into_iter().flat_map(forms) {
        refused_to_a_writer(config, "open_mode");
    }
    for (flags, cause) in [("134", "memory:"), ("rw", "a number")] {
        for config in forms(flags) {
            refused(&config, &["open_mode", cause]);
        }
    }
    url("sqlite:app.db")
        .set("hikari-config.data-source-properties.cache", "shared")
        .resolve()
        .unwrap();
}

#[test]
fn pgservice_is_refused_where_it_would_choose_the_host() {
    let with_service = |text| url(text).environment([("PGSERVICE", "billing")]);
    refused(&with_service("postgres:///app"), &["PGSERVICE", "must name the host"]);
    only_warning(&with_service("postgres:///app?host=db.test"), &["PGSERVICE"]);
}

#[test]
fn a_schema_key_is_refused_on_a_store_without_schemas() {
    let driver = "hikari-config.data-source-properties.current-schema";
    for key in ["current-schema", "hikari-config.schema", driver] {
        for (base, own) in [("mysql://db.test/app", "app"), ("sqlite:app.db", "main")] {
            refused(&url(base).set(key, "tenant"), &[key, "has no schemas"]);
            shown(&url(base).set(key, own));
        }
    }
}

#[test]
fn a_read_only_sqlite_file_is_refused_to_a_writer_under_every_name() {
    for query in ["readonly", "readonly=1", "read_only=true", "_query_only=1"] {
        let name = query.split('=').next().unwrap();
        refused_to_a_writer(url(&format!("sqlite:app.db?{query}")), name);
    }
}

/// Checks a configuration that is valid, but only for a read-only client.
fn refused_to_a_writer(config: Config, parameter: &str) {
    config.resolve().unwrap();
    let error = block_on(Client::connect(config.set("own-thread", "true"))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    let message = error.to_string();
    assert!(message.contains(parameter) && message.contains("writes"), "{message}");
}

#[test]
fn a_second_url_among_the_drivers_properties_must_be_the_same() {
    let key = "hikari-config.data-source-properties.url";
    for base in ["jdbc:postgresql://db.test/app", "jdbc:mysql://db.test/app", "jdbc:sqlite:app"] {
        refused(&url(base).set(key, format!("{base}2")), &[key, "differs"]);
        shown(&url(base).set(key, base));
    }
}

#[test]
fn a_java_drivers_failover_mode_is_refused_with_the_url_to_write() {
    for start in ["mysql:loadbalance://", "mysql:aurora://", "mariadb:sequential://app:secret@"] {
        let config = url(&format!("jdbc:{start}a.test,b.test/app"));
        refused(&config, &["jdbc:mysql://h1,h2/database", "without loadbalance:"]);
    }
}

#[test]
fn the_nearest_name_is_the_one_that_was_meant() {
    for (_, base) in stores() {
        only_warning(&url(&format!("{base}?shema=a")), &["the nearest parameter is schema"]);
        only_warning(&url(&format!("{base}?pwd=a")), &["the nearest key is registry.password"]);
        only_warning(&url(base).set("pwd", "a"), &["the nearest key is registry.password"]);
    }
    only_warning(&url("postgres://db.test/app").set("shema", "a"), &["registry.current-schema"]);
}

#[test]
fn hosts_that_a_key_lists_are_shown_as_effective() {
    let hosts = |kind, key, text| {
        value(
            &Config::new().without_environment().set("type", kind).set(key, text),
            "effective.host",
        )
    };
    let zookeeper = hosts("zookeeper", "zookeeper.connect-string", "a.test:1,b.test:2/prod");
    assert_eq!(zookeeper.unwrap(), "a.test:1,b.test:2");
    if cfg!(feature = "etcd") {
        let etcd = hosts("etcd", "endpoints", "http://a.test:1, http://b.test:2");
        assert_eq!(etcd.unwrap(), "a.test:1,b.test:2");
    }
}

#[test]
fn a_role_is_refused_unless_a_schema_is_named() {
    let base = "postgres://db.test/app";
    for name in ["role", "session_authorization"] {
        let config = url(&format!("{base}?options=-c+{name}%3Dtenant"));
        refused(&config, &[name, "current-schema"]);
        only_warning(&config.set("current-schema", "tenant"), &[name]);
    }
    let key = "hikari-config.connection-init-sql";
    for sql in ["SET ROLE tenant", "set session role=tenant", "SET SESSION AUTHORIZATION tenant"] {
        refused(&url(base).set(key, sql), &[key, "current-schema"]);
        shown(&url(base).set(key, sql).set("current-schema", "tenant"));
    }
    // A role on MySQL does not choose the database.
    shown(&url("mysql://db.test/app").set(key, "SET ROLE tenant"));
}

#[test]
fn a_routing_option_must_be_a_whole_label_of_the_host() {
    let at = |host| url(&format!("postgres://{host}.neon.test/app?options=endpoint%3Dep-a-1"));
    shown(&at("ep-a-1"));
    shown(&at("ep-a-1-pooler"));
    refused(&at("ep-a-12"), &["endpoint in options"]);
}

#[test]
fn an_abstract_socket_is_refused_by_name() {
    refused(&url("postgres:///app?host=@pg"), &["abstract socket"]);
}

#[test]
fn protocol_tcp_wins_over_a_socket() {
    let config = url("mysql://db.test/app?protocol=tcp&socket=/run/my.sock");
    assert_eq!(value(&config, "effective.host").unwrap(), "db.test:3306");
}

#[test]
fn the_applications_name_may_be_a_property_of_the_driver() {
    let key = "hikari-config.data-source-properties.ApplicationName";
    let config = url("postgres://db.test/app").set(key, "billing");
    assert_eq!(value(&config, "application-name").unwrap(), "billing");
}

#[test]
fn sqlites_shared_cache_gets_a_warning_without_connecting() {
    for query in ["cache=shared", "open_mode=131078"] {
        only_warning(&url(&format!("sqlite:app.db?{query}")), &["cache=shared", "no effect"]);
    }
}

#[test]
fn a_misspelt_property_of_the_driver_gets_a_warning() {
    let with = |name: &str| {
        url("postgres://db.test/app")
            .set(&format!("hikari-config.data-source-properties.{name}"), "x")
    };
    only_warning(&with("currentShema"), &["currentShema", "nearest name is current-schema"]);
    assert_eq!(with("cachePrepStmts").resolve().unwrap().warnings(), [""; 0]);
}
