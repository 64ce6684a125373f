//! The four-letter words.

use std::collections::HashMap;

use anyhow::{Context, Result};

use crate::{
    client::{Hello, Op, Request, flags},
    running::{LONG, Running, config, default_config},
};

const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

trials![
    a_serving_gateway_is_ok_and_writable,
    srvr_and_mntr_describe_the_tree,
    envi_names_a_version_that_kazoo_knows,
    conf_gives_the_port_and_the_timeouts,
    a_standby_is_ok_but_not_serving,
    a_word_may_end_with_a_newline_or_the_end_of_input,
];

fn a_serving_gateway_is_ok_and_writable() -> Result<()> {
    let gateway = Running::start(config())?;
    assert_eq!(gateway.connect()?.ask("ruok")?, "imok");
    assert_eq!(gateway.connect()?.ask("isro")?, "rw");
    Ok(())
}

fn srvr_and_mntr_describe_the_tree() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut session = gateway.session()?;
    let nodes_at_first: usize = fields(&gateway, "srvr", ": ")?["Node count"].parse()?;
    session.ok(Request::create("/a", flags::PERSISTENT))?;
    session.ok(Request::create("/b", flags::EPHEMERAL))?;
    session.ok(Request::watch(Op::GetData, "/a"))?;
    let nodes = (nodes_at_first + 2).to_string();

    let srvr = fields(&gateway, "srvr", ": ")?;
    assert!(srvr["Zookeeper version"].starts_with("3.9.3"), "{srvr:?}");
    assert!(["standalone", "leader"].contains(&srvr["Mode"].as_str()), "{srvr:?}");
    assert_eq!(srvr["Zxid"], format!("{:#x}", session.seen_zxid));
    assert_eq!(srvr["Node count"], nodes);

    let mntr = fields(&gateway, "mntr", "\t")?;
    assert_eq!(mntr["zk_server_state"], srvr["Mode"]);
    assert_eq!(mntr["zk_znode_count"], nodes);
    assert_eq!(mntr["zk_ephemerals_count"], "1");
    assert_eq!(mntr["zk_watch_count"], "1");
    Ok(())
}

fn envi_names_a_version_that_kazoo_knows() -> Result<()> {
    let gateway = Running::start(config())?;
    let envi = fields(&gateway, "envi", "=")?;
    assert!(envi["zookeeper.version"].starts_with("3.9.3"), "{envi:?}");
    Ok(())
}

fn conf_gives_the_port_and_the_timeouts() -> Result<()> {
    let gateway = Running::start(default_config().max_connections_per_address(77))?;
    let conf = fields(&gateway, "conf", "=")?;
    assert_eq!(conf["clientPort"], gateway.address.port().to_string());
    assert_eq!(conf["maxClientCnxns"], "77");
    assert_eq!([&conf["minSessionTimeout"], &conf["maxSessionTimeout"]], ["4000", "40000"]);
    Ok(())
}

fn a_standby_is_ok_but_not_serving() -> Result<()> {
    let serving = Running::start(config())?;
    let standby = serving.standby(config())?;
    assert_eq!(standby.connect()?.ask("ruok")?, "imok");
    for word in ["srvr", "mntr"] {
        assert_eq!(standby.connect()?.ask(word)?, NOT_SERVING);
    }
    assert_eq!(standby.connect()?.ask("isro")?, "null");
    assert_eq!(standby.connect()?.greet(&Hello::new(LONG))?, None);
    Ok(())
}

/// As `echo ruok | nc` sends it.
fn a_word_may_end_with_a_newline_or_the_end_of_input() -> Result<()> {
    let gateway = Running::start(config())?;
    let mut connection = gateway.connect()?;
    connection.write(b"ruok\n")?;
    connection.finish_writing()?;
    assert_eq!(connection.rest()?, b"imok");
    Ok(())
}

/// The lines of the answer that have a name and a value.
fn fields(gateway: &Running, word: &str, separator: &str) -> Result<HashMap<String, String>> {
    let answer = gateway.connect()?.ask(word)?;
    let lines = answer.strip_suffix('\n').context("the last line is not ended")?.lines();
    let pairs = lines.filter_map(|line| line.split_once(separator));
    Ok(pairs.map(|(name, value)| (name.into(), value.into())).collect())
}
