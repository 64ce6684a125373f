//! A database's schema and rows, through `pg_dump` and the bare drivers.

use anyhow::{Context, Result, anyhow, ensure};
use rollkeep::Client;
use rollkeep_test_servers::{Kind, USER};

use crate::{
    checks::{follow, hears},
    sample::{self, CLIENT_NAME, GROUP, LOCK, NODE},
    site::Site,
};

/// Starts the comments in which a fixture says what its maker read.
const READ: &str = "-- read: ";

pub async fn load(site: &Site, script: &str) -> Result<()> {
    let as_owner = if site.is_postgres() { format!("SET ROLE {USER};\n") } else { String::new() };
    let loaded = site.sql(&(as_owner + script)).await;
    loaded.map(drop).map_err(|error| anyhow!("loading the dump: {}", error.root_cause()))
}

pub async fn dump(site: &Site) -> Result<String> {
    let lines = match site.server.kind() {
        Kind::Postgres => postgres(site)?,
        Kind::Sqlite => sqlite(site).await?,
        _ => mysql(site).await?,
    };
    Ok(lines.join("\n") + "\n")
}

/// The statements that create MySQL's procedure, which [`dump`] leaves out as `mysqldump` does.
pub async fn mysql_procedure(site: &Site) -> Result<String> {
    let shown = site.sql("SHOW CREATE PROCEDURE registry_write_1").await?;
    let (mode, definition) = (&shown[0][1], &shown[0][2]);
    let (_definer, rest) = definition.split_once(" PROCEDURE ").context("not a procedure")?;
    Ok(format!("SET SESSION sql_mode = '{mode}';\nCREATE PROCEDURE {rest};\n"))
}

/// A dump without its rows.
pub fn schema(dump: &str) -> Vec<&str> {
    dump.lines().filter(|line| !line.starts_with("INSERT INTO ")).collect()
}

/// The part of a schema that releases must agree on: all but the body of PostgreSQL's function.
pub fn format(dump: &str) -> Vec<&str> {
    let mut lines = schema(dump);
    let mut is_in_body = false;
    lines.retain(|line| {
        is_in_body ^= line.contains("$$");
        !is_in_body
    });
    lines
}

/// Every entry's version, creation and owner, as comments.
pub async fn as_read(client: &Client) -> Result<String> {
    let mut lines = Vec::new();
    for entry in client.list("/").await? {
        let (key, version, created) = (entry.key.as_str(), entry.version, entry.created);
        let owner = entry.owner.map(|owner| format!(", owner {owner}")).unwrap_or_default();
        lines.push(format!("{READ}\"{key}\" version {version}, created {created}{owner}\n"));
    }
    lines.sort();
    Ok(lines.concat())
}

/// Reads what only SQL brings back, and then lets the maker's session expire.
pub async fn has_the_versions_and_the_dead_session(site: &Site, fixture: &str) -> Result<()> {
    let expire_at = async |time: u64| {
        site.sql(&format!(
            "UPDATE registry_client_heartbeat SET expire_time = {time} WHERE client_name LIKE '%maker'"
        ))
        .await
    };
    expire_at(1 << 50).await?;
    let client = Client::connect(sample::config(site)).await?;
    let recorded: Vec<_> = fixture.lines().filter(|line| line.starts_with(READ)).collect();
    assert_eq!(as_read(&client).await?.lines().collect::<Vec<_>>(), recorded);

    ensure!(client.clients().await?.iter().any(|it| it.name == CLIENT_NAME));
    ensure!(client.get(NODE).await?.is_some_and(|node| node.value == "idle"));
    let members = client.group::<u32>(GROUP)?.view().await?.members();
    let members: Vec<_> = members.iter().map(|it| (it.name.as_str(), it.metadata)).collect();
    assert_eq!(members, [("crashed", 3)]);
    let holders = site.sql("SELECT lock_key, lock_owner, state FROM registry_lock").await?;
    assert_eq!(holders, [[&format!("/{}{LOCK}", sample::NAMESPACE), CLIENT_NAME, "holder"]]);
    ensure!(client.lock(LOCK).try_acquire().await?.is_none(), "the ticket was passed over");

    let mut events = follow(&client, "/nodes").await?;
    expire_at(0).await?;
    hears(&mut events, &format!("-{NODE}")).await?;
    Ok(client.close().await?)
}

