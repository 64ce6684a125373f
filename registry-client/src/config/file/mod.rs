//! Reads a configuration file into documents of dotted keys.

mod json;
mod properties;
mod toml;
mod tree;
mod yaml;

use std::{fs::File, io::Read, path::Path};

use rollkeep_api::{Error, Result};

#[cfg(feature = "figment-010")]
pub(super) use self::json::read as read_json;
use super::{refusal, source::Assignment};

const LARGEST_FILE: usize = 1024 * 1024;

/// The assignments of one document, in the order written.
pub(super) type Document = Vec<Assignment>;

/// Why a text cannot be read. It quotes nothing of the text, which may hold a password.
pub(super) type Flaw = String;

pub(super) fn read(path: &Path) -> Result<Vec<Document>> {
    let refuse = |flaw: Flaw| -> Error { refusal(format!("{}: {flaw}", path.display())) };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| refuse("cannot read the configuration file".into()).with_source(cause))?;
    if bytes.len() > LARGEST_FILE {
        return Err(refuse("a configuration file is at most 1 MiB".into()));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let documents = match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("yml" | "yaml") => yaml::read(&text),
        Some("toml") => toml::read(&text).map(|document| vec![document]),
        Some("json") => json::read(&text).map(|document| vec![document]),
        Some("properties") => properties::read(&text),
        _ => Err("expected a name that ends in .yml, .yaml, .toml, .json or .properties".into()),
    };
    documents.map_err(refuse)
}
