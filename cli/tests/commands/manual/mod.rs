//! The manual's code blocks and links. Each page is followed from top to bottom, in one shell and
//! on a server of its own.

mod links;
mod page;
mod reader;
mod rust_samples;

use std::{fs, path::Path};

use anyhow::Context;
use rollkeep_test_servers::{Kind, Need, Trial, trial};

pub use self::page::blocks;
use self::{
    page::{pages, section},
    reader::{Reader, commands},
};
use crate::feature;

/// The languages of blocks that are a program's output, or a part of a manifest.
const NOT_CODE: [&str; 2] = ["text", "toml"];
/// The pages and headings of the sections that other tests run, in real situations. Those tests
/// are `incidents/runbook.rs` and `scripts/proxy.rs`.
const RUN_ELSEWHERE: [(&str, &str); 2] =
    [("operations.md", "## Runbook"), ("scripts.md", "### Keep the upstreams of nginx current")];

pub fn trials() -> Vec<Trial> {
    let followed = pages().into_iter().filter_map(|page| of_page(&page));
    followed.chain(links::trials()).chain(rust_samples::trials()).collect()
}

/// `None` if the page has nothing to run.
fn of_page(page: &Path) -> Option<Trial> {
    let name = page.file_name()?.to_str()?.to_owned();
    if name == crate::serving::guide::PAGE {
        return None;
    }
    let text = fs::read_to_string(page).unwrap();
    let mut blocks = blocks(&text);
    for (_, heading) in RUN_ELSEWHERE.iter().filter(|(page, _)| *page == name) {
        let section = section(&text, heading);
        blocks.retain(|block| !section.contains(&block.line));
    }
    blocks.retain(|block| match block.language.as_str() {
        "sh" => commands(&block.text).next().is_some(),
        language => !NOT_CODE.contains(&language) && !rust_samples::is_rust(block),
    });
    let runs = |word| blocks.iter().any(|it| it.language == "sh" && it.text.contains(word));
    let (kind, tool) = if runs("etcdctl") {
        (Kind::Etcd, Some("etcdctl"))
    } else if runs("postgres://") || blocks.iter().any(|block| block.language == "sql") {
        (Kind::Postgres, Some("psql"))
    } else {
        (Kind::Sqlite, None)
    };
    let mut needs = vec![kind.need(), Need::program("bash")];
    needs.extend([kind, Kind::Sqlite, Kind::Postgres, Kind::ZooKeeper].map(feature));
    needs.extend(tool.map(|tool| Need::new(tool, kind.program(tool).map(drop))));
    (!blocks.is_empty()).then(|| {
        trial(format!("manual::{name}"), needs, move || {
            let mut reader = Reader::new(kind, tool)?;
            blocks.iter().try_for_each(|block| {
                reader.follow(block).with_context(|| format!("{name}:{}", block.line))
            })
        })
    })
}