/// A client gives an older store the stored routine, and leaves its schema version as it is.
pub async fn has_the_routine_and_the_version(site: &Site, version: u32) -> Result<()> {
    assert_eq!(site.number("SELECT schema_version FROM registry_meta").await?, i64::from(version));
    let routines = match site.server.kind() {
        Kind::Sqlite => return Ok(()),
        Kind::Postgres => {
            "pg_proc WHERE proname = 'registry_write' AND prosrc LIKE '%-- Edition %'"
        }
        _ => "information_schema.routines WHERE routine_schema = DATABASE()",
    };
    assert_eq!(site.number(&format!("SELECT COUNT(*) FROM {routines}")).await?, 1);
    Ok(())
}

fn postgres(site: &Site) -> Result<Vec<String>> {
    let sandbox = site.server.setup().sandbox();
    let mut pg_dump = sandbox.command(Kind::Postgres.program("pg_dump")?);
    let script = sandbox.run(pg_dump.args(["--inserts", "--no-owner", &site.url()]))?;
    // Comments name the server's release, and only `psql` knows a backslash's commands.
    let is_sql = |line: &&str| !line.is_empty() && !line.starts_with(['-', '\\']);
    // Clients read this comment in the function's body.
    let is_needed = |line: &&str| is_sql(line) || line.starts_with("-- Edition ");
    Ok(script.lines().filter(is_needed).map(str::to_owned).collect())
}

async fn sqlite(site: &Site) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    let objects = "SELECT type, name, sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY rowid";
    for object in site.sql(objects).await? {
        let (sort, name, definition) = (&object[0], &object[1], &object[2]);
        lines.push(format!("{definition};"));
        if sort == "table" {
            let literals =
                format!("SELECT 'quote(' || name || ')' FROM pragma_table_info('{name}')");
            lines.extend(inserts(site, name, &literals).await?);
        }
    }
    Ok(lines)
}

async fn mysql(site: &Site) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    let objects = "SELECT table_type, table_name FROM information_schema.tables \
                   WHERE table_schema = DATABASE() ORDER BY 1, 2";
    for object in site.sql(objects).await? {
        let (sort, name) = (&object[0], &object[1]);
        lines.push(format!("{};", site.sql(&format!("SHOW CREATE TABLE {name}")).await?[0][1]));
        if sort != "VIEW" {
            let literals = format!(
                r#"SELECT REPLACE(CASE WHEN data_type IN ('varbinary', 'mediumblob')
                                         THEN "IF(@ IS NULL, 'NULL', CONCAT('X', QUOTE(HEX(@))))"
                                       WHEN data_type = 'varchar' THEN 'QUOTE(@)'
                                       ELSE "IFNULL(@, 'NULL')" END, '@', column_name)
                   FROM information_schema.columns
                   WHERE table_schema = DATABASE() AND table_name = '{name}'
                   ORDER BY ordinal_position"#
            );
            lines.extend(inserts(site, name, &literals).await?);
        }
    }
    Ok(lines)
}

/// A table's rows. `literals` is a query for the expressions that spell each column's value.
async fn inserts(site: &Site, table: &str, literals: &str) -> Result<Vec<String>> {
    let columns = site.sql(literals).await?.concat().join(", ");
    let rows = site.sql(&format!("SELECT {columns} FROM {table}")).await?;
    Ok(rows.iter().map(|row| format!("INSERT INTO {table} VALUES ({});", row.join(", "))).collect())
}
