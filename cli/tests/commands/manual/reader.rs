//! Runs a page's shell, console, SQL, YAML and JSON blocks, as its reader would.

use std::{fs, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use rollkeep_test_servers::{Kind, PASSWORD, Server, USER};

use super::page::Block;
use crate::{
    running_gateway::logged_address,
    shell::{Job, Shell, eventually},
};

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
/// The reader's own programs and files.
const PROGRAMS: [&str; 4] = ["serve", "backup", "report", "check-health"];
const CONFIGURATIONS: [&str; 2] = ["application.yml", "master-server/conf/application.yaml"];

/// The lines of a script that can be run, without their comments.
pub fn commands(script: &str) -> impl Iterator<Item = String> {
    script.lines().filter_map(|line| {
        let line = without_comment(line).replace("cargo run --bin journalkeep --", "rollkeep");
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
pub struct Reader {
    /// The commands that console blocks have started with `&`. They run until the page ends.
    jobs: Vec<Job>,
    /// For each gateway among the jobs, its address on the page and the address that it really has.
    gateways: Vec<(String, String)>,
    shell: Shell,
}

impl Reader {
    pub fn new(kind: Kind, tool: Option<&str>) -> Result<Self> {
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

        let reader = Self { jobs: Vec::new(), gateways: Vec::new(), shell };
        if kind == Kind::Etcd {
            reader.type_in("etcdctl role add scheduler")?;
        } else if kind == Kind::Postgres {
            reader.sql(&format!(
                "CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; GRANT CREATE ON SCHEMA public TO app"
            ))?;
        }
        Ok(reader)
    }

    pub fn follow(&mut self, Block { language, text, .. }: &Block) -> Result<()> {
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
            _ => bail!("no test knows what to do with a block of {language:?}"),
        }
    }

    /// Runs lines that must all succeed, and returns what they print.
    fn type_in(&self, lines: &str) -> Result<String> {
        let lines = self.with_own_servers(lines)?;
        // A job in the background must last until the end.
        let trap = if lines.contains(" &\n") { "trap 'kill $!; wait' EXIT" } else { "" };
        let script = format!(". ./exports\n{trap}\n{lines}\nexport -p > exports\n");
        fs::write(self.shell.path("script"), script)?;
        Ok(self.shell.run(0, "bash -eo pipefail script").context(lines)?.stdout())
    }

    /// Replaces the manual's servers with the test's. Fails if a line would connect to any other.
    fn with_own_servers(&self, lines: &str) -> Result<String> {
        let server = &self.shell.server;
        let app = server.url().replacen(&format!("//{USER}:"), "//app:", 1);
        let lines = lines
            .replace("postgres://app@db/app", &app)
            .replace("postgres://db/app", &app)
            .replace(
                "psql -h db -U admin app",
                &format!("psql -X -v ON_ERROR_STOP=1 {}", server.admin_url()),
            );
        let lines =
            self.gateways.iter().fold(lines, |lines, (shown, real)| lines.replace(shown, real));
        let own = server.setup().address().to_string();
        let is_elsewhere = |word: &&str| {
            word.contains("://") && !word.contains(&own) && !self.names_own_gateways(word)
        };
        let connecting = lines.lines().filter(|line| !is_only_parsed(line));
        if let Some(url) = connecting.flat_map(str::split_whitespace).find(is_elsewhere) {
            bail!("the test has no server to stand in for {url}");
        }
        Ok(lines)
    }

    /// Whether this is a ZooKeeper URL whose hosts are all gateways that the page has started.
    fn names_own_gateways(&self, url: &str) -> bool {
        let hosts = url.split_once("zookeeper://").and_then(|(_, rest)| rest.split('/').next());
        let is_own = |host| self.gateways.iter().any(|(_, real)| real == host);
        hosts.is_some_and(|hosts| hosts.split(',').all(is_own))
    }

    /// Checks a command and, on the lines after it, its output.
    fn sees(&mut self, transcript: &str) -> Result<()> {
        let (line, expected) = transcript.split_once('\n').unwrap_or((transcript, ""));
        if let Some(command) = without_comment(line).strip_suffix(" &") {
            ensure!(expected.trim().is_empty(), "the output of `{line}` cannot be checked");
            return self.starts(command);
        }
        let Some(command) = commands(line).next() else { return Ok(()) };
        let command = self.with_process_ids(&command)?;
        let mut outcome = self.prints(&command, expected);
        if outcome.is_err() && !self.jobs.is_empty() {
            // A test types faster than a person, so a job may not have done its work yet.
            let _ = eventually(&command, || {
                outcome = self.prints(&command, expected);
                Ok(outcome.is_ok())
            });
        }
        outcome
    }

    fn prints(&self, command: &str, expected: &str) -> Result<()> {
        let printed = match command.starts_with("rollkeep watch ") {
            true => self.watches(command, expected)?,
            false => self.type_in(command)?,
        };
        let is_same = without_versions(&printed) == without_versions(expected);
        ensure!(is_same || is_only_parsed(command), "`{command}` printed {printed:?}");
        Ok(())
    }

    /// Starts a job. A gateway listens on a free port instead of the one that the page shows.
    fn starts(&mut self, command: &str) -> Result<()> {
        let mut words = command.split(' ').take_while(|word| *word != "--");
        if !words.any(|word| word == "serve") {
            return self.spawn(command).map(drop);
        }
        let shown = words.skip_while(|word| *word != "--listen").nth(1);
        let shown = shown.context("a gateway in the background needs `--listen`")?;
        let job = self.spawn(&command.replace(shown, "127.0.0.1:0"))?;
        let real = logged_address(job, "listening on ")?;
        self.gateways.push((shown.to_owned(), real));
        Ok(())
    }

    fn spawn(&mut self, command: &str) -> Result<&Job> {
        // The job gets a copy of the variables, because the next command writes `exports` again.
        let (index, exports) = (self.jobs.len(), self.shell.read("exports"));
        let script = format!("{exports}\nexec {}\n", self.with_own_servers(command)?);
        fs::write(self.shell.path(&format!("job-{index}")), script)?;
        self.jobs.push(self.shell.start(&format!("bash job-{index}"))?);
        Ok(&self.jobs[index])
    }

    /// In a `kill` command, replaces `%1` with the process id of the page's first job, and so on.
    fn with_process_ids(&self, command: &str) -> Result<String> {
        if !command.starts_with("kill ") {
            return Ok(command.to_owned());
        }
        let numbered = self.jobs.iter().enumerate().rev();
        let command = numbered.fold(command.to_owned(), |command, (index, job)| {
            command.replace(&format!("%{}", index + 1), &job.id().to_string())
        });
        ensure!(!command.contains('%'), "`{command}` names a job that the page has not started");
        Ok(command)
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

fn without_comment(line: &str) -> &str {
    line.split_once(" #").map_or(line, |(command, _)| command).trim()
}

fn is_only_parsed(command: &str) -> bool {
    ONLY_PARSED.iter().any(|(_, option)| command.ends_with(option))
}

/// Versions are not consecutive, so a page cannot know them.
fn without_versions(output: &str) -> String {
    let parts = output.trim_end().split(r#""version":"#);
    parts.map(|part| part.trim_start_matches(char::is_numeric)).collect()
}
