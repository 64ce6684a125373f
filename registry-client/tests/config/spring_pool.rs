//! The keys below `spring.datasource.hikari`.

use rollkeep::Config;

use crate::{Folder, refused, value};

const POSTGRES: &str = "jdbc:postgresql://db.test/app";

fn with_pool(folder: &Folder, url: &str, line: &str) -> Config {
    let lines =
        format!("registry.type=jdbc\nspring.datasource.url={url}\nspring.datasource.hikari.{line}");
    folder.config("app.properties", lines)
}

#[test]
fn the_pools_schema_counts_only_with_the_pools_url() {
    let folder = Folder::new();
    let schema = |config: Config| value(&config, "effective.schema").unwrap();
    for line in [
        "schema=tenant",
        "data-source-properties.currentSchema=tenant",
        "dataSourceProperties.options=-c search_path=tenant",
    ] {
        let config = with_pool(&folder, POSTGRES, line);
        assert_eq!(schema(config.clone()), "tenant");
        assert_eq!(schema(config.clone().set("current-schema", "ours")), "ours");
        assert_eq!(schema(config.url(POSTGRES)), "the account's default");
    }
    let variable = [("SPRING_DATASOURCE_HIKARI_SCHEMA", "other")];
    assert_eq!(schema(with_pool(&folder, POSTGRES, "schema=a").environment(variable)), "other");
}

#[test]
fn the_pools_tls_counts_but_never_overrides_the_urls() {
    let (folder, line) = (Folder::new(), "data-source-properties.sslmode=require");
    assert_eq!(value(&with_pool(&folder, POSTGRES, line), "ssl-mode").unwrap(), "require");
    let config = with_pool(&folder, &format!("{POSTGRES}?sslmode=verify-full"), line);
    assert_eq!(value(&config, "ssl-mode").unwrap(), "verify-full");
}

#[test]
fn what_cannot_be_honoured_is_refused_only_with_the_pools_url() {
    let (folder, mysql) = (Folder::new(), "jdbc:mysql://db.test/app");
    for (url, key, text) in [
        (POSTGRES, "data-source-properties.sslfactory", "a.B"),
        (POSTGRES, "data-source-properties.databaseName", "other"),
        (POSTGRES, "connection-init-sql", "SET search_path TO tenant"),
        (&format!("{POSTGRES}?currentSchema=other"), "schema", "tenant"),
        (POSTGRES, "jdbc-url", "jdbc:postgresql://db.test/other"),
        (mysql, "catalog", "other"),
        (mysql, "schema", "other"),
    ] {
        let config = with_pool(&folder, url, &format!("{key}={text}"));
        refused(&config, &[&format!("spring.datasource.hikari.{key}"), "app.properties"]);
        config.url(url).resolve().unwrap();
    }
}

#[test]
fn the_pools_size_and_tuning_are_not_read() {
    let folder = Folder::new();
    for line in ["maximum-pool-size=50", "data-source-properties.cachePrepStmts=true"] {
        let config = with_pool(&folder, POSTGRES, line);
        assert_eq!(config.resolve().unwrap().warnings(), [""; 0]);
        assert_eq!(value(&config, "maximum-pool-size"), None);
    }
}
