//! A service follows its feature flags. An operator changes them, then stores an invalid value, and
//! then deletes them.
//!
//! `cargo run --example feature_flags [URL]`

use rollkeep::Client;

const FLAGS: &str = "/feature-flags/shop";

#[derive(Debug, serde::Serialize, serde::Deserialize)]
struct Flags {
    new_checkout: bool,
    page_size: u32,
}

#[tokio::main]
pub(crate) async fn main() -> rollkeep::Result<()> {
    let url = std::env::args().nth(1).unwrap_or_else(|| "memory:feature-flags".to_owned());
    let operator = Client::connect(&url).await?;
    operator.delete(FLAGS).await?;

    let service = Client::connect(&url).await?;
    let mut flags = service.live_value(FLAGS, Flags { new_checkout: false, page_size: 20 }).await?;
    // `get` makes no call to the store, so a service can call it for every request.
    println!("at the start: {:?}", flags.get());

    operator.put_json(FLAGS, &Flags { new_checkout: true, page_size: 50 }).await?;
    flags.changed().await?;
    println!("after a change: {:?}", flags.get());

    operator.put(FLAGS, r#"{"new_checkout": "yes"}"#).await?;
    println!("the mistake: {}", flags.decode_failed().await);
    println!("after a mistake: {:?}", flags.get());

    operator.delete(FLAGS).await?;
    flags.changed().await?;
    println!("after a delete: {:?}", flags.get());

    service.close().await?;
    operator.close().await
}
