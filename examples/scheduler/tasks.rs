//! The kinds of task. Each kind registers itself with the `inventory` crate, so you can add one
//! without changing any other code.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;

/// A task is run again if its worker dies, so it must be safe to repeat.
#[async_trait]
pub trait TaskKind: Sync {
    fn name(&self) -> &'static str;

    async fn run(&self, argument: &str) -> Result<String>;
}

struct Linked(&'static dyn TaskKind);

inventory::collect!(Linked);

pub fn find(name: &str) -> Result<&'static dyn TaskKind> {
    let found = inventory::iter::<Linked>().map(|linked| linked.0).find(|kind| kind.name() == name);
    found.with_context(|| format!("there is no kind of task named {name:?}"))
}

/// Waits for a number of milliseconds.
struct Sleep;

inventory::submit!(Linked(&Sleep));

#[async_trait]
impl TaskKind for Sleep {
    fn name(&self) -> &'static str {
        "sleep"
    }

    async fn run(&self, argument: &str) -> Result<String> {
        tokio::time::sleep(Duration::from_millis(argument.parse()?)).await;
        Ok(String::new())
    }
}

/// Runs a shell command, and gives what it printed.
struct Shell;

inventory::submit!(Linked(&Shell));

#[async_trait]
impl TaskKind for Shell {
    fn name(&self) -> &'static str {
        "shell"
    }

    async fn run(&self, argument: &str) -> Result<String> {
        let mut shell = tokio::process::Command::new("sh");
        let output =
            shell.args(["-c", argument]).stdin(Stdio::null()).kill_on_drop(true).output().await?;
        ensure!(output.status.success(), "the command ended with {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
