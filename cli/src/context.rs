//! Gives every command its configuration, its output and a client. The client is closed when the
//! command ends, whether it succeeds or fails.

use rollkeep::{Client, Config, Resolved};

use crate::{
    arguments::GlobalOptions,
    error::{CliError, CliResult},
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
    global: GlobalOptions,
    client: Option<Client>,
}

impl Context {
    pub fn new(global: GlobalOptions) -> Self {
        Self { output: Output::new(global.json), global, client: None }
    }

    pub fn config(&self) -> CliResult<Config> {
        let GlobalOptions { url, config, settings, .. } = &self.global;
        let is_unset = |name| std::env::var_os(name).is_none_or(|value| value.is_empty());
        let has_no_options = url.is_none() && config.is_none() && settings.is_empty();
        if has_no_options && is_unset("REGISTRY_URL") && is_unset("REGISTRY_TYPE") {
            return Err(CliError::usage(NO_STORE));
        }
        if url.is_some() && config.is_some() {
            return Err(CliError::usage("--url and --config cannot be used together"));
        }
        let mut config = Config::new();
        if let Some(path) = &self.global.config {
            config = config.file(path);
        }
        if let Some(url) = &self.global.url {
            config = config.url(url);
        }
        for setting in &self.global.settings {
            let malformed = || CliError::usage("--set takes KEY=VALUE, such as namespace=prod");
            let (key, value) = setting.split_once('=').ok_or_else(malformed)?;
            config = config.set(key.strip_prefix("registry.").unwrap_or(key), value);
        }
        Ok(config)
    }

    pub fn resolve(&self) -> CliResult<Resolved> {
        Ok(self.config()?.resolve()?)
    }

    /// Connects to the store. From then on, Ctrl-C and SIGTERM no longer end the process, so the
    /// command must wait on the returned [`Signals`].
    ///
    /// Check the command's input first, because connecting may create tables.
    pub async fn connect(&mut self) -> CliResult<(Client, Signals)> {
        let config = self.config()?;
        let mut signals = Signals::catch()?;
        Ok((self.connect_to(config, &mut signals).await?, signals))
    }

    /// Like [`connect`](Self::connect), for a command that has adjusted the configuration or
    /// already catches signals.
    pub async fn connect_to(&mut self, config: Config, signals: &mut Signals) -> CliResult<Client> {
        let client = signals.unless_signalled(Client::connect(config)).await?;
        self.client = Some(client.clone());
        Ok(client)
    }

    /// Connects and runs `work`. Ctrl-C or SIGTERM cancels `work` at any `await`.
    pub async fn with_client(
        &mut self,
        work: impl AsyncFnOnce(&Client, &mut Output) -> CliResult,
    ) -> CliResult {
        let (client, mut signals) = self.connect().await?;
        let output = &mut self.output;
        signals
            .unless_signalled(async { work(&client, output).await.and(output.flush().await) })
            .await
    }

    /// Closes the session, and stops waiting for that if another signal arrives.
    pub async fn finish(mut self, result: CliResult) -> CliResult {
        let Some(client) = self.client else { return result.and(self.output.flush().await) };
        let mut signals = Signals::catch()?;
        tokio::select! {
            _ = client.close() => {}
            _ = signals.next() => {}
        }
        result
    }
}
