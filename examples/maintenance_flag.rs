//! A short script sets a maintenance flag and exits. The flag stays until its time to live has
//! passed.
//!
//! `cargo run --example maintenance_flag [URL]`

use std::time::Duration;

use futures::TryStreamExt;
use rollkeep::{Client, Event, Scope};

const FLAG: &str = "/flags/maintenance";

#[tokio::main]
pub(crate) async fn main() -> rollkeep::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "memory:maintenance".to_owned());
    let service = Client::connect(&url).await?;
    let mut events = service.subscribe(FLAG, Scope::Key).await?;

    announce_maintenance(&url).await?;
    println!("the script has exited");

    while let Some(event) = events.try_next().await? {
        match event {
            Event::Added { entry, .. } => println!("maintenance has begun: {}", entry.text()?),
            Event::Removed { .. } => break,
            _ => {}
        }
    }
    println!("maintenance is over");
    service.close().await
}

/// Sets the flag with a time to live, so that nobody has to remember to remove it.
async fn announce_maintenance(url: &str) -> rollkeep::Result<()> {
    let script = Client::connect(url).await?;
    script.put_with_ttl(FLAG, "replacing a disk", Duration::from_secs(2)).await?;
    script.close().await
}
