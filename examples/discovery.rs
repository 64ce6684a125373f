//! Two instances of a service register their addresses. A client finds them, and is told when one
//! of them stops.
//!
//! `cargo run --example discovery [URL]`

use futures::StreamExt;
use rollkeep::{Client, Event, Scope};

#[tokio::main]
pub(crate) async fn main() -> rollkeep::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "memory:discovery".to_owned());

    // Each client has its own session, as it would in a separate process.
    let (first, second) = (Client::connect(&url).await?, Client::connect(&url).await?);
    let _first = first.register("/services/search/a", "10.0.0.1:8080").await?;
    let _second = second.register("/services/search/b", "10.0.0.2:8080").await?;

    let client = Client::connect(&url).await?;
    let mut events = client.subscribe("/services/search", Scope::Descendants).await?;
    while let Some(event) = events.next().await {
        match event? {
            Event::Added { entry, .. } => println!("{} is at {}", entry.key.name(), entry.text()?),
            // Both instances have now been listed. Closing the first one's client removes its key.
            Event::Synced => first.close().await?,
            Event::Removed { entry, .. } => {
                println!("{} is gone", entry.key.name());
                break;
            }
            _ => {}
        }
    }
    second.close().await?;
    client.close().await
}
