//! How each kind of server is set up, started and known to be ready.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    process::Command,
    time::Duration,
};

use anyhow::{Result, bail};
use rustix::process::{Signal, geteuid};

use crate::{ADMIN, DATABASE, FULL_JIT, Kind, PASSWORD, Setup, USER, java, zookeeper_jars};

impl Setup {
    /// Makes the `data` folder, with the accounts and the database.
    pub(crate) fn initialise(&self) -> Result<()> {
        let sandbox = self.sandbox();
        match self.kind {
            Kind::Postgres => self.initialise_postgres(),
            Kind::MariaDb => {
                let mut install = self.mysql_command("mariadb-install-db")?;
                sandbox.run(install.args(["--skip-test-db", "--skip-name-resolve"])).map(drop)
            }
            Kind::MySql => {
                sandbox.run(self.mysql_command("mysqld")?.arg("--initialize-insecure")).map(drop)
            }
            Kind::Sqlite | Kind::ZooKeeper | Kind::Etcd => Ok(fs::create_dir(self.data())?),
        }
    }

    pub(crate) fn command(&self) -> Result<Command> {
        match self.kind {
            Kind::Sqlite => bail!("SQLite has no server"),
            Kind::Postgres => self.postgres(),
            Kind::MariaDb => self.mysql("mariadbd", &[]),
            Kind::MySql => self.mysql("mysqld", &["--mysqlx=OFF"]),
            Kind::ZooKeeper => self.zookeeper(),
            Kind::Etcd => self.etcd(),
        }
    }

    pub(crate) fn is_ready(&self, log: &str) -> bool {
        match self.kind {
            Kind::Sqlite => true,
            Kind::Postgres => log.contains("ready to accept"),
            Kind::MariaDb | Kind::MySql => log.contains("ready for connections"),
            Kind::ZooKeeper => {
                zookeeper_status(self.address()).is_ok_and(|it| it.contains("Mode:"))
            }
            Kind::Etcd => log.contains("ready to serve client requests"),
        }
    }

    /// The signal for an orderly stop that does not wait for clients.
    pub(crate) fn stop_signal(&self) -> Signal {
        if self.kind == Kind::Postgres { Signal::INT } else { Signal::TERM }
    }

    /// The signal for a crash. PostgreSQL's own also ends its children and frees shared memory.
    pub(crate) fn crash_signal(&self) -> Signal {
        if self.kind == Kind::Postgres { Signal::QUIT } else { Signal::KILL }
    }

    fn program(&self, name: &str) -> Result<Command> {
        Ok(self.sandbox().command(self.kind.program(name)?))
    }

    /// Passwords are MD5, since a SCRAM exchange is slow in an unoptimised client.
    fn initialise_postgres(&self) -> Result<()> {
        let sandbox = self.sandbox();
        let mut initdb = self.program("initdb")?;
        initdb.args(["--no-sync", "--no-locale", "--encoding=UTF8", "--username", ADMIN, "data"]);
        sandbox.run(&mut initdb)?;
        let access = "host all,replication all 127.0.0.0/8 md5\n";
        sandbox.write("data/pg_hba.conf", access)?;
        let accounts = format!(
            "ALTER ROLE {ADMIN} PASSWORD '{PASSWORD}'\n\
             CREATE ROLE {USER} LOGIN PASSWORD '{PASSWORD}'\n\
             CREATE DATABASE {DATABASE} OWNER {USER}\n"
        );
        let mut single = self.program("postgres")?;
        single.args(["--single", "-F", "-D", "data", "--password_encryption=md5"]);
        single.args(["--exit_on_error=on", "postgres"]);
        sandbox.run(single.stdin(File::open(sandbox.write("accounts.sql", accounts)?)?)).map(drop)
    }

    fn postgres(&self) -> Result<Command> {
        let mut command = self.program("postgres")?;
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        command.arg("--max_connections=600");
        if !self.durable {
            command.args(["--fsync=off", "--shared_buffers=64MB"]);
        }
        command.args(self.flags());
        Ok(command)
    }

