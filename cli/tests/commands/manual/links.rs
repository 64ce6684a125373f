//! Checks that each relative link in the manual leads to a file, and each `#anchor` to a heading.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use rollkeep_test_servers::{Trial, trial};
use tempfile::TempDir;

use super::page::{pages, root};

pub fn trials() -> [Trial; 2] {
    [
        trial("manual::every_link_resolves", [], every_link_resolves),
        trial("manual::a_broken_link_is_found", [], a_broken_link_is_found),
    ]
}

fn every_link_resolves() -> Result<()> {
    let mut broken = Vec::new();
    for page in pages() {
        let name = page.strip_prefix(root())?.display();
        broken.extend(broken_links(&page)?.iter().map(|link| format!("{name}: {link}")));
    }
    ensure!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
    Ok(())
}

fn a_broken_link_is_found() -> Result<()> {
    let folder = TempDir::new()?;
    let other = "# SQLite's `-wal` file\n## Limits\n## Limits\n```sh\n# Comment\n```\n";
    fs::write(folder.path().join("other.md"), other)?;
    let good = [
        "#top",
        "other.md",
        "other.md#sqlites--wal-file",
        "other.md#limits-1",
        "https://example.org/#a",
    ];
    let bad = ["#limits", "absent.md", "other.md#top", "other.md#limits-2", "other.md#comment"];
    let links: Vec<_> =
        good.iter().chain(&bad).map(|link| format!("[two\nlines]({link})")).collect();
    let page = folder.path().join("page.md");
    fs::write(&page, format!("# Top\n{}\n`[code](code.md)`\n", links.join("\n")))?;

    let found = broken_links(&page)?;
    ensure!(found == bad, "found {found:?}");
    Ok(())
}

fn broken_links(page: &Path) -> Result<Vec<String>> {
    let text = fs::read_to_string(page)?;
    let links = parse(&text).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    let relative = links.filter(|link| !link.contains("://"));
    Ok(relative.filter(|link| !resolves(page, link)).map(|link| link.into_string()).collect())
}

fn resolves(page: &Path, link: &str) -> bool {
    let target = |file: &str| if file.is_empty() { page.into() } else { page.with_file_name(file) };
    match link.split_once('#') {
        None => target(link).exists(),
        Some((file, anchor)) => fs::read_to_string(target(file))
            .is_ok_and(|text| anchors(&text).iter().any(|it| it == anchor)),
    }
}

/// The anchors that GitHub gives to a page's headings. A repeated one gets `-1`, `-2` and so on.
fn anchors(page: &str) -> Vec<String> {
    let (mut anchors, mut title) = (Vec::new(), String::new());
    for event in parse(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => title.clear(),
            Event::Text(text) | Event::Code(text) => title += &text,
            Event::End(TagEnd::Heading(_)) => {
                let mut plain = title.to_lowercase().replace(' ', "-");
                plain.retain(|it| it.is_alphanumeric() || matches!(it, '-' | '_'));
                let numbered = (1..).map(|number| format!("{plain}-{number}"));
                let unused =
                    [plain.clone()].into_iter().chain(numbered).find(|it| !anchors.contains(it));
                anchors.extend(unused);
            }
            _ => {}
        }
    }
    anchors
}

fn parse(page: &str) -> Parser<'_> {
    Parser::new_ext(page, Options::ENABLE_TABLES)
}
