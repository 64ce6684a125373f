//! A synchronous program without a tokio runtime. It keeps a lock while its work blocks for longer
//! than the session timeout.
//!
//! `cargo run --example blocking [URL]`

use std::{thread, time::Duration};

use futures::executor::block_on;
use rollkeep::{Client, Config, Transaction};

const LOCK: &str = "/locks/report";
const WORK: Duration = Duration::from_secs(4);

pub(crate) fn main() -> rollkeep::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "memory:blocking".to_owned());
    // The client sends its heartbeats from a thread of its own.
    let config = Config::from(url).set("own-thread", "true").set("session-timeout", "3s");
    let client = block_on(Client::connect(config))?;

    let guard = block_on(client.lock(LOCK).acquire())?;
    println!("holding {LOCK}");
    thread::sleep(WORK);
    if guard.is_held() {
        println!("still holding it after {WORK:?} of blocking work");
    }

    // If the lock was lost, the store refuses this write.
    block_on(client.commit(Transaction::new().fenced(guard.fence()).put("/report", "done")))?;
    println!("wrote the report");
    block_on(guard.release())?;
    block_on(client.close())
}
