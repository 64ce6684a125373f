//! ZooKeeper's own shell.

use anyhow::{Result, ensure};
use rollkeep_test_servers::{Kind, Trial, java, zookeeper_jars};

use crate::{
    case::case,
    cluster::{Cluster, STEADY},
    process::Process,
    site::Site,
};

/// Each command, and some of the lines that it prints. Another thread prints the events, and `sync`
/// waits for that thread.
const TRANSCRIPT: &[(&str, &[&str])] = &[
    ("sync /", &["Sync is OK"]),
    ("ls /", &["[zookeeper]"]),
    ("create /app", &["Created /app"]),
    ("get /app", &["null"]),
    ("create -s /app/job- queued", &["Created /app/job-0000000000"]),
    ("create -e /app/worker idle", &["Created /app/worker"]),
    ("create -c /app/container", &["Created /app/container"]),
    ("create -t 600000 /app/temporary", &["Created /app/temporary"]),
    ("set -v 0 /app/worker busy", &[]),
    ("get -s /app/worker", &["busy", "dataVersion = 1", "dataLength = 4"]),
    ("stat /app", &["cversion = 4", "numChildren = 4"]),
    ("ls /app", &["[container, job-0000000000, temporary, worker]"]),
    ("getAllChildrenNumber /app", &["4"]),
    ("getEphemerals /app", &["[/app/worker]"]),
    ("delete /app", &["Node not empty: /app"]),
    ("deleteall /app", &[]),
    ("create /private hidden digest:app:F6Y+U5gIoCbNNoLQExmvxRFeatA=:r", &["Created /private"]),
    ("get /private", &["Insufficient permission : /private"]),
    ("addauth digest app:secret", &[]),
    ("whoami", &["digest: app"]),
    ("get /private", &["hidden"]),
    ("getAcl /private", &["'digest,'app:x", ": r"]),
    ("ls /", &["[private, zookeeper]"]),
    ("addWatch -m PERSISTENT_RECURSIVE /", &[]),
    ("delete /private", &["WatchedEvent state:SyncConnected type:NodeDeleted path:/private"]),
    ("sync /", &["Sync is OK"]),
    ("quit", &[]),
];

pub fn trials() -> Vec<Trial> {
    case!(its_commands_print_what_they_should).needs([Kind::ZooKeeper.need()]).on(&[Kind::Sqlite])
}

async fn its_commands_print_what_they_should(site: &Site) -> Result<()> {
    let cluster = Cluster::start(site, 1, &[STEADY]).await?;
    let mut command = java(&site.sandbox, &zookeeper_jars()?)?;
    command.args(["org.apache.zookeeper.ZooKeeperMain", "-server", &cluster.connect_string()]);
    let mut shell = Process::start(site, "zkcli", command)?;
    TRANSCRIPT.iter().try_for_each(|(command, _)| shell.type_in(command))?;
    shell.finish().await?;

    let printed = shell.lines()?;
    let mut rest = printed.iter();
    for (command, lines) in TRANSCRIPT {
        for line in *lines {
            // Later releases add the zxid to an event.
            let is_printed = rest.any(|it| it.split(" zxid: ").next() == Some(line));
            ensure!(is_printed, "`{command}` did not print {line:?}:\n{}", printed.join("\n"));
        }
    }
    Ok(())
}
