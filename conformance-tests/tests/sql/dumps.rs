//! MySQL accounts that may create only tables, and dumps that another account restores.

use std::{fs::File, process::Command};

use anyhow::{Result, ensure};
use rollkeep::Client;
use rollkeep_test_servers::{Kind, Need, PASSWORD, Trial, USER, find_program};

use crate::{MARIADB, MYSQLS, checks::works, site::Site};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        set_up_needs_only_the_right_to_create_tables: MYSQLS,
        another_account_can_restore_a_dump: MARIADB [Need::program("mariadb-dump")],
        set_up_makes_nothing_that_names_its_account: MYSQLS,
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
    works(config).await
}

async fn set_up_makes_nothing_that_names_its_account(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    site.client().await?.close().await?;
    for (list, column) in [("views", "table"), ("routines", "routine"), ("triggers", "trigger")] {
        let query = format!(
            "SELECT definer FROM information_schema.{list} WHERE {column}_schema = DATABASE()"
        );
        ensure!(site.sql(&query).await?.is_empty(), "set-up made {list}");
    }
    Ok(())
}
