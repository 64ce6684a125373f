//! Checks the imports inside every crate below the current folder, against `.ci/layers.toml`.
//!
//! It prints each violation, and exits with status 1 if there is one.

mod imports;
mod modules;
mod rules;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};

use crate::rules::Layout;

const LAYERS_FILE: &str = ".ci/layers.toml";

fn main() -> Result<ExitCode> {
    let text = fs::read_to_string(LAYERS_FILE).context(LAYERS_FILE)?;
    let mut layouts: BTreeMap<PathBuf, Layout> = toml::from_str(&text).context(LAYERS_FILE)?;
    let mut violations = Vec::new();
    for package in find_packages(Path::new("."))? {
        let package = package.strip_prefix(".")?;
        let roots = ["src/lib.rs", "src/main.rs"].map(|root| package.join(root));
        for root in roots.iter().filter(|root| root.is_file()) {
            let modules = modules::read(root)?;
            let imports = imports::resolve_all(&modules)?;
            // If a package has a library and a binary, the layers are the library's.
            if let Some(layout) = layouts.remove(package) {
                violations.extend(layout.check(&modules, &imports));
            }
            violations.extend(rules::cycles(&modules, &imports));
        }
    }
    ensure!(layouts.is_empty(), "{LAYERS_FILE} names folders with no crate: {:?}", layouts.keys());
    for violation in &violations {
        println!("{violation}");
    }
    Ok(if violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The folders at and below `folder` that have a `Cargo.toml`.
fn find_packages(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut packages = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == "Cargo.toml" {
            packages.push(folder.to_owned());
        } else if entry.file_type()?.is_dir() && name != "target" && name != ".git" {
            packages.extend(find_packages(&entry.path())?);
        }
    }
    packages.sort();
    Ok(packages)
}
