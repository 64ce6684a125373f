//! `put`, `get` and `rm`.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Read},
    os::unix::ffi::OsStringExt,
};

use clap::Args;
use rollkeep::{ErrorKind, Fence, Key, Transaction, Version, limits::VALUE_BYTES};
use serde_json::json;

use crate::{
    commands::lock::FENCE_VARIABLE,
    context::Context,
    failure::{Failure, Outcome},
    output::JsonEntry,
};

#[derive(Args)]
pub struct Put {
    /// A path such as /config/limit
    key: String,
    /// The value, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    value: OsString,
    /// Only if the key has this version, which `ls -l` and `get --json` show
    #[arg(long, value_name = "N", conflicts_with = "if_absent")]
    if_version: Option<Version>,
    /// Only if the key does not exist
    #[arg(long)]
    if_absent: bool,
    /// Only while the enclosing `rollkeep lock` still holds its lock
    #[arg(long)]
    fence: bool,
}

impl Put {
    pub async fn run(self, context: &mut Context) -> Outcome {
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
        let value = value(self.value)?;
        context
            .with_client(async |client, output| {
                let version = if is_conditional {
                    client.commit(transaction.put(&key, value)).await?
                } else {
                    client.put(&key, value).await?
                };
                output.receipt(&json!({ "key": key, "version": version })).await
            })
            .await
    }
}

#[derive(Args)]
pub struct Get {
    /// A path such as /config/limit
    key: String,
}

impl Get {
    pub async fn run(self, context: &mut Context) -> Outcome {
        let key = Key::parse(&self.key)?;
        context
            .with_client(async |client, output| {
                let absent = || Failure::no(format!("{key} does not exist"));
                let entry = client.get(&key).await?.ok_or_else(absent)?;
                if output.is_json {
                    return output.json(&JsonEntry::from(&entry)).await;
                }
                output.bytes(&entry.value).await?;
                if io::stdout().is_terminal() {
                    output.line("").await?;
                }
                Ok(())
            })
            .await
    }
}

#[derive(Args)]
pub struct Rm {
    /// A path such as /config/limit
    key: String,
    /// Delete all below it too
    #[arg(short, long)]
    recursive: bool,
}

impl Rm {
    pub async fn run(self, context: &mut Context) -> Outcome {
        // An unset shell variable must not stand for the root.
        if self.key.is_empty() {
            return Err(Failure::usage("the key is empty: write / for the root"));
        }
        let key = Key::parse(&self.key)?;
        context
            .with_client(async |client, output| {
                if self.recursive {
                    let deleted = client.delete_tree(&key).await?;
                    return output.receipt(&json!({ "key": key, "deleted": deleted })).await;
                }
                match client.delete(&key).await {
                    Ok(()) => output.receipt(&json!({ "key": key })).await,
                    Err(error) if error.kind() == ErrorKind::TreeRule => {
                        Err(Failure::usage(format!("{error} (rm -r)")))
                    }
                    Err(error) => Err(error.into()),
                }
            })
            .await
    }
}

/// The bytes of a VALUE argument. Endless input is refused as soon as it passes the limit.
pub fn value(argument: OsString) -> Outcome<Vec<u8>> {
    let mut value = argument.into_vec();
    if value == b"-" {
        value.clear();
        io::stdin()
            .take(VALUE_BYTES as u64 + 1)
            .read_to_end(&mut value)
            .map_err(|cause| Failure::usage(format!("cannot read standard input: {cause}")))?;
    }
    if value.len() > VALUE_BYTES {
        let limit = VALUE_BYTES / 1024;
        return Err(Failure::usage(format!("the value is over the limit of {limit} KiB")));
    }
    Ok(value)
}

fn enclosing_fence() -> Outcome<Fence> {
    let fence = std::env::var(FENCE_VARIABLE).map_err(|_| {
        Failure::usage(format!(
            "--fence works only inside `rollkeep lock`, which sets {FENCE_VARIABLE}"
        ))
    })?;
    fence.parse().map_err(|cause| Failure::usage(format!("{FENCE_VARIABLE}: {cause}")))
}
