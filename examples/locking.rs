//! Three clients use a lock to take turns adding to a counter. Then a client loses the lock, and
//! the store refuses its write.
//!
//! `cargo run --example locking [URL]`

use rollkeep::{Client, ErrorKind, Transaction};

const LOCK: &str = "/locking/lock";
const COUNTER: &str = "/locking/counter";

#[tokio::main]
pub(crate) async fn main() -> rollkeep::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "memory:locking".to_owned());
    tokio::try_join!(add_one(&url), add_one(&url), add_one(&url))?;

    let client = Client::connect(&url).await?;
    let guard = client.lock(LOCK).acquire().await?;
    // This takes the lock away, as an operator can. A long freeze would have the same effect.
    client.delete(guard.ticket()).await?;
    match client.commit(Transaction::new().fenced(guard.fence()).put(COUNTER, "0")).await {
        Err(error) if error.kind() == ErrorKind::Lost => println!("a former holder cannot write"),
        other => println!("the late write gave {other:?}"),
    }
    client.delete(COUNTER).await?;
    client.close().await
}

async fn add_one(url: &str) -> rollkeep::Result<()> {
    let client = Client::connect(url).await?;
    let guard = client.lock(LOCK).acquire().await?;
    let count = client.get_json::<u64>(COUNTER).await?.unwrap_or(0) + 1;
    // The store checks the fence and writes in one step.
    client.commit(Transaction::new().fenced(guard.fence()).put_json(COUNTER, &count)).await?;
    println!("the counter is {count}, written with fencing token {}", guard.token());
    guard.release().await?;
    client.close().await
}
