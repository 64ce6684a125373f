//! Whole files of a Spring Boot application.

use std::time::Duration;

use rollkeep::{Config, Resolved, api::Setting};

use crate::{refused, text};

fn file(name: &str, variables: &[(&str, &str)]) -> Config {
    let path = format!("{}/tests/config/files/{name}", env!("CARGO_MANIFEST_DIR"));
    Config::new().file(path).environment(variables.iter().copied())
}

/// The back end, its URL, the account, and the heartbeat and timeout in seconds.
fn summary(resolved: &Resolved) -> String {
    let settings = resolved.settings();
    let seconds = |setting| settings.duration(setting).unwrap().as_secs();
    format!(
        "{} {} {}/{} {}/{}",
        resolved.plugin().name(),
        settings.shown(&Setting::URL).unwrap_or("-".into()),
        text(resolved, "user").unwrap_or("-"),
        text(resolved, "password").unwrap_or("-"),
        seconds(&Setting::HEARTBEAT_INTERVAL),
        seconds(&Setting::SESSION_TIMEOUT),
    )
}

#[track_caller]
fn assert_gives(config: Config, expected: &str) -> Resolved {
    let resolved = config.resolve().unwrap();
    assert_eq!((summary(&resolved).as_str(), resolved.warnings()), (expected, &[][..]));
    resolved
}

#[test]
fn a_bare_jdbc_type_takes_the_business_database_of_the_active_profile() {
    assert_gives(
        file("api-server.yml", &[]),
        "jdbc-postgres postgresql://pg.test:5433/flows flows/x:y:z 3/60",
    );
    let variables = [
        ("SPRING_PROFILES_ACTIVE", "maria"),
        ("FLOWS_PASSWORD", "1e3"),
        ("SPRING_DATASOURCE_USERNAME", "other"),
    ];
    assert_gives(
        file("api-server.yml", &variables),
        "jdbc-mysql mariadb://maria.test:3307/flows other/1e3 3/60",
    );
}

#[test]
fn the_business_databases_account_is_not_sent_to_another_server() {
    for name in ["REGISTRY_URL", "REGISTRY_HIKARI_CONFIG_JDBC_URL", "REGISTRY_HIKARICONFIG_JDBCURL"]
    {
        let config = file("api-server.yml", &[(name, "jdbc:mysql://other.test/r")]);
        assert_gives(config, "jdbc-mysql mysql://other.test/r -/- 3/60");
    }
}

#[test]
fn jdbc_without_a_database_says_where_one_is_looked_for() {
    let config = Config::new().environment([("REGISTRY_TYPE", "jdbc")]);
    refused(&config, &["hikari-config.jdbc-url", "spring.datasource.url"]);
}

#[test]
fn a_worker_has_its_database_in_hikari_config() {
    let resolved =
        assert_gives(file("runner.yml", &[]), "jdbc-mysql mysql://my.test/flows runner/0042 4/40");
    assert_eq!(
        resolved.settings().duration(&Setting::MAX_WAITING_TIME).unwrap(),
        Duration::from_secs(100)
    );
}

#[test]
fn the_older_timeout_is_a_product() {
    assert_gives(
        file("terms.yml", &[]),
        "jdbc-postgres postgresql://a.test:5432,b.test:5432/flows flows/a&b 5/20",
    );
}

#[test]
fn type_alone_switches_and_a_namespace_left_behind_is_pointed_out() {
    let zookeeper = assert_gives(file("every-store.yml", &[]), "zookeeper - -/- 3/24");
    assert_eq!(text(&zookeeper, "zookeeper.connect-string"), Some("z1.test:2181,z2.test:2181"));
    assert_eq!((text(&zookeeper, "namespace"), text(&zookeeper, "digest")), (Some("flows"), None));

    let sql = file("every-store.yml", &[("REGISTRY_TYPE", "jdbc")]).resolve().unwrap();
    assert_eq!(summary(&sql), "jdbc-postgres postgresql://pg.test/flows flows/sql-only 3/60");
    let [warning, timeouts @ ..] = sql.warnings() else { panic!("no warning") };
    let keys: Vec<_> = timeouts.iter().filter_map(|it| it.split(' ').next()).collect();
    let expected = ["registry.ttl", "registry.zookeeper.session-timeout"];
    assert_eq!(keys, expected[usize::from(!cfg!(feature = "etcd"))..]);
    assert!(
        warning.contains("registry.zookeeper.namespace") && warning.contains("merge"),
        "{warning}"
    );
}

#[test]
fn jdbc_passes_over_a_weaker_url_of_another_store_only() {
    refused(&crate::url("zk://z.test").set("type", "jdbc"), &["type jdbc", "zk:"]);
    let with_url = |url| file("runner.yml", &[("REGISTRY_URL", url)]).set("type", "jdbc");
    assert_gives(with_url("zk://z.test"), "jdbc-mysql mysql://my.test/flows runner/0042 4/40");
    assert_gives(
        with_url("postgres://pg.test/r"),
        "jdbc-postgres postgres://pg.test/r runner/0042 4/40",
    );
}

#[cfg(feature = "etcd")]
#[test]
fn endpoints_are_a_list_in_any_form() {
    let folder = crate::Folder::new();
    let indexed = "registry.ttl=15s\nregistry.endpoints[0]=http://e1.test:2379\nregistry.endpoints[1]=http://e2.test:2379";
    for config in [file("every-store.yml", &[]), folder.config("app.properties", indexed)] {
        let resolved = config.set("type", "etcd").resolve().unwrap();
        assert_eq!(summary(&resolved), "etcd - -/- 3/15");
        assert_eq!(text(&resolved, "endpoints"), Some("http://e1.test:2379,http://e2.test:2379"));
    }
}
