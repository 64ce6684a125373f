use std::fmt;

use async_trait::async_trait;

use crate::{
    capabilities::Capabilities, error::Result, registry::Registry, setting::Setting,
    settings::Settings,
};

/// Describes a back end to the client: its name, its settings, and how to open a session.
///
/// To make it available, call [`link_plugin!`](crate::link_plugin), or pass it to the client's
/// `Config::plugin`.
///
/// ```
/// use rollkeep_api::{Plugin, Registry, Result, Setting, Settings, async_trait, link_plugin};
///
/// const TOKEN: Setting = Setting::new("token").secret();
///
/// struct MyStore;
/// link_plugin!(MyStore);
///
/// #[async_trait]
/// impl Plugin for MyStore {
///     fn name(&self) -> &'static str {
///         "mystore"
///     }
///
///     fn settings(&self) -> Vec<Setting> {
///         vec![TOKEN]
///     }
///
///     async fn open(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
///         let token = settings.text(&TOKEN).ok_or_else(|| settings.invalid(&TOKEN, "a token"))?;
///         connect(token).await
///     }
/// }
/// # async fn connect(_: &str) -> Result<Box<dyn Registry>> { unreachable!() }
///
/// # fn main() {
/// assert_eq!(rollkeep_api::linked_plugins()[0].name(), "mystore");
/// # }
/// ```
#[async_trait]
pub trait Plugin: Send + Sync + 'static {
    /// The value of `registry.type` that selects this back end, in lower case.
    fn name(&self) -> &'static str;

    /// Other values of `registry.type` that select this back end.
    fn aliases(&self) -> &'static [&'static str] {
        &[]
    }

    /// The URL schemes that select this back end, without a leading `jdbc:`.
    fn schemes(&self) -> &'static [&'static str] {
        &[]
    }

    /// How the store differs from the others.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// The back end's settings, in addition to [`Setting::COMMON`].
    ///
    /// The client uses this list to find environment variables, to mask secrets and to warn about
    /// unknown keys. To give a common setting more aliases, list a setting with the same name.
    fn settings(&self) -> Vec<Setting> {
        Vec::new()
    }

    /// Hands the configuration on to another plugin, by returning that plugin's URL scheme.
    ///
    /// Override it if this plugin's name stands for a family of stores, as `jdbc` does, and the
    /// settings say which of them is meant.
    fn delegate(&self, _settings: &Settings) -> Result<Option<String>> {
        Ok(None)
    }

    /// Checks the settings, and fills in those that follow from others. It does not connect.
    fn prepare(&self, _settings: &mut Settings) -> Result<()> {
        Ok(())
    }

    /// The SQL that an administrator runs to set the store up, if it needs any.
    fn setup_sql(&self, _settings: &Settings) -> Result<Option<String>> {
        Ok(None)
    }

    /// Tries once to open a new session.
    ///
    /// While the client is starting, it tries again only if the error is
    /// [`Unavailable`](crate::ErrorKind::Unavailable). Success makes the same promise as a
    /// [heartbeat](Registry::heartbeat): the store keeps the session for a whole timeout, counted
    /// from when this call began.
    async fn open(&self, settings: &Settings) -> Result<Box<dyn Registry>>;

    /// Like [`open`](Self::open), for a client that has already had a session with these settings.
    /// Override it to leave out checks that should stop a client only when it starts.
    async fn reopen(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        self.open(settings).await
    }

    /// Like [`open`](Self::open), for a client that only reads and watches, and never commits.
    ///
    /// Override it if `open` writes to the store. The session should work with an account that may
    /// only read, and on a store that is full. It should show a store that was never set up as
    /// empty. Its heartbeat only has to check that the store answers.
    async fn open_read_only(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        self.open(settings).await
    }
}

impl fmt::Debug for dyn Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugin").field(&self.name()).finish()
    }
}

/// Makes a [`Plugin`] available to every configuration in a program that links the plugin's crate.
///
/// The argument is a constant expression. Rust does not link a crate that the program never
/// mentions, so the program needs the line `use the_plugin_crate as _;`.
#[macro_export]
macro_rules! link_plugin {
    ($plugin:expr) => {
        $crate::__private::inventory::submit! { $crate::__private::Linked(&$plugin) }
    };
}

/// The plugins that were passed to [`link_plugin!`](crate::link_plugin), sorted by name.
pub fn linked_plugins() -> Vec<&'static dyn Plugin> {
    let mut plugins: Vec<_> = inventory::iter::<Linked>().map(|linked| linked.0).collect();
    plugins.sort_by_key(|plugin| plugin.name());
    plugins
}

#[doc(hidden)]
#[derive(Debug)]
pub struct Linked(pub &'static dyn Plugin);

inventory::collect!(Linked);
