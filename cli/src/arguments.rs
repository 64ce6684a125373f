//! Arguments that several commands take: the global options, durations, values and a second store.

use std::{
    ffi::OsString,
    io::{self, Read},
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    time::Duration,
};

use clap::{ArgAction, Args};
use rollkeep::{Config, limits::VALUE_BYTES};

use crate::error::{CliError, CliResult};

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct GlobalOptions {
    /// The store, such as sqlite:registry.db or postgres://user@host/database [default: REGISTRY_URL]
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// A YAML, TOML, JSON or .properties file whose `registry` keys name the store and its settings
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Set a configuration key, as in namespace=prod. This wins over files and variables
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// Print JSON. Commands such as `watch` print one JSON value per line
    #[arg(long, global = true)]
    pub json: bool,
    /// Log what the command does. Use -vv for more detail
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
}

/// Parses a duration. A number other than 0 needs a unit, because a bare number is ambiguous: it
/// means milliseconds in a configuration file, but seconds to `flock`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if let Ok(number @ 1..) = text.parse::<u64>() {
        return Err(format!("give a unit, as in {number}s or {number}ms"));
    }
    let expected = "expected a duration such as 500ms, 30s or 2m, of at most a year";
    rollkeep::api::parse_duration(text).ok_or_else(|| expected.to_owned())
}

/// Parses a duration that cannot be 0, such as the time between two checks.
pub fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    match parse_duration(text)? {
        duration if duration < Duration::from_millis(1) => Err("give at least 1ms".to_owned()),
        duration => Ok(duration),
    }
}

/// The configuration of a second store, which a command names by a URL, a file or both.
pub fn other_store(url: Option<&str>, file: Option<&Path>) -> Config {
    // The `REGISTRY_*` variables describe the first store, so they are left out, except for
    // `REGISTRY_NEXT_*`. The remaining variables fill in the placeholders of a file.
    let is_for_first =
        |name: &str| name.starts_with("REGISTRY_") && !name.starts_with("REGISTRY_NEXT_");
    let variables = std::env::vars_os()
        .filter(|(name, _)| !is_for_first(&name.to_string_lossy().to_uppercase()));
    let config = file.into_iter().fold(Config::new().environment(variables), Config::file);
    url.into_iter().fold(config, Config::url)
}

/// Returns the bytes of a VALUE argument, where `-` means standard input. Reading stops with an
/// error as soon as the input is longer than the limit.
pub fn read_value(argument: OsString) -> CliResult<Vec<u8>> {
    let mut value = argument.into_vec();
    if value == b"-" {
        value.clear();
        io::stdin()
            .take(VALUE_BYTES as u64 + 1)
            .read_to_end(&mut value)
            .map_err(|cause| CliError::usage(format!("cannot read standard input: {cause}")))?;
    }
    if value.len() > VALUE_BYTES {
        let limit = VALUE_BYTES / 1024;
        return Err(CliError::usage(format!("the value is larger than the limit of {limit} KiB")));
    }
    Ok(value)
}
