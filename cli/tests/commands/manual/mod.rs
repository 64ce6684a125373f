//! The manual's code blocks. Each page is followed from top to bottom, in one shell and on a server
//! of its own.

use std::{
    fs,
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use rollkeep_test_servers::{Kind, Need, PASSWORD, Server, Trial, USER, trial};

use crate::{feature, shell::Shell};

/// Commands that build, install or test the project, which a test cannot do.
const NOT_RUN: [&str; 4] = ["cargo ", "git ", "scripts/", ".ci/"];
/// The words of commands that take minutes, never end or need a ZooKeeper with data, and the option
/// with which they only check their arguments.
const ONLY_PARSED: [(&str, &str); 6] = [
    ("--exec", "--help"),
    ("verify", "--list"),
    ("bench", "--help"),
    ("serve", "--help"),
    ("copy-from-zookeeper", "--help"),
    ("copy-to-zookeeper", "--help"),
];
/// The languages of blocks that are a program's output, or a part of a manifest.
const NOT_CODE: [&str; 2] = ["text", "toml"];
/// The crates that include pages as doctests.
const DOCTESTS: [&str; 2] = ["examples/src/lib.rs", "examples/custom-backend/src/lib.rs"];
/// The reader's own programs and files.
const PROGRAMS: [&str; 4] = ["serve", "backup", "report", "check-health"];
const CONFIGURATIONS: [&str; 2] = ["application.yml", "master-server/conf/application.yaml"];
/// The pages and headings of the sections that other tests run, in real situations. Those tests
/// are `incidents/runbook.rs` and `scripts/proxy.rs`.
const RUN_ELSEWHERE: [(&str, &str); 2] =
    [("operations.md", "## Runbook"), ("scripts.md", "### Keep the upstreams of nginx current")];

pub struct Block {
    pub line: usize,
    pub language: String,
    pub text: String,
}

pub fn trials() -> Vec<Trial> {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|file| file.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages.chain([root().join("README.md")]).filter_map(|page| of_page(&page)).collect()
}

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// `None` if the page has nothing to run.
fn of_page(page: &Path) -> Option<Trial> {
    let name = page.file_name()?.to_str()?.to_owned();
    let text = fs::read_to_string(page).unwrap();
    let mut blocks = blocks(&text);
    for (_, heading) in RUN_ELSEWHERE.iter().filter(|(page, _)| *page == name) {
        let section = section(&text, heading);
        blocks.retain(|block| !section.contains(&block.line));
    }
    blocks.retain(|block| match block.language.as_str() {
        "sh" => commands(&block.text).next().is_some(),
        language => !NOT_CODE.contains(&language),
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
            let reader = Reader::new(kind, tool)?;
            blocks.iter().try_for_each(|block| {
                reader.follow(&name, block).with_context(|| format!("{name}:{}", block.line))
            })
        })
    })
}

