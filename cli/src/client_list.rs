//! The list of clients that `clients` and `top` show.

use rollkeep::{Client, ClientInfo, Result, SessionAges};

/// Reads the connected clients, each with the ages of its session and its last heartbeat.
pub async fn clients_with_ages(client: &Client) -> Result<Vec<(ClientInfo, SessionAges)>> {
    let clients = client.clients().await?;
    let sessions: Vec<_> = clients.iter().map(|it| it.session).collect();
    Ok(clients.into_iter().zip(client.session_ages(&sessions).await?).collect())
}
