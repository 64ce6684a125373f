//! The stores' own command-line programs, pointed at a test's server.

use std::{env, fs};

use anyhow::Result;
use rollkeep_test_servers::{ADMIN, DATABASE, Kind, Need, PASSWORD, find_program, zookeeper_jars};

use crate::Shell;

/// That the program for this kind of store is installed. ZooKeeper's is a part of its server.
pub fn need(kind: Kind) -> Option<Need> {
    let name = match kind {
        Kind::Postgres => "psql",
        Kind::MariaDb => "mariadb",
        Kind::Etcd => "etcdctl",
        _ => return None,
    };
    Some(Need::new(name, kind.program(name).map(drop)))
}

/// Runs statements as the administrator of PostgreSQL or MariaDB, and gives the rows.
pub fn sql(shell: &Shell, statements: &str) -> Result<String> {
    let (server, address) = (&shell.server, shell.server.setup().address());
    let client = match server.kind() {
        Kind::Postgres => {
            let psql = Kind::Postgres.program("psql")?;
            format!("'{}' -XqAt -v ON_ERROR_STOP=1 {}", psql.display(), server.admin_url())
        }
        kind => format!(
            "'{}' --no-defaults -N -h {} -P {} -u {ADMIN} -p{PASSWORD} {DATABASE}",
            kind.program("mariadb")?.display(),
            address.ip(),
            address.port()
        ),
    };
    fs::write(shell.path("statements.sql"), statements)?;
    Ok(shell.run(0, &format!("{client} < statements.sql"))?.stdout())
}

/// The start of a command line for `etcdctl`.
pub fn etcdctl(shell: &Shell) -> Result<String> {
    let (program, address) = (Kind::Etcd.program("etcdctl")?, shell.server.setup().address());
    Ok(format!("'{}' --endpoints={address}", program.display()))
}

/// The start of a command line for the class that `zkCli.sh` runs.
pub fn zkcli(shell: &Shell) -> Result<String> {
    Ok(format!(
        "'{}' -XX:TieredStopAtLevel=1 -XX:-UsePerfData -cp '{}' \
         org.apache.zookeeper.ZooKeeperMain -server {}",
        find_program("java")?.display(),
        env::join_paths(zookeeper_jars()?)?.display(),
        shell.server.setup().address()
    ))
}
