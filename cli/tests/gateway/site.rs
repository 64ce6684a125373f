//! Where one test runs: its part of a store, and a folder with the output of its processes.

use std::{
    ffi::OsStr,
    fmt::Display,
    fs::{self, File},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, Result};
use rollkeep_conformance::proxy::Proxy;
use rollkeep_test_servers::{Kind, Sandbox, Server, shared};

/// How many of each process's last lines a failure shows.
const SHOWN_LINES: usize = 15;

pub struct Site {
    pub sandbox: Sandbox,
    pub server: Arc<Server>,
    test: String,
    /// The URL parameter that keeps the test apart from others.
    scope: String,
}

impl Site {
    pub fn new(test: String, kind: Kind, has_own_server: bool) -> Result<Self> {
        let is_alone = has_own_server || kind == Kind::Sqlite;
        let server = if is_alone { Arc::new(Server::start(kind)?) } else { shared(kind)? };
        let id = fastrand::u32(..);
        let scope = match kind {
            Kind::ZooKeeper | Kind::Etcd => format!("namespace=t{id}"),
            // A frozen gateway stalls all who share its tables, whatever their namespace.
            _ => format!("table-prefix=t{id}_"),
        };
        Ok(Self { sandbox: Sandbox::new()?, server, test, scope })
    }

    pub fn url(&self) -> String {
        format!("{}?{}", self.server.url(), self.scope)
    }

    /// A link to the store that can fail, and the URL that leads through it.
    pub async fn proxy(&self) -> Result<(Proxy, String)> {
        let address = self.server.address().context("the store has no address")?;
        let proxy = Proxy::start(address.to_string()).await?;
        let url = format!("{}?{}", self.server.url_at(proxy.address()), self.scope);
        Ok((proxy, url))
    }

    pub fn note(&self, note: impl Display) {
        eprintln!("{}: {note}", self.test);
    }

    /// Makes an empty file for a process's output.
    pub fn new_log(&self, name: impl Display) -> Result<PathBuf> {
        let path = self.sandbox.path(&format!("{name}.log"));
        File::create_new(&path)?;
        Ok(path)
    }

    /// The end of each process's output.
    pub fn logs(&self) -> String {
        let files = fs::read_dir(self.sandbox.path("")).into_iter().flatten().flatten();
        let mut paths: Vec<_> = files.map(|file| file.path()).collect();
        paths.retain(|path| path.extension() == Some(OsStr::new("log")));
        paths.sort();
        let end_of = |path: &PathBuf| {
            let text = fs::read_to_string(path).unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            let last = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
            format!("== {}\n{last}\n", path.file_name().unwrap_or_default().display())
        };
        paths.iter().map(end_of).collect()
    }
}
