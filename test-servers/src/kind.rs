use std::{
    env, fmt, fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, Result, ensure};

use crate::{Need, find_program};

/// A kind of store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    /// A file, with no process.
    Sqlite,
    /// PostgreSQL.
    Postgres,
    /// MariaDB.
    MariaDb,
    /// MySQL.
    MySql,
    /// ZooKeeper.
    ZooKeeper,
    /// etcd.
    Etcd,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 6] =
        [Self::Sqlite, Self::Postgres, Self::MariaDb, Self::MySql, Self::ZooKeeper, Self::Etcd];

    /// Its name in tests and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::MariaDb => "mariadb",
            Self::MySql => "mysql",
            Self::ZooKeeper => "zookeeper",
            Self::Etcd => "etcd",
        }
    }

    /// The variable that names a folder of other binaries, or of other jars for ZooKeeper.
    pub fn variable(self) -> String {
        format!("ROLLKEEP_TEST_{}", self.name().to_uppercase())
    }

    /// That this program links the back end for this kind of store.
    pub fn linked(self) -> Need {
        // Each feature is named for a URL scheme of its back end.
        let feature = if self == Self::MariaDb { "mysql" } else { self.name() };
        let plugins = rollkeep_api::linked_plugins();
        Need::feature(feature, plugins.iter().any(|plugin| plugin.schemes().contains(&feature)))
    }

    /// That this server is installed.
    pub fn need(self) -> Need {
        let found = match self {
            Self::Sqlite => Ok(()),
            Self::Postgres => self.program("postgres").map(drop),
            Self::MariaDb => self.program("mariadbd").map(drop),
            Self::MySql => self.program("mysqld").map(drop),
            Self::ZooKeeper => self.program("zookeeper.jar").and(find_program("java")).map(drop),
            Self::Etcd => self.program("etcd").map(drop),
        };
        Need::new(self.name(), found)
    }

    /// One of the server's files, such as `pg_basebackup`, `etcdctl` or `zookeeper.jar`.
    pub fn program(self, name: &str) -> Result<PathBuf> {
        let variable = self.variable();
        if let Some(folder) = env::var_os(&variable) {
            let path = std::path::absolute(Path::new(&folder).join(name))?;
            ensure!(path.is_file(), "{variable} names a folder without {name}");
            return Ok(path);
        }
        let usual = self.usual_folder().map(|folder| folder.join(name)).filter(|it| it.is_file());
        // On Debian, the `mysqld` on the path is MariaDB.
        let on_path = || find_program(name).ok().filter(|_| self != Self::MySql);
        usual.or_else(on_path).with_context(|| {
            format!("{name} is not installed: run scripts/test, or set {variable} to its folder")
        })
    }

    fn usual_folder(self) -> Option<PathBuf> {
        match self {
            Self::Postgres => {
                let releases = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
                let folders = releases.map(|release| release.path().join("bin"));
                folders.filter(|folder| folder.join("postgres").is_file()).max()
            }
            Self::MySql => Some(env::home_dir()?.join(".cache/rollkeep/mysql-8.4/bin")),
            Self::ZooKeeper => Some("/usr/share/java".into()),
            Self::Sqlite | Self::MariaDb | Self::Etcd => None,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Kind {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).with_context(|| {
            format!("{name:?} is not one of {}", Self::ALL.map(Self::name).join(", "))
        })
    }
}
