//! Checks that the manual's Rust blocks are doctests, and that a reader can copy them as they are.

use std::fs;

use anyhow::{Result, ensure};
use rollkeep_test_servers::{Trial, trial};

use super::page::{Block, blocks, pages, root};

/// The crates that include pages as doctests.
const DOCTESTS: [&str; 2] = ["examples/src/lib.rs", "examples/custom-backend/src/lib.rs"];

pub fn trials() -> [Trial; 3] {
    [
        trial("manual::every_page_with_rust_is_a_doctest", [], every_page_with_rust_is_a_doctest),
        trial("manual::no_rust_block_has_a_hidden_line", [], no_rust_block_has_a_hidden_line),
        trial("manual::a_hidden_line_is_found", [], a_hidden_line_is_found),
    ]
}

pub fn is_rust(block: &Block) -> bool {
    matches!(block.language.as_str(), "rust" | "rust,no_run")
}

fn every_page_with_rust_is_a_doctest() -> Result<()> {
    let mut sources = String::new();
    for source in DOCTESTS {
        sources += &fs::read_to_string(root().join(source))?;
    }
    let mut missing = Vec::new();
    for page in pages() {
        let name = page.strip_prefix(root())?.display().to_string();
        let has_rust = blocks(&fs::read_to_string(&page)?).iter().any(is_rust);
        if has_rust && !sources.contains(&format!("/{name}\")")) {
            missing.push(name);
        }
    }
    ensure!(missing.is_empty(), "include {missing:?} in one of {DOCTESTS:?}");
    Ok(())
}

fn no_rust_block_has_a_hidden_line() -> Result<()> {
    let mut places = Vec::new();
    for page in pages() {
        let name = page.strip_prefix(root())?.display();
        let lines = blocks_with_hidden_lines(&fs::read_to_string(&page)?);
        places.extend(lines.iter().map(|line| format!("{name}:{line}")));
    }
    ensure!(places.is_empty(), "only rustdoc hides the `#` lines in the blocks at {places:?}");
    Ok(())
}

fn a_hidden_line_is_found() -> Result<()> {
    let page = [
        "```rust\n#[derive(Debug)]\n```",
        "```sh\n# A comment.\n```",
        "```rust\n# use rollkeep::Client;\n```",
        "```rust,no_run\n    #\n```",
    ];
    let found = blocks_with_hidden_lines(&page.join("\n"));
    ensure!(found == [7, 10], "found {found:?}");
    Ok(())
}

/// The number of the first line of each Rust block in which rustdoc would hide a line.
fn blocks_with_hidden_lines(page: &str) -> Vec<usize> {
    let is_hidden = |line: &str| line.split_whitespace().next() == Some("#");
    let has_hidden_line = |block: &Block| is_rust(block) && block.text.lines().any(is_hidden);
    blocks(page).into_iter().filter(has_hidden_line).map(|block| block.line).collect()
}