/// The numbers of the lines from this heading to the next `## ` heading.
fn section(page: &str, heading: &str) -> Range<usize> {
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

/// The lines of a script that can be run, without their comments.
fn commands(script: &str) -> impl Iterator<Item = String> {
    script.lines().filter_map(|line| {
        let line = line.split(" #").next()?.trim();
        let line = line.replace("cargo run --bin journalkeep --", "rollkeep");
        let mut words = line.split(' ').skip_while(|word| word.contains('='));
        let program = format!("{} ", words.next()?);
        if line.is_empty()
            || line.starts_with('#')
            || NOT_RUN.iter().any(|it| program.starts_with(it))
        {
            return None;
        }
        let option = words.find_map(|word| ONLY_PARSED.iter().find(|(name, _)| *name == word));
        Some(option.map_or(line.clone(), |(_, option)| format!("{line} {option}")))
    })
}

/// Someone who types a page's commands into one terminal.
struct Reader {
    shell: Shell,
}

impl Reader {
    fn new(kind: Kind, tool: Option<&str>) -> Result<Self> {
        let shell = Shell::on(Arc::new(Server::start(kind)?), "")?;
        for program in PROGRAMS {
            shell.write_program(program, &format!("#!/bin/sh\necho {program}\n"))?;
        }
        for path in CONFIGURATIONS.map(|name| shell.path(name)) {
            fs::create_dir_all(path.parent().context("no folder")?)?;
            fs::write(path, format!("registry.url: {}\n", shell.server.url()))?;
        }
        let mut exports = format!("export ETCDCTL_ENDPOINTS={}\n", shell.server.setup().address());
        if let Some(tool) = tool {
            let tool = kind.program(tool)?;
            exports += &format!("PATH='{}':$PATH\n", tool.parent().context("no folder")?.display());
        }
        fs::write(shell.path("exports"), exports)?;

        let reader = Self { shell };
        if kind == Kind::Etcd {
            reader.type_in("etcdctl role add scheduler")?;
        } else if kind == Kind::Postgres {
            reader.sql(&format!(
                "CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; GRANT CREATE ON SCHEMA public TO app"
            ))?;
        }
        Ok(reader)
    }

    fn follow(&self, page: &str, Block { language, text, .. }: &Block) -> Result<()> {
        match language.as_str() {
            "sh" => self.type_in(&commands(text).collect::<Vec<_>>().join("\n")).map(drop),
            "console" => format!("\n{text}").split("\n$ ").skip(1).try_for_each(|it| self.sees(it)),
            "sql" => {
                // The first client that writes makes the tables.
                let url = self.shell.server.admin_url();
                self.type_in(&format!("rollkeep --url {url} rm /absent"))?;
                self.sql(text)
            }
            "yaml" => self.loads(text),
            "json" => self.imports(text),
            "rust" | "rust,no_run" => is_a_doctest(page),
            _ => bail!("no test knows what to do with a block of {language:?}"),
        }
    }

    /// Runs lines that must all succeed, with the test's server for the manual's, and gives what
    /// they print.
    fn type_in(&self, lines: &str) -> Result<String> {
        let server = &self.shell.server;
        let app = server.url().replacen(&format!("//{USER}:"), "//app:", 1);
        let lines = lines
            .replace("postgres://app@db/app", &app)
            .replace("postgres://db/app", &app)
            .replace(
                "psql -h db -U admin app",
                &format!("psql -X -v ON_ERROR_STOP=1 {}", server.admin_url()),
            );
        let own = server.setup().address().to_string();
        let is_elsewhere = |word: &&str| word.contains("://") && !word.contains(&own);
        let connecting = lines.lines().filter(|line| !is_only_parsed(line));
        if let Some(url) = connecting.flat_map(str::split_whitespace).find(is_elsewhere) {
            bail!("the test has no server to stand in for {url}");
        }
        // A job in the background must last until the end.
        let trap = if lines.contains(" &\n") { "trap 'kill $!; wait' EXIT" } else { "" };
        let script = format!(". ./exports\n{trap}\n{lines}\nexport -p > exports\n");
        fs::write(self.shell.path("script"), script)?;
        Ok(self.shell.run(0, "bash -eo pipefail script").context(lines)?.stdout())
    }

    /// Checks a command and, on the lines after it, its output.
    fn sees(&self, transcript: &str) -> Result<()> {
        let (line, expected) = transcript.split_once('\n').unwrap_or((transcript, ""));
        let Some(command) = commands(line).next() else { return Ok(()) };
        let printed = match command.starts_with("rollkeep watch ") {
            true => self.watches(&command, expected)?,
            false => self.type_in(&command)?,
        };
        let is_same = without_versions(&printed) == without_versions(expected);
        ensure!(is_same || is_only_parsed(&command), "`{command}` printed {printed:?}");
        Ok(())
    }

    /// Makes the changes that a watch is shown to report, and gives what it does report.
    fn watches(&self, command: &str, events: &str) -> Result<String> {
        let cause = |event: &str| match event.split(' ').collect::<Vec<_>>()[..] {
            ["removed", key, _] => self.type_in(&format!("rollkeep rm {key}")).map(drop),
            [_, key, value] => self.type_in(&format!("rollkeep put {key} {value}")).map(drop),
            _ => bail!("{event:?} is not an event"),
        };
        let (present, later) = events.split_once("synced\n").context("no line `synced`")?;
        present.lines().try_for_each(cause)?;
        let watch = self.shell.start(&format!("bash -c '. ./exports; exec {command}'"))?;
        watch.shows("synced\n")?;
        for event in later.lines() {
            cause(event)?;
            watch.shows(event)?;
        }
        Ok(watch.stdout())
    }

    fn sql(&self, script: &str) -> Result<()> {
        fs::write(self.shell.path("script.sql"), script)?;
        self.type_in("psql -h db -U admin app < script.sql").map(drop)
    }

    /// Checks that a configuration gives no error and no warning, under each of its profiles.
    fn loads(&self, yaml: &str) -> Result<()> {
        fs::write(self.shell.path("block.yml"), yaml)?;
        let profiles = yaml.lines().filter_map(|line| Some(line.split_once("on-profile: ")?.1));
        for profile in profiles.chain(["default"]) {
            let line = format!(
                "unset REGISTRY_URL; DB_PASSWORD=x SPRING_PROFILES_ACTIVE={profile} \
                 rollkeep --config block.yml config"
            );
            let warnings = self.shell.run(0, &line)?.stderr();
            ensure!(warnings.is_empty(), warnings);
        }
        Ok(())
    }

    /// Checks that an export is imported, and that its entries are exported as they are shown.
    fn imports(&self, file: &str) -> Result<()> {
        fs::write(self.shell.path("block.jsonl"), file)?;
        self.type_in("rollkeep --url sqlite:block.db import block.jsonl")?;
        let exported = self.type_in("rollkeep --url sqlite:block.db export")?;
        let is_exported = |line| exported.lines().any(|it| it == line);
        ensure!(file.lines().rev().skip(1).all(is_exported), "the export is {exported}");
        Ok(())
    }
}

fn is_only_parsed(command: &str) -> bool {
    ONLY_PARSED.iter().any(|(_, option)| command.ends_with(option))
}

/// Versions are not consecutive, so a page cannot know them.
fn without_versions(output: &str) -> String {
    let parts = output.trim_end().split(r#""version":"#);
    parts.map(|part| part.trim_start_matches(char::is_numeric)).collect()
}

fn is_a_doctest(page: &str) -> Result<()> {
    let includes = |source: &&str| {
        fs::read_to_string(root().join(source)).is_ok_and(|it| it.contains(&format!("/{page}\")")))
    };
    ensure!(DOCTESTS.iter().any(includes), "include the page in one of {DOCTESTS:?}");
    Ok(())
}
