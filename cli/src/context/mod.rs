//! Gives every command its configuration, its output and a client. The client is closed when the
//! command ends, whether it succeeds or fails.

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
    /// The options and their result, once the configuration has been read.
    store: Option<(StoreOptions, Resolved)>,
    client: Option<Client>,
}

impl Context {
    pub fn new(global: GlobalOptions) -> Self {
        Self { output: Output::new(global.json), global, store: None, client: None }
    }

    /// The configuration before it is read, for a command that changes it or passes it on.
    pub fn config(&self) -> CliResult<Config> {
        Ok(self.store_options()?.config())
    }

    /// The back end and its settings. Only the first call reads the configuration.
    pub fn resolve(&mut self) -> CliResult<Resolved> {
        Ok(self.store()?.1.clone())
    }

    /// The name and value of the variable that makes a `rollkeep` in a child process use the same
    /// store and settings as this one.
    pub fn variable_for_children(&mut self) -> CliResult<(&'static str, String)> {
        let (options, resolved) = self.store()?;
        Ok((inheritance::VARIABLE, inheritance::value_for_children(options, resolved)?))
    }

    fn store(&mut self) -> CliResult<&(StoreOptions, Resolved)> {
        if let Some(store) = self.store.take() {
            return Ok(self.store.insert(store));
        }
        let options = self.store_options()?;
        let resolved = options.config().resolve()?;
        Ok(self.store.insert((options, resolved)))
    }

    fn store_options(&self) -> CliResult<StoreOptions> {
        let options = inheritance::add_inherited(StoreOptions::read(&self.global)?)?;
        let is_unset = |name| std::env::var_os(name).is_none_or(|value| value.is_empty());
        if options.is_empty() && is_unset("REGISTRY_URL") && is_unset("REGISTRY_TYPE") {
            return Err(CliError::usage(NO_STORE));
        }
        Ok(options)
    }

    /// Connects to the store. From then on, Ctrl-C and SIGTERM no longer end the process, so the
    /// command must wait on the returned [`Signals`].
    ///
    /// Check the command's input first, because connecting may create tables.
    pub async fn connect(&mut self) -> CliResult<(Client, Signals)> {
        let connecting = Client::connect_resolved(self.resolve()?, false);
        let mut signals = Signals::catch()?;
        Ok((self.connect_with(connecting, &mut signals).await?, signals))
    }

    /// Waits for a connection that the command has started itself, and closes it at the end.
    pub async fn connect_with(
        &mut self,
        connecting: impl Future<Output = rollkeep::Result<Client>>,
        signals: &mut Signals,
    ) -> CliResult<Client> {
        let client = signals.unless_signalled(connecting).await?;
        Ok(self.client.insert(client).clone())
    }

    /// Connects and runs `work`. Ctrl-C or SIGTERM cancels `work` at any `await`.
    pub async fn with_client(
        &mut self,
        work: impl AsyncFnOnce(&Client, &mut Output) -> CliResult,
    ) -> CliResult {
        let connected = self.connect().await?;
        self.run(connected, work).await
    }

    /// Like [`with_client`](Self::with_client), for a command that only reads. It needs no right to
    /// write, and the client is not listed among the store's clients.
    pub async fn with_reader(
        &mut self,
        work: impl AsyncFnOnce(&Client, &mut Output) -> CliResult,
    ) -> CliResult {
        let connecting = Client::connect_resolved(self.resolve()?, true);
        let mut signals = Signals::catch()?;
        let client = self.connect_with(connecting, &mut signals).await?;
        self.run((client, signals), work).await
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
