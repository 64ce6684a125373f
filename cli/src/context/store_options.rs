//! What `--url`, `--config` and `--set` say about the store.

use std::path::PathBuf;

use rollkeep::{Config, Overrides, api::Setting};

use crate::{
    arguments::GlobalOptions,
    error::{CliError, CliResult},
};

/// A value may be a password, so this has no `Debug`.
#[derive(Clone)]
pub struct StoreOptions {
    pub file: Option<PathBuf>,
    /// The values of `--set`, after `--url` as the key `url`.
    pub settings: Overrides,
}

impl StoreOptions {
    pub fn read(global: &GlobalOptions) -> CliResult<Self> {
        if global.url.is_some() && global.config.is_some() {
            return Err(CliError::usage("--url and --config cannot be used together"));
        }
        let mut settings = Overrides::default();
        if let Some(url) = &global.url {
            settings.push(Setting::URL.name, url);
        }
        for setting in &global.settings {
            let malformed = || CliError::usage("--set takes KEY=VALUE, such as namespace=prod");
            let (key, value) = setting.split_once('=').ok_or_else(malformed)?;
            settings.push(key, value);
        }
        Ok(Self { file: global.config.clone(), settings })
    }

    pub fn is_empty(&self) -> bool {
        self.file.is_none() && self.settings.0.is_empty()
    }

    pub fn config(&self) -> Config {
        let config = self.file.iter().fold(Config::new(), Config::file);
        self.settings.0.iter().fold(config, |config, (key, value)| config.set(key, value))
    }
}
