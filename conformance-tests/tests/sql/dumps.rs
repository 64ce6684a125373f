//! MySQL accounts that may create only tables, dumps, and scripts for the `mysql` client.

use std::{
    fs::{self, File},
    process::Command,
};

use anyhow::{Result, ensure};
use rollkeep::Client;
use rollkeep_test_servers::{Kind, Need, PASSWORD, Trial, USER, find_program};

use crate::{MARIADB, MYSQLS, checks::works, routines::has_routine, site::Site};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        set_up_needs_only_the_right_to_create_tables: MYSQLS,
        another_account_can_restore_a_dump: MARIADB [Need::program("mariadb-dump")],
        a_dump_with_routines_can_be_restored: MARIADB [Need::program("mariadb-dump")],
        the_printed_sql_can_be_piped_into_the_client: MYSQLS [Need::program("mariadb")],
        set_up_makes_nothing_that_names_its_account_in_a_dump: MYSQLS,
    ]
}

/// Makes an account that has the database's name, and these rights in it.
async fn create_account<'s>(site: &'s Site, rights: &str) -> Result<&'s str> {
    let name = &site.database;
    let create = format!("CREATE USER {name} IDENTIFIED BY '{PASSWORD}'");
    site.sql(&format!("{create}; GRANT {rights} ON {name}.* TO {name}")).await?;
    Ok(name)
}

async fn set_up_needs_only_the_right_to_create_tables(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let user = create_account(&site, "CREATE, SELECT, INSERT, UPDATE, DELETE").await?;
    works(site.config().set("user", user)).await
}

/// One of MariaDB's client programs, logged in to the site's database.
fn tool(site: &Site, program: &str, user: &str) -> Result<Command> {
    let setup = site.server.setup();
    let mut command = setup.sandbox().command(find_program(program)?);
    command.args(["--no-defaults", "--host=127.0.0.1", "--user", user]);
    command.arg(format!("--port={}", setup.address().port()));
    command.arg(format!("--password={PASSWORD}")).arg(&site.database);
    Ok(command)
}

async fn another_account_can_restore_a_dump(kind: Kind) -> Result<()> {
    let (source, target) = (Site::new(kind).await?, Site::new(kind).await?);
    let client = source.client().await?;
    client.put("/kept", "x").await?;
    client.close().await?;

    let (sandbox, user) = (source.server.setup().sandbox(), create_account(&target, "ALL").await?);
    let dump = sandbox.path(&format!("{user}.sql"));
    sandbox.run(tool(&source, "mariadb-dump", USER)?.arg("--result-file").arg(&dump))?;
    sandbox.run(tool(&target, "mariadb", user)?.stdin(File::open(dump)?))?;
    let config = target.config().set("user", user);
    ensure!(Client::connect(config.clone()).await?.exists("/kept").await?);
    ensure!(has_routine(&target).await?, "the procedure that the dump left out was not added");
    works(config).await
}

async fn a_dump_with_routines_can_be_restored(kind: Kind) -> Result<()> {
    let (source, target) = (Site::new(kind).await?, Site::new(kind).await?);
    source.client().await?.close().await?;
    let sandbox = source.server.setup().sandbox();
    let dump = sandbox.path(&format!("{}.sql", source.database));
    let mut dumper = tool(&source, "mariadb-dump", USER)?;
    sandbox.run(dumper.args(["--routines", "--result-file"]).arg(&dump))?;
    sandbox.run(tool(&target, "mariadb", USER)?.stdin(File::open(dump)?))?;
    ensure!(has_routine(&target).await?);
    works(target.config()).await
}

async fn the_printed_sql_can_be_piped_into_the_client(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let resolved = site.config().resolve()?;
    let sandbox = site.server.setup().sandbox();
    let script = sandbox.path(&format!("{}.sql", site.database));
    fs::write(&script, resolved.plugin().setup_sql(resolved.settings())?.unwrap_or_default())?;
    let mut client = tool(&site, "mariadb", USER)?;
    client.arg("--init-command=SET sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES'");
    sandbox.run(client.stdin(File::open(script)?))?;

    let query = "SELECT sql_mode, security_type FROM information_schema.routines \
                 WHERE routine_schema = DATABASE()";
    let routines = site.sql(query).await?;
    ensure!(routines == [["STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION", "INVOKER"]], "{routines:?}");
    works(site.config().set("initialize-schema", "false")).await
}

/// A dump has routines only on request.
async fn set_up_makes_nothing_that_names_its_account_in_a_dump(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.client().await?.close().await?;
    for (list, column) in [("views", "table"), ("triggers", "trigger")] {
        let query = format!(
            "SELECT definer FROM information_schema.{list} WHERE {column}_schema = DATABASE()"
        );
        ensure!(site.sql(&query).await?.is_empty(), "set-up made {list}");
    }
    Ok(())
}
