//! How ZooKeeper's server and its Java clients are run.

use std::{env, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{Kind, Need, Sandbox, find_program};

/// Makes [`java`] compile as it does in production, for a benchmark.
pub const FULL_JIT: &str = "-XX:TieredStopAtLevel=4";
/// Debian's Curator jar, which names the others that it needs.
const CURATOR: &str = "/usr/share/java/curator-recipes.jar";
/// Debian's jar of Curator's service discovery. Only the classes that use it need it.
pub const CURATOR_DISCOVERY: &str = "/usr/share/java/curator-x-discovery.jar";
const LOGGER: &str = "/usr/share/java/slf4j-simple.jar";

/// The class path of the ZooKeeper release under test.
pub fn zookeeper_jars() -> Result<Vec<PathBuf>> {
    let jar = Kind::ZooKeeper.program("zookeeper.jar")?;
    let names = match env::var_os(Kind::ZooKeeper.variable()) {
        // The manifests of Debian's jars add the jars in `/usr/share/java`, which belong to the
        // system's release. So the two jars of this release must come before all others.
        Some(_) => ["zookeeper-jute.jar", "zookeeper.jar", "*"],
        // Debian's jar names the others itself, except a logger and what TLS needs.
        None => ["slf4j-simple.jar", "netty-codec.jar", "zookeeper.jar"],
    };
    Ok(names.map(|name| jar.with_file_name(name)).into())
}

/// A small JVM that starts quickly and logs only warnings. The main class is the next argument.
pub fn java(sandbox: &Sandbox, class_path: &[PathBuf]) -> Result<Command> {
    let mut command = sandbox.command(find_program("java")?);
    command.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    command.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn");
    command.arg("-cp").arg(env::join_paths(class_path)?);
    Ok(command)
}

/// What [`compile_for_curator`] needs.
pub fn curator_needs() -> [Need; 2] {
    [Need::program("javac"), Need::file(CURATOR)]
}

/// Compiles a class with every lint on, and gives the class path that runs it.
pub fn compile_for_curator(sandbox: &Sandbox, class: &str, source: &str) -> Result<Vec<PathBuf>> {
    let mut class_path = vec![sandbox.path("")];
    class_path.extend([CURATOR, CURATOR_DISCOVERY, LOGGER].map(PathBuf::from));
    let source = sandbox.write(&format!("{class}.java"), source)?;
    let mut javac = sandbox.command(find_program("javac")?);
    // The manifests of Debian's jars name optional ones that may not be installed.
    javac.args(["-Xlint:all,-path", "-Werror", "-cp"]).arg(env::join_paths(&class_path)?);
    sandbox.run(javac.arg(source)).map(|_| class_path)
}
