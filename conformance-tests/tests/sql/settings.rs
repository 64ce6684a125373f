//! Settings that are refused before any connection is tried.

use anyhow::Result;
use rollkeep::ErrorKind;
use rollkeep_test_servers::{PASSWORD, Trial, trial};

use crate::{checks::is_failure, site::config};

pub fn tests() -> Vec<Trial> {
    vec![trial("settings::a_wrong_one_is_named", [], a_wrong_one_is_named)]
}

fn a_wrong_one_is_named() -> Result<()> {
    let postgres = format!("postgres://app:{PASSWORD}@127.0.0.1");
    let mysql = format!("jdbc:mysql://app:{PASSWORD}@127.0.0.1");
    let cases = [
        (postgres.clone(), "a host and a database"),
        (format!("{postgres}/db?table-prefix=a;drop"), "table-prefix"),
        (format!("{postgres}/db?table-prefix=t_ds_jdbc_registry_"), "t_ds_"),
        (format!("{postgres}/db?currentSchema=a'b"), "current-schema"),
        (format!("{postgres}/db?targetServerType=secondary"), "target-server-type"),
        (format!("{postgres}/db?sslmode=sometimes"), "ssl-mode"),
        (format!("{postgres}/db?sslcert=me.pem"), "ssl-key"),
        (format!("{postgres}/db?sslpassword={PASSWORD}"), "\"sslpassword\" cannot be honoured"),
        (format!("{postgres}/db?channelBinding=require"), "cannot be honoured"),
        (
            format!("{postgres}/db?sslmode=require&channel_binding=require"),
            "Write sslmode=verify-full",
        ),
        (format!("{postgres}/db?sslmode=disable&sslaccept=strict"), "TLS is turned off"),
        (format!("{postgres}/db?schema=a&currentSchema=b"), r#""a" and "b""#),
        (format!("{postgres}/db?options=-csearch_path=$user,public"), "first in search_path"),
        (format!("{postgres}/db?options=endpoint=ep-other"), "endpoint in options"),
        (format!("{postgres}/db?port=1,2"), "one port"),
        (format!("{postgres}/db?hostaddr=db.test"), "IP address"),
        (format!("{postgres}/db?dbname=a;password={PASSWORD}"), "& between"),
        (format!("{postgres}/db?host=app:{PASSWORD}@db.test"), "hosts such as"),
        (
            format!("{postgres}/db?listen-url=postgres://127.0.0.1/db?sslcrl=a"),
            "listen-url's parameter",
        ),
        ("mysql:///db".to_owned(), "a socket parameter"),
        (format!("{postgres}/db?listen-url=app:{PASSWORD}"), "listen-url"),
        (format!("{mysql}/db?trustCertificateKeyStoreUrl=file:a.jks"), "cannot be honoured"),
        (format!("{mysql}/db?maximum-pool-size=0"), "maximum-pool-size"),
        (format!("{mysql}/db?log-retention=60"), "a bare number means milliseconds"),
        ("sqlite:".to_owned(), "a file"),
        ("jdbc:sqlite::memory:".to_owned(), "use memory:"),
    ];
    for (url, cause) in cases {
        is_failure(config(url).resolve(), ErrorKind::Config, cause)?;
    }
    let below_hikari = "hikari-config.data-source-properties.sslmode";
    let config_with = |key, value| config(format!("{postgres}/db")).set(key, value);
    is_failure(config_with(below_hikari, "sometimes").resolve(), ErrorKind::Config, "ssl-mode")?;
    let init_sql = "hikari-config.connection-init-sql";
    let switching = config_with(init_sql, "SET search_path TO tenant");
    is_failure(switching.resolve(), ErrorKind::Config, "connection-init-sql")?;
    switching.set("current-schema", "public").resolve()?;
    config_with(init_sql, "SELECT 1").resolve()?;
    for sql in ["USE other", "use`other`", "SELECT 1;use\"other\""] {
        let switching = config(format!("{mysql}/db")).set(init_sql, sql);
        is_failure(switching.resolve(), ErrorKind::Config, "connection-init-sql")?;
    }
    let with_catalog = |name| config(format!("{mysql}/db")).set("hikari-config.catalog", name);
    is_failure(with_catalog("other").resolve(), ErrorKind::Config, "the URL's database")?;
    with_catalog("db").resolve()?;
    let mismatched = config_with("type", "mysql");
    is_failure(mismatched.resolve(), ErrorKind::Config, "jdbc-mysql")
}
