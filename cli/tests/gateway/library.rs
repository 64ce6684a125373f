//! ZooKeeper's client libraries, and how the programs in `clients/` are built and run on them.

use std::{fmt, path::PathBuf, process::Command, sync::OnceLock};

use anyhow::{Result, anyhow, ensure};
use rollkeep_test_servers::{
    CURATOR_DISCOVERY, Need, Sandbox, compile_for_curator, curator_needs, find_program, java,
    python,
};

#[derive(Clone, Copy)]
pub enum Library {
    Curator,
    Kazoo,
    C,
}

/// Each library has both.
#[derive(Clone, Copy)]
pub enum Program {
    /// Runs the checks that its arguments name.
    Checks,
    /// Works until its input ends. See [`crate::members`].
    Member,
}

/// A program that is ready to run.
struct Build {
    file: PathBuf,
    class_path: Vec<PathBuf>,
    _folder: Sandbox,
}

impl Library {
    pub const ALL: [Self; 3] = [Self::Curator, Self::Kazoo, Self::C];

    pub fn needs(self) -> Vec<Need> {
        match self {
            Self::Curator => [&curator_needs()[..], &[Need::file(CURATOR_DISCOVERY)]].concat(),
            Self::Kazoo => vec![Need::new("kazoo", find_kazoo())],
            Self::C => vec![Need::program("cc"), Need::file("/usr/include/zookeeper/zookeeper.h")],
        }
    }

    /// A connect string with which the library reaches each of these servers.
    ///
    /// The C client skips every second address when it reconnects (ZOOKEEPER-2466), so it tries
    /// them all only if their number is odd. Otherwise it gets the first one twice.
    pub fn connect_string(self, servers: &str) -> String {
        let mut addresses: Vec<_> = servers.split(',').collect();
        if matches!(self, Self::C) && addresses.len().is_multiple_of(2) {
            addresses.push(addresses[0]);
        }
        addresses.join(",")
    }

    /// A command that lacks only the program's arguments. The first call builds the program.
    pub fn command(self, program: Program, sandbox: &Sandbox) -> Result<Command> {
        static BUILDS: [[OnceLock<Result<Build>>; 2]; Library::ALL.len()] =
            [const { [const { OnceLock::new() }; _] }; _];
        let build = BUILDS[self as usize][program as usize].get_or_init(|| self.build(program));
        let Build { file, class_path, .. } = build.as_ref().map_err(|why| anyhow!("{why:#}"))?;
        let mut command = match self {
            Self::Curator => java(sandbox, class_path)?,
            Self::Kazoo => sandbox.command(python()?),
            Self::C => return Ok(sandbox.command(file)),
        };
        command.arg(file);
        Ok(command)
    }

    fn build(self, program: Program) -> Result<Build> {
        let (name, source) = self.source(program);
        let folder = Sandbox::new()?;
        let (file, class_path) = match self {
            Self::Curator => (name.into(), compile_for_curator(&folder, name, source)?),
            Self::Kazoo => (folder.write(&format!("{name}.py"), source)?, Vec::new()),
            Self::C => {
                folder.write("session.h", include_str!("clients/session.h"))?;
                let mut cc = folder.command(find_program("cc")?);
                cc.args(["-Wall", "-Wextra", "-Werror", "-DTHREADED", "-pthread", "-o", name]);
                cc.arg(folder.write(&format!("{name}.c"), source)?).arg("-lzookeeper_mt");
                folder.run(&mut cc)?;
                (folder.path(name), Vec::new())
            }
        };
        Ok(Build { file, class_path, _folder: folder })
    }

    fn source(self, program: Program) -> (&'static str, &'static str) {
        macro_rules! source {
            ($name:literal, $extension:literal) => {
                ($name, include_str!(concat!("clients/", $name, $extension)))
            };
        }
        match (self, program) {
            (Self::Curator, Program::Checks) => source!("CuratorRecipes", ".java"),
            (Self::Curator, Program::Member) => source!("CuratorMember", ".java"),
            (Self::Kazoo, Program::Checks) => source!("kazoo_recipes", ".py"),
            (Self::Kazoo, Program::Member) => source!("kazoo_member", ".py"),
            (Self::C, Program::Checks) => source!("calls", ".c"),
            (Self::C, Program::Member) => source!("member", ".c"),
        }
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Curator => "curator",
            Self::Kazoo => "kazoo",
            Self::C => "c",
        })
    }
}

fn find_kazoo() -> Result<()> {
    let import = |python| Command::new(python).args(["-c", "import kazoo"]).output();
    let is_installed = python().is_ok_and(|it| import(it).is_ok_and(|it| it.status.success()));
    ensure!(is_installed, "kazoo is not installed: run scripts/test");
    Ok(())
}
