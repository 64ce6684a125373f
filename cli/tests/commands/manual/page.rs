//! Finds the manual's pages, and the sections and code blocks in them.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

pub struct Block {
    pub line: usize,
    pub language: String,
    pub text: String,
}

/// The top folder of the repository.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The README, the architecture page, and every page in `docs/`.
pub fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|file| file.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.chain(["README.md", "ARCHITECTURE.md"].map(|name| root().join(name))).collect()
}

/// The numbers of the lines from this heading to the next `## ` heading.
pub fn section(page: &str, heading: &str) -> Range<usize> {
    let mut lines = page.lines().zip(1..).skip_while(|(line, _)| *line != heading);
    let Some((_, start)) = lines.next() else { return 0..0 };
    start..lines.find(|(line, _)| line.starts_with("## ")).map_or(usize::MAX, |(_, end)| end)
}

pub fn blocks(page: &str) -> Vec<Block> {
    let (mut lines, mut blocks) = (page.lines().zip(1..), Vec::new());
    while let Some((opening, line)) = lines.next() {
        let Some(language) = opening.trim_start().strip_prefix("```") else { continue };
        let indent = opening.len() - opening.trim_start().len();
        let body = lines.by_ref().map(|(text, _)| text).take_while(|text| text.trim() != "```");
        let body: Vec<_> = body.map(|text| text.get(indent..).unwrap_or_default()).collect();
        let text = body.join("\n").replace("\\\n", "") + "\n";
        blocks.push(Block { line, language: language.to_owned(), text });
    }
    blocks
}