    fn mysql_command(&self, program: &str) -> Result<Command> {
        let mut command = self.program(program)?;
        command.arg("--no-defaults").arg(format!("--datadir={}", self.data().display()));
        // A server that starts deletes the temporary tables that it finds, another's too.
        command.arg(format!("--tmpdir={}", self.sandbox().path("").display()));
        command.args(geteuid().is_root().then_some("--user=root"));
        if !self.durable {
            command.args(["--innodb-flush-method=nosync", "--skip-log-bin"]).arg(match self.kind {
                // `loose` lets a release before 8.0.30 pass over the option.
                Kind::MySql => "--loose-innodb-redo-log-capacity=32M",
                _ => "--innodb-log-file-size=32M",
            });
        }
        Ok(command)
    }

    fn mysql(&self, program: &str, own_flags: &[&str]) -> Result<Command> {
        let accounts = format!(
            "CREATE DATABASE IF NOT EXISTS {DATABASE};\n\
             CREATE USER IF NOT EXISTS {ADMIN}@'%' IDENTIFIED BY '{PASSWORD}';\n\
             GRANT ALL ON *.* TO {ADMIN}@'%' WITH GRANT OPTION;\n\
             CREATE USER IF NOT EXISTS {USER}@'%' IDENTIFIED BY '{PASSWORD}';\n\
             GRANT ALL ON {DATABASE}.* TO {USER}@'%';\n"
        );
        let accounts = self.sandbox().write("accounts.sql", accounts)?;
        let mut command = self.mysql_command(program)?;
        command.arg(format!("--init-file={}", accounts.display()));
        command.args(["--bind-address=127.0.0.1", &format!("--port={}", self.port)]);
        command.args(["--socket=server.sock", "--skip-name-resolve", "--max-connections=1000"]);
        command.args(own_flags).args(self.flags());
        Ok(command)
    }

    fn zookeeper(&self) -> Result<Command> {
        let mut settings = format!(
            "dataDir={}\nclientPortAddress=127.0.0.1\nclientPort={}\nforceSync={}\n\
             tickTime=100\ninitLimit=200\nsyncLimit=20\nmaxSessionTimeout=600000\n\
             maxClientCnxns=0\npreAllocSize={}\nadmin.enableServer=false\n\
             4lw.commands.whitelist=*\n",
            self.data().display(),
            self.port,
            if self.durable { "yes" } else { "no" },
            if self.durable { 65536 } else { 1024 },
        );
        settings.extend(self.options.iter().map(|(name, value)| format!("{name}={value}\n")));
        let mut command = java(self.sandbox(), &zookeeper_jars()?)?;
        command.args(self.durable.then_some(FULL_JIT)).args(&self.java_options);
        command.arg("org.apache.zookeeper.server.quorum.QuorumPeerMain");
        command.arg(self.sandbox().write("zoo.cfg", settings)?);
        Ok(command)
    }

    fn etcd(&self) -> Result<Command> {
        let [client, peer] = [self.address(), self.peer_address()].map(|it| format!("http://{it}"));
        let mut command = self.program("etcd")?;
        command.args(["--data-dir=data", &format!("--initial-cluster=default={peer}")]);
        command.args(["--listen-client-urls", &client, "--advertise-client-urls", &client]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        // Early releases of 3.4 lack this option, and refuse an unknown flag but not a variable.
        command.envs((!self.durable).then_some(("ETCD_UNSAFE_NO_FSYNC", "true")));
        command.args(self.flags());
        Ok(command)
    }

    fn flags(&self) -> impl Iterator<Item = String> {
        self.options.iter().map(|(name, value)| format!("--{name}={value}"))
    }
}

/// The answer to `srvr`.
pub fn zookeeper_status(address: SocketAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    stream.write_all(b"srvr")?;
    let mut status = String::new();
    stream.read_to_string(&mut status)?;
    Ok(status)
}
