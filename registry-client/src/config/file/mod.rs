//! Reads a configuration file into documents of dotted keys.

mod json;
mod properties;
mod toml;
mod tree;
mod yaml;

use std::{io, path::Path};

use figment::{Figment, Metadata};
use rollkeep_api::{Result, Settings};

use super::{error::config_error, source::Property};

/// The properties of one document, in the order in which they were written.
pub(super) type Document = Vec<Property>;

/// Why a text cannot be read. It never quotes the text, which may hold a password.
type Reason = String;

pub(super) struct ConfigFile {
    pub metadata: Metadata,
    pub documents: Vec<Document>,
}

pub(super) fn read(path: &Path) -> Result<ConfigFile> {
    let error = |why: &str| config_error(format!("{}: {why}", path.display()));
    let bytes = Settings::read_file(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::FileTooLarge => error("a configuration file is at most 1 MiB"),
        _ => error("cannot read the configuration file").with_source(cause),
    })?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let documents = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("yml" | "yaml") => yaml::read(&text),
        Some("toml") => toml::read(&text).map(|document| vec![document]),
        Some("json") => json::read(&text).map(|document| vec![document]),
        Some("properties") => properties::read(&text),
        _ => Err("expected a name that ends in .yml, .yaml, .toml, .json or .properties".into()),
    };
    let metadata = Metadata::from(path.display().to_string(), path);
    Ok(ConfigFile { metadata, documents: documents.map_err(|why| error(&why))? })
}

/// Reads the application's own figment in the same way as a JSON file.
pub(super) fn read_figment(figment: &Figment) -> Result<Document> {
    let tree = figment.extract::<serde_json::Value>().map_err(|error| {
        // A TOML error quotes the input as in `12 | text`, and the text may be a password.
        let is_margin = |c: char| c == ' ' || c.is_ascii_digit();
        let is_quote = |line: &str| line.trim_start_matches(is_margin).starts_with('|');
        error.to_string().lines().filter(|line| !is_quote(line)).collect::<Vec<_>>().join("\n")
    });
    let document = tree.and_then(|tree| json::read(&tree.to_string()));
    document.map_err(|why| config_error(format!("the application's configuration: {why}")))
}
