//! Runs the guide to replacing ZooKeeper as one shell session, with real servers.
//!
//! The test of the other pages cannot follow this one, because it has no ZooKeeper to copy.

use std::{fmt::Write, fs, sync::Arc};

use anyhow::{Result, bail, ensure};
use rollkeep_test_servers::{Kind, Need, PASSWORD, Port, Server, Trial};
use tokio::runtime::Runtime;
use zookeeper_client::{Acls, Client, CreateMode};

use crate::{Shell, feature, manual::blocks};

pub const PAGE: &str = "replace-zookeeper.md";

/// The file that the page's YAML blocks show.
const CONFIGURATION: &str = "application.yaml";
/// The start of the script. Jobs must not outlive a session that fails.
const PREAMBLE: &str = "unset REGISTRY_URL REGISTRY_NAMESPACE\n\
                        trap 'for job in $(jobs -p); do kill -9 $job || true; done' EXIT\n";
const MODE: &str = "/dolphinscheduler/config/mode";

pub fn trial() -> Trial {
    let stores = [Kind::Postgres, Kind::ZooKeeper].map(|kind| [feature(kind), kind.need()]);
    let needs = stores.into_iter().flatten().chain([Need::program("bash")]);
    rollkeep_test_servers::trial(format!("manual::{PAGE}"), needs, the_nodes_move_in_and_back)
}

fn the_nodes_move_in_and_back() -> Result<()> {
    let shell = Shell::on(Arc::new(Server::start(Kind::Postgres)?), "")?;
    let (old, new) = (Server::start(Kind::ZooKeeper)?, Server::start(Kind::ZooKeeper)?);
    let [old_address, new_address] = [&old, &new].map(|it| it.setup().address().to_string());
    let gateways = [Port::free()?, Port::free()?];
    let runtime = Runtime::new()?;
    runtime.block_on(create_example_nodes(&old_address))?;
    fs::write(shell.path("zk.pw"), PASSWORD)?;

    let own_servers = [
        ("postgres://app@db/app", shell.server.url()),
        ("zk1:2181,zk2:2181,zk3:2181", old_address.clone()),
        ("zk1,zk2,zk3", old_address),
        ("zk4,zk5,zk6", new_address.clone()),
        ("127.0.0.1:2182", gateways[0].address().to_string()),
        ("127.0.0.1:2183", gateways[1].address().to_string()),
    ];
    let page = fs::read_to_string(format!("{}/../docs/{PAGE}", env!("CARGO_MANIFEST_DIR")))?;
    let steps = steps(&page)?;
    let mut script = PREAMBLE.to_owned();
    for (index, (command, _)) in steps.iter().enumerate() {
        let command = with_own_servers(command, &own_servers)?;
        writeln!(script, "{{\n{command}\n}} > output-{index} 2>&1")?;
    }
    fs::write(shell.path("session"), script)?;
    let finished = shell.run(0, "bash -e session");

    for (index, (command, expected)) in steps.iter().enumerate() {
        let output = shell.read(&format!("output-{index}"));
        let printed: Vec<_> = output.lines().filter(|line| !is_about_a_killed_job(line)).collect();
        let is_as_shown = printed.iter().copied().eq(expected.lines());
        let logs = || [1, 2, 3, 4].map(|it| shell.read(&format!("gateway{it}.log"))).concat();
        ensure!(is_as_shown, "`{command}` printed {output:?}. The gateways logged:\n{}", logs());
    }
    finished?;
    let read = async { Client::connect(&new_address).await?.get_data(MODE).await };
    let (data, _) = runtime.block_on(read)?;
    ensure!(data == b"green", "the new ZooKeeper has {data:?}");
    Ok(())
}

async fn create_example_nodes(zookeeper: &str) -> Result<()> {
    let client = Client::connect(zookeeper).await?;
    let options = CreateMode::Persistent.with_acls(Acls::anyone_all());
    client.mkdir("/dolphinscheduler/config", &options).await?;
    client.create(MODE, b"blue", &options).await?;
    Ok(())
}

/// The page's commands, each with the output that the page shows for it.
fn steps(page: &str) -> Result<Vec<(String, String)>> {
    let mut steps = Vec::new();
    for block in blocks(page) {
        let text = block.text;
        match block.language.as_str() {
            "yaml" => steps.push((format!("cat > {CONFIGURATION} <<'END'\n{text}END"), "".into())),
            "console" => {
                for transcript in format!("\n{text}").split("\n$ ").skip(1) {
                    let (command, output) = transcript.split_once('\n').unwrap_or((transcript, ""));
                    steps.push((command.to_owned(), output.to_owned()));
                }
            }
            other => bail!("{PAGE}:{}: this test cannot run a block of {other:?}", block.line),
        }
    }
    Ok(steps)
}

/// Replaces the page's servers with the test's. Fails if a line would use any other address.
fn with_own_servers(lines: &str, own_servers: &[(&str, String)]) -> Result<String> {
    for line in lines.lines() {
        let has_address = ["://", " serve", "connect-string"].iter().any(|it| line.contains(it));
        let is_known = own_servers.iter().any(|(shown, _)| line.contains(shown));
        ensure!(is_known || !has_address, "the test has no server for `{line}`");
    }
    Ok(own_servers.iter().fold(lines.to_owned(), |lines, (shown, own)| lines.replace(shown, own)))
}

/// bash reports a killed job during whichever command is running when it notices.
fn is_about_a_killed_job(line: &str) -> bool {
    line.starts_with("session: line ") && line.contains("Killed")
}
