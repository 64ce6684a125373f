//! Gives every command its configuration, its output and a client. The client is closed when the
//! command ends, whether it succeeds or fails.

mod absolute_paths;
mod inheritance;
mod store_options;

use rollkeep::{Client, Config, Resolved};

use self::store_options::StoreOptions;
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
        Ok(self.store_options()?.config())
    }

    /// The name and value of the variable that makes a `rollkeep` in a child process use the same
    /// store and settings as this one.
    pub fn variable_for_children(&self) -> CliResult<(&'static str, String)> {
        Ok((inheritance::VARIABLE, inheritance::value_for_children(self.store_options()?)?))
    }

    fn store_options(&self) -> CliResult<StoreOptions> {
        let options = inheritance::add_inherited(StoreOptions::read(&self.global)?)?;
        let is_unset = |name| std::env::var_os(name).is_none_or(|value| value.is_empty());
        if options.is_empty() && is_unset("REGISTRY_URL") && is_unset("REGISTRY_TYPE") {
            return Err(CliError::usage(NO_STORE));
        }
        Ok(options)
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

    /// Like [`connect`](Self::connect), for a command that only reads. It needs no right to write,
    /// and the client is not listed among the store's clients.
    pub async fn connect_read_only(&mut self) -> CliResult<(Client, Signals)> {
        let config = self.config()?;
        let mut signals = Signals::catch()?;
        let client = signals.unless_signalled(Client::connect_read_only(config)).await?;
        self.client = Some(client.clone());
        Ok((client, signals))
    }

    /// Connects and runs `work`. Ctrl-C or SIGTERM cancels `work` at any `await`.
    pub async fn with_client(
        &mut self,
        work: impl AsyncFnOnce(&Client, &mut Output) -> CliResult,
    ) -> CliResult {
        let connected = self.connect().await?;
        self.run(connected, work).await
    }

    /// Like [`with_client`](Self::with_client), with a read-only client.
    pub async fn with_reader(
        &mut self,
        work: impl AsyncFnOnce(&Client, &mut Output) -> CliResult,
    ) -> CliResult {
        let connected = self.connect_read_only().await?;
        self.run(connected, work).await
    }

    async fn run(
        &mut self,
        (client, mut signals): (Client, Signals),
        work: impl AsyncFnOnce(&Client, &mut Output) -> CliResult,
    ) -> CliResult {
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
