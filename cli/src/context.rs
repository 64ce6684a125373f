//! What every command is given: the configuration, the output, and a session that is closed at
//! the end, however the command ends.

use rollkeep::{Client, Config, Resolved};

use crate::{
    arguments::Global,
    error::{Failure, Outcome},
    output::Output,
    signals::Signals,
};

const NO_STORE: &str = "\
no store is configured. Name one in any of these ways:

  rollkeep --url sqlite:registry.db ...
  rollkeep --url postgres://user:password@host/database ...
  rollkeep --config application.yml ...
  export REGISTRY_URL=zookeeper://host:2181/namespace";

pub struct Context {
    pub output: Output,
    global: Global,
    client: Option<Client>,
}

impl Context {
    pub fn new(global: Global) -> Self {
        Self { output: Output::new(global.json), global, client: None }
    }

    pub fn config(&self) -> Outcome<Config> {
        let Global { url, config, settings, .. } = &self.global;
        let is_unset = |name| std::env::var_os(name).is_none_or(|value| value.is_empty());
        let has_no_options = url.is_none() && config.is_none() && settings.is_empty();
        if has_no_options && is_unset("REGISTRY_URL") && is_unset("REGISTRY_TYPE") {
            return Err(Failure::usage(NO_STORE));
        }
        if url.is_some() && config.is_some() {
            return Err(Failure::usage("--url and --config cannot be used together"));
        }
        let mut config = Config::new();
        if let Some(path) = &self.global.config {
            config = config.file(path);
        }
        if let Some(url) = &self.global.url {
            config = config.url(url);
        }
        for setting in &self.global.settings {
            let malformed = || Failure::usage("--set takes KEY=VALUE, such as namespace=prod");
            let (key, value) = setting.split_once('=').ok_or_else(malformed)?;
            config = config.set(key.strip_prefix("registry.").unwrap_or(key), value);
        }
        Ok(config)
    }

    pub fn resolve(&self) -> Outcome<Resolved> {
        Ok(self.config()?.resolve()?)
    }

    /// Opens the session. From here on, the command has to heed the signals. Check the input
    /// first, since connecting may create tables.
    pub async fn connect(&mut self) -> Outcome<(Client, Signals)> {
        let config = self.config()?;
        let mut signals = Signals::catch()?;
        let client = signals.unless_stopped(Client::connect(config)).await?;
        self.client = Some(client.clone());
        Ok((client, signals))
    }

    /// Connects, and does work that may be dropped at any point.
    pub async fn with_client(
        &mut self,
        work: impl AsyncFnOnce(&Client, &mut Output) -> Outcome,
    ) -> Outcome {
        let (client, mut signals) = self.connect().await?;
        let output = &mut self.output;
        signals
            .unless_stopped(async { work(&client, output).await.and(output.flush().await) })
            .await
    }

    /// Closes the session, unless one more signal says not to wait for that.
    pub async fn finish(mut self, outcome: Outcome) -> Outcome {
        let Some(client) = self.client else { return outcome.and(self.output.flush().await) };
        let mut signals = Signals::catch()?;
        tokio::select! {
            _ = client.close() => {}
            _ = signals.next() => {}
        }
        outcome
    }
}
