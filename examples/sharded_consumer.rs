//! Consumers share the partitions of a stream of messages, and keep a checkpoint for each.
//!
//! `cargo run --example sharded_consumer` shows three consumers that come and go.
//!
//! `cargo run --example sharded_consumer URL` runs one consumer until Ctrl-C. Start several on one
//! store, and then stop, kill or freeze some of them.

use std::time::Duration;

use rollkeep::{Client, Result, Transaction, partitions::Partition};
use tokio::time::sleep;

pub(crate) const PARTITIONS: u32 = 6;
pub(crate) const MESSAGES_PER_CHECKPOINT: u64 = 10;

/// Runs one consumer until `stop` completes.
async fn run_consumer(url: &str, stop: impl Future) -> Result<()> {
    let client = Client::connect(url).await?;
    let mut member = client.partitions("/consumers", PARTITIONS)?.join().await?;
    tokio::pin!(stop);
    loop {
        tokio::select! {
            partition = member.next() => tokio::spawn(report(consume(client.clone(), partition?))),
            _ = &mut stop => break,
        };
    }
    member.leave().await?;
    client.close().await
}

/// Works on one partition until it must be given up.
async fn consume(client: Client, partition: Partition) -> Result<()> {
    let checkpoint = format!("/checkpoints/{}", partition.number());
    let mut offset = client.get_json(&checkpoint).await?.unwrap_or(0);
    say(&partition, "starts at", offset);
    while !partition.is_revoked() {
        offset = process_messages(offset).await;
        // This write still succeeds if the partition is only revoked. It fails if it is lost.
        let save = Transaction::new().fenced(partition.fence()).put_json(&checkpoint, &offset);
        client.commit(save).await?;
        say(&partition, "saved", offset);
    }
    partition.release().await
}

/// Pretends to process some messages. Returns the offset of the next message.
async fn process_messages(offset: u64) -> u64 {
    sleep(Duration::from_millis(200)).await;
    offset + MESSAGES_PER_CHECKPOINT
}

/// Prints the error if the work fails. The partition has then been dropped, so this consumer or
/// another one gets it again.
async fn report(consuming: impl Future<Output = Result<()>>) {
    if let Err(error) = consuming.await {
        println!("a partition has stopped: {error}");
    }
}

fn say(partition: &Partition, what: &str, offset: u64) {
    println!("partition {} with token {}: {what} {offset}", partition.number(), partition.token());
}

#[tokio::main]
pub(crate) async fn main() -> Result<()> {
    if let Some(url) = std::env::args().nth(1) {
        return run_consumer(&url, tokio::signal::ctrl_c()).await;
    }
    let consumer = async |name: &str, joins_at: u64, stays_for: u64| {
        sleep(Duration::from_millis(joins_at)).await;
        println!("consumer {name} joins");
        run_consumer("memory:sharded-consumer", sleep(Duration::from_millis(stays_for))).await?;
        println!("consumer {name} has left");
        Ok(())
    };
    tokio::try_join!(consumer("a", 0, 900), consumer("b", 300, 1200), consumer("c", 600, 900))
        .map(drop)
}
