//! The page of guarantees names only tests that exist.

use std::{fs, path::Path};

#[test]
fn every_test_that_the_page_names_exists() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(folder.join("../docs/guarantees.md")).unwrap();
    let cases = rollkeep_conformance::cases();
    let exists = |name: &str| match name.split_once(".rs::") {
        Some((file, test)) => {
            let start = if file.starts_with("cli/") { ".." } else { "tests" };
            fs::read_to_string(folder.join(format!("{start}/{file}.rs")))
                .is_ok_and(|source| source.contains(&format!("fn {test}(")))
        }
        None => cases.iter().any(|case| case.name() == name),
    };
    let code = page.lines().flat_map(|line| line.split('`').skip(1).step_by(2));
    let is_test = |it: &&str| it.contains("::") && it.starts_with(char::is_lowercase);
    let (found, missing): (Vec<_>, Vec<_>) = code.filter(is_test).partition(|name| exists(name));
    assert_eq!(missing, [""; 0]);
    assert!(!found.is_empty());
}
