//! `rollkeep put`: writes a key.

use std::{ffi::OsString, time::Duration};

use clap::Args;
use rollkeep::{Fence, Key, Transaction, Version};
use serde_json::json;

use crate::{
    arguments::{parse_duration, read_value},
    child::FENCE_VARIABLE,
    context::Context,
    error::{CliError, CliResult},
};

#[derive(Args)]
pub struct Put {
    /// The key, such as /config/limit
    key: String,
    /// The value, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// Write only if the key has this version, which `ls -l` and `get --json` show
    #[arg(long, value_name = "N", conflicts_with = "if_absent")]
    if_version: Option<Version>,
    /// Write only if the key does not exist
    #[arg(long)]
    if_absent: bool,
    /// In a script that `lock` or `once` runs: write only if that lock is still held
    #[arg(long)]
    fence: bool,
    /// Make the key expire after this time, such as 30s or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
}

impl Put {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
        let mut transaction = Transaction::new();
        if self.fence {
            transaction = transaction.fenced(&enclosing_fence()?);
        }
        if let Some(version) = self.if_version {
            transaction = transaction.if_version(&key, version);
        }
        if self.if_absent {
            transaction = transaction.if_absent(&key);
        }
        let is_conditional = self.fence || self.if_absent || self.if_version.is_some();
        let value = read_value(self.value)?;
        context
            .with_client(async |client, output| {
                let version = match (self.ttl, is_conditional) {
                    (None, false) => client.put(&key, value).await?,
                    (None, true) => client.commit(transaction.put(&key, value)).await?,
                    (Some(ttl), false) => client.put_with_ttl(&key, value, ttl).await?,
                    (Some(ttl), true) => {
                        client.commit(transaction.put_with_ttl(&key, value, ttl)).await?
                    }
                };
                output.json_if_requested(&json!({ "key": key, "version": version })).await
            })
            .await
    }
}

fn enclosing_fence() -> CliResult<Fence> {
    let fence = std::env::var(FENCE_VARIABLE).map_err(|_| {
        CliError::usage(format!(
            "--fence works only inside `rollkeep lock` or `rollkeep once`, which set {FENCE_VARIABLE}"
        ))
    })?;
    fence.parse().map_err(|cause| CliError::usage(format!("{FENCE_VARIABLE}: {cause}")))
}
