//! What `--url`, `--config` and `--set` say about the store.

use std::path::PathBuf;

use rollkeep::{Config, api::Setting};

use crate::{
    arguments::GlobalOptions,
    error::{CliError, CliResult},
};

/// A value may be a password, so this has no `Debug`.
#[derive(Clone)]
pub struct StoreOptions {
    pub file: Option<PathBuf>,
    /// Keys below `registry`, with their values. `--url` is the key `url`. A later value wins.
    pub settings: Vec<(String, String)>,
}

impl StoreOptions {
    pub fn read(global: &GlobalOptions) -> CliResult<Self> {
        if global.url.is_some() && global.config.is_some() {
            return Err(CliError::usage("--url and --config cannot be used together"));
        }
        let url = global.url.clone().map(|url| (Setting::URL.name.to_owned(), url));
        let mut settings = Vec::from_iter(url);
        for setting in &global.settings {
            let malformed = || CliError::usage("--set takes KEY=VALUE, such as namespace=prod");
            let (key, value) = setting.split_once('=').ok_or_else(malformed)?;
            settings.push((below_root(key).to_owned(), value.to_owned()));
        }
        Ok(Self { file: global.config.clone(), settings })
    }

    pub fn is_empty(&self) -> bool {
        self.file.is_none() && self.settings.is_empty()
    }

    pub fn config(&self) -> Config {
        let config = self.file.iter().fold(Config::new(), Config::file);
        self.settings.iter().fold(config, |config, (key, value)| config.set(key, value))
    }
}

/// A key without the `registry.` that it may start with.
pub fn below_root(key: &str) -> &str {
    key.strip_prefix("registry.").unwrap_or(key)
}

/// The form that all spellings of a key share. Letter case, `-`, `_` and `.` do not count.
pub fn relaxed(key: &str) -> String {
    key.trim().replace(['-', '_', '.'], "").to_ascii_lowercase()
}

/// The setting that has this key as one of its names.
pub fn find_setting<'t>(table: &'t [Setting], key: &str) -> Option<&'t Setting> {
    let key = relaxed(key);
    table.iter().find(|it| it.aliases.iter().chain([&it.name]).any(|name| relaxed(name) == key))
}

/// The URL with only the parameters whose names `keep` accepts.
pub fn retain_parameters(url: &str, keep: impl Fn(&str) -> bool) -> String {
    let Some((start, query)) = url.split_once('?') else { return url.to_owned() };
    let is_kept = |parameter: &&str| parameter.split('=').next().is_some_and(&keep);
    match query.split('&').filter(is_kept).collect::<Vec<_>>() {
        kept if kept.is_empty() => start.to_owned(),
        kept => format!("{start}?{}", kept.join("&")),
    }
}
