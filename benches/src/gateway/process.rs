//! A gateway in a process of its own, with the settings that `rollkeep serve` has by default.

use std::net::Ipv4Addr;

use anyhow::Result;
use rollkeep::Client;
use rollkeep_gateway::{Gateway, GatewayConfig};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use crate::{peer::Peer, stores};

/// Dropping it kills the process.
pub struct GatewayProcess {
    peer: Peer,
    pub id: u32,
    pub address: String,
}

impl GatewayProcess {
    pub async fn start(url: &str) -> Result<Self> {
        let mut peer = Peer::start_own(&["gateway-process", url])?;
        let (id, address) = (peer.ask("id").await?.parse()?, peer.ask("address").await?);
        Ok(Self { peer, id, address })
    }

    pub async fn start_serving(url: &str) -> Result<Self> {
        let mut process = Self::start(url).await?;
        process.wait_until_it_serves().await?;
        Ok(process)
    }

    pub async fn wait_until_it_serves(&mut self) -> Result<()> {
        self.peer.ask("serving").await.map(drop)
    }

    /// Stops it in good order, so that the next gateway need not wait for its session to expire.
    pub async fn stop(mut self) -> Result<()> {
        self.peer.ask("stop").await.map(drop)
    }
}

/// The process itself.
pub async fn serve(url: &str) -> Result<()> {
    let client = Client::connect(Gateway::client_config(stores::config(url))).await?;
    // Here all the clients come from one address.
    let config = GatewayConfig::new().max_connections_per_address(usize::MAX);
    let gateway = Gateway::bind(config.listen((Ipv4Addr::LOCALHOST, 0).into())).await?;
    let (address, status) = (gateway.local_addr(), gateway.status());
    let answer_until_stop = async {
        let mut input = BufReader::new(stdin()).lines();
        while let Ok(Some(question)) = input.next_line().await {
            match question.as_str() {
                "id" => println!("{}", std::process::id()),
                "address" => println!("{address}"),
                "serving" => {
                    status.serving().await;
                    println!("serving");
                }
                _ => break,
            }
        }
    };
    gateway.run(&client, answer_until_stop).await?;
    client.close().await?;
    println!("stopped");
    Ok(())
}
