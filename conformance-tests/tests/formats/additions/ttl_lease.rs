//! An etcd key on a lease of its own, through `etcdctl` and etcd's HTTP API.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use anyhow::{Context, Result, ensure};
use rollkeep_test_servers::Server;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How many of a lease id's 16 hexadecimal digits are not random.
const FIXED_DIGITS: usize = 6;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct LeasedKey {
    /// The key after the namespace.
    key: String,
    value: String,
    /// The lease's id, in hexadecimal.
    lease: String,
    granted_seconds: u64,
}

pub fn dump(server: &Server, namespace: &str, key: &str) -> Result<String> {
    let ask = |words: String| -> Result<Value> {
        Ok(serde_json::from_str(&server.etcdctl(&format!("{words} -w json"))?)?)
    };
    let found = ask(format!("get {namespace}{key}"))?;
    let lease = format!("{:016x}", found["kvs"][0]["lease"].as_i64().context("no lease")?);
    let countdown = ask(format!("lease timetolive {lease}"))?;
    let stored = LeasedKey {
        key: key.to_owned(),
        value: server.etcdctl(&format!("get {namespace}{key} --print-value-only"))?,
        lease,
        granted_seconds: countdown["granted-ttl"].as_u64().context("no granted-ttl")?,
    };
    Ok(serde_json::to_string(&stored)? + "\n")
}

pub fn load(server: &Server, namespace: &str, fixture: &str) -> Result<()> {
    let LeasedKey { key, value, lease, granted_seconds } = serde_json::from_str(fixture)?;
    grant(server, i64::from_str_radix(&lease, 16)?, granted_seconds)?;
    server.etcdctl(&format!("put {namespace}{key} {value} --lease={lease}")).map(drop)
}

/// A dump without what differs from run to run.
pub fn layout(dump: &str) -> Result<LeasedKey> {
    let mut stored: LeasedKey = serde_json::from_str(dump)?;
    stored.lease.truncate(FIXED_DIGITS);
    Ok(stored)
}

/// `etcdctl` cannot choose a lease's id.
fn grant(server: &Server, id: i64, seconds: u64) -> Result<()> {
    let body = json!({"ID": id.to_string(), "TTL": seconds}).to_string();
    let head = format!("POST /v3/lease/grant HTTP/1.0\r\nContent-Length: {}\r\n\r\n", body.len());
    let (mut stream, mut reply) = (TcpStream::connect(server.setup().address())?, String::new());
    stream.set_read_timeout(Some(crate::TIME_LIMIT))?;
    stream.write_all((head + &body).as_bytes())?;
    stream.read_to_string(&mut reply)?;
    ensure!(reply.contains(&id.to_string()), "the lease was not granted: {reply}");
    Ok(())
}
