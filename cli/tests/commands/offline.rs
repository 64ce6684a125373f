//! The commands that do not connect.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{Case, Shell, cases};

pub const CASES: &[Case] = cases![
    no_configuration_shows_how_to_give_one,
    config_shows_each_setting_and_its_source,
    config_shows_where_the_data_is,
    schema_and_bad_input_leave_the_store_untouched,
    backends_lists_what_is_linked,
    completions_offer_the_public_commands,
];

fn no_configuration_shows_how_to_give_one(shell: &Shell) -> Result<()> {
    let said = shell.run(2, "unset REGISTRY_URL; rollkeep ls")?.stderr();
    let first = said.lines().find(|line| line.contains("--url"));
    ensure!(first.is_some_and(|line| line.contains("--url sqlite:registry.db")), "{said}");
    shell.fails(2, "rollkeep --url '' ls", &["empty"])?;
    shell.fails(2, "rollkeep --config absent.yml ls", &["absent.yml"])
}

fn config_shows_each_setting_and_its_source(shell: &Shell) -> Result<()> {
    let file = "registry:\n  type: jdbc\n  hikariConfig.jdbcUrl: jdbc:sqlite:r.db?session-timeout=6s\n  nmespace: x\n  next: memory:b\n";
    fs::write(shell.path("app.yml"), file)?;
    let job = shell
        .run(0, "REGISTRY_URL= REGISTRY_NAMESPACE=prod rollkeep --config app.yml config --json")?;
    let shown: Vec<serde_json::Value> = serde_json::from_str(&job.stdout())?;
    for (key, value, from) in [
        ("type", "jdbc-sqlite", "app.yml"),
        ("url", "sqlite:r.db", "app.yml, as registry.hikari-config.jdbc-url"),
        ("namespace", "prod", "REGISTRY_NAMESPACE"),
        ("session-timeout", "6s", "the URL"),
        ("heartbeat-refresh-interval", "2s", "session-timeout"),
        ("next.url", "memory:b", "app.yml"),
        ("request-timeout", "15s", "the default"),
    ] {
        ensure!(
            shown.contains(&json!({ "key": key, "value": value, "from": from })),
            "{key}: {shown:?}"
        );
    }
    ensure!(job.stderr().contains("nmespace") && !shell.path("r.db").exists());
    Ok(())
}

fn config_shows_where_the_data_is(shell: &Shell) -> Result<()> {
    let file = shell.path("").canonicalize()?.join("r.db").display().to_string();
    let file_uri = format!("jdbc:sqlite:file://{file}");
    let postgres = [
        ("postgres://h/db", "h:5432 db the account's default"),
        ("postgres://h/db?options=-c%20search_path%3DTenant,public", "h:5432 db tenant"),
        ("postgres://h/db?options=--search-path=a+-csearch_path=b", "h:5432 db b"),
        ("postgres://h/db?schema=Tenant", "h:5432 db Tenant"),
        ("jdbc:postgresql://h/db?currentSchema=a", "h:5432 db a"),
        ("postgresql+psycopg://h:1/db?dbname=d&host=i&schema=a", "i:1 d a"),
        ("postgres://h/db?host=i,::1&port=2,3&schema=a", "i:2,[::1]:3 db a"),
        ("postgresql+psycopg2://app@/db?host=i:2&host=j:3&schema=a", "i:2,j:3 db a"),
        ("postgres:///db?host=/cloudsql/p:r:i&schema=a", "/cloudsql/p:r:i/.s.PGSQL.5432 db a"),
        ("postgres://%2Frun%2Fpg:7/db?schema=a", "/run/pg/.s.PGSQL.7 db a"),
    ];
    let mysql = [
        ("mysql+pymysql://h/db?port=2", "h:2 db"),
        ("mysql://localhost/db?socket=(/run/my.sock)", "/run/my.sock db"),
        ("jdbc:mariadb:///db?localSocket=/run/my.sock", "/run/my.sock db"),
    ];
    let mut forms = vec![
        ("sqlite+pysqlite:///r.db", file.as_str()),
        ("jdbc:sqlite:file:r.db?mode=rwc", &file),
        (&file_uri, &file),
    ];
    forms.extend(postgres.into_iter().filter(|_| cfg!(feature = "postgres")));
    forms.extend(mysql.into_iter().filter(|_| cfg!(feature = "mysql")));
    forms.extend(cfg!(feature = "etcd").then_some(("etcd://http://h:2379", "h:2379")));
    for (url, expected) in forms {
        let shown = effective(shell, &format!("rollkeep --url '{url}'"))?;
        ensure!(shown == expected, "{url} gave {shown}");
    }
    Ok(())
}

/// The effective host, database and schema that a command's `config` shows.
pub fn effective(shell: &Shell, command: &str) -> Result<String> {
    let rows = shell.json(&format!("{command} config --json"))?;
    let rows = rows.as_array().into_iter().flatten();
    let place =
        rows.filter(|row| row["key"].as_str().is_some_and(|it| it.starts_with("effective.")));
    Ok(place.filter_map(|row| row["value"].as_str()).collect::<Vec<_>>().join(" "))
}

fn schema_and_bad_input_leave_the_store_untouched(shell: &Shell) -> Result<()> {
    let sql = shell.run(0, "rollkeep --url 'sqlite:r.db?table-prefix=ours_' schema")?.stdout();
    ensure!(sql.contains("CREATE TABLE") && sql.contains("ours_data"), "{sql}");
    shell.run(2, "rollkeep --url sqlite:r.db put /.. v")?;
    shell.run(2, "rollkeep --url sqlite:r.db put /k - < /dev/zero")?;
    ensure!(!shell.path("r.db").exists());
    ensure!(
        shell.json("rollkeep --url memory: schema --json")?
            == json!({ "type": "memory", "sql": null })
    );
    Ok(())
}

fn backends_lists_what_is_linked(shell: &Shell) -> Result<()> {
    let listed = shell.run(0, "unset REGISTRY_URL; rollkeep backends")?.stdout();
    let has = |name| listed.lines().any(|line| line.split(' ').next() == Some(name));
    ensure!(
        has("memory") && has("jdbc-sqlite") && has("etcd") == cfg!(feature = "etcd"),
        "{listed}"
    );
    let sqlite = listed.lines().find(|line| line.starts_with("jdbc-sqlite")).unwrap_or_default();
    ensure!(sqlite.contains(" 3000ms ") && sqlite.matches(" yes").count() == 3, "{listed}");
    let backends: Vec<serde_json::Value> =
        serde_json::from_value(shell.json("rollkeep backends --json")?)?;
    for backend in &backends {
        let fields = ["has_ttl", "has_history", "ends_other_sessions"].map(|name| &backend[name]);
        match backend["type"].as_str() {
            Some("jdbc-sqlite" | "etcd") => ensure!(fields == [true; 3], "{backend}"),
            Some("zookeeper") => ensure!(fields == [true, false, false], "{backend}"),
            _ => {}
        }
        ensure!(backend["has_ttl"] == backend["ttl_slack_ms"].is_u64(), "{backend}");
    }
    Ok(())
}

fn completions_offer_the_public_commands(shell: &Shell) -> Result<()> {
    let script = shell.run(0, "rollkeep completions bash")?.stdout();
    ensure!(
        script.contains("--if-absent") && script.contains("--url") && !script.contains("internal-")
    );
    Ok(())
}
