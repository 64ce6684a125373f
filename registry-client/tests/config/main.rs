//! Configuration as users bring it.

mod formats;
mod limits;
mod manual;
mod merging;
#[cfg(all(feature = "postgres", feature = "mysql", feature = "sqlite", feature = "zookeeper"))]
mod parameters;
mod picking;
#[cfg(all(feature = "postgres", feature = "mysql", feature = "sqlite", feature = "zookeeper"))]
mod secrets;
mod sources;
#[cfg(all(feature = "postgres", feature = "mysql", feature = "zookeeper"))]
mod spring_files;
#[cfg(all(feature = "postgres", feature = "mysql"))]
mod spring_pool;
mod spring_rules;
mod timing;
mod warnings;

use rollkeep::{Config, ErrorKind, Resolved, api::Setting};
use tempfile::TempDir;

/// Files that last as long as this value.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A configuration with this file alone.
    fn config(&self, name: &str, content: impl AsRef<[u8]>) -> Config {
        let path = self.0.path().join(name);
        std::fs::write(&path, content).unwrap();
        Config::new().without_environment().file(path)
    }

    /// A YAML file for the memory back end, with these lines below `registry`.
    fn yaml(&self, lines: &[&str]) -> Config {
        self.config("app.yml", format!("registry:\n  type: memory\n  {}\n", lines.join("\n  ")))
    }
}

fn url(url: &str) -> Config {
    Config::from(url).without_environment()
}

#[track_caller]
fn value(config: &Config, name: &'static str) -> Option<String> {
    text(&config.resolve().unwrap(), name).map(str::to_owned)
}

fn text<'r>(resolved: &'r Resolved, name: &'static str) -> Option<&'r str> {
    resolved.settings().text(&Setting::new(name))
}

/// Checks that the configuration is refused in all these words, and returns the message.
#[track_caller]
fn refused(config: &Config, words: &[&str]) -> String {
    let error = config.resolve().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    let message = error.to_string();
    for word in words {
        assert!(message.contains(word), "no {word:?} in: {message}");
    }
    message
}
