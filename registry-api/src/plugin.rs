use std::fmt;

use async_trait::async_trait;

use crate::{
    capabilities::Capabilities, error::Result, registry::Registry, setting::Setting,
    settings::Settings,
};

/// A kind of store: how it is named in a configuration, and how to open a session with it.
///
/// Announce it with [`link_plugin!`](crate::link_plugin), or hand it to the client's `Config`.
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
    /// The value of `registry.type` that picks it, in lower case.
    fn name(&self) -> &'static str;

    /// Other values of `registry.type` that pick it.
    fn aliases(&self) -> &'static [&'static str] {
        &[]
    }

    /// The URL schemes that pick it, without a leading `jdbc:`.
    fn schemes(&self) -> &'static [&'static str] {
        &[]
    }

    /// How the store differs from the others.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Its settings, beside [`Setting::COMMON`]. The table drives the names of environment
    /// variables, the masking of secrets and the warnings about unknown keys.
    ///
    /// An item with the name of a common setting gives that setting more aliases.
    fn settings(&self) -> Vec<Setting> {
        Vec::new()
    }

    /// For a name that stands for a family of stores: the URL scheme of the one that these
    /// settings mean. The plugin with that scheme is used instead.
    fn delegate(&self, _settings: &Settings) -> Result<Option<String>> {
        Ok(None)
    }

    /// Checks the settings and derives some from others, without connecting.
    fn prepare(&self, _settings: &mut Settings) -> Result<()> {
        Ok(())
    }

    /// The SQL that an administrator runs to set the store up, if it needs any.
    fn setup_sql(&self, _settings: &Settings) -> Result<Option<String>> {
        Ok(None)
    }

    /// Makes one attempt to open a new session.
    ///
    /// At start, the client tries again only after [`Unavailable`](crate::ErrorKind::Unavailable).
    /// As with a heartbeat, the store keeps the session for a whole timeout from when this call
    /// began.
    async fn open(&self, settings: &Settings) -> Result<Box<dyn Registry>>;

    /// Like [`open`](Self::open), for a client that has already had a session with these settings.
    /// Override it to leave out checks that should stop a client only when it starts.
    async fn reopen(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        self.open(settings).await
    }

    /// Like [`open`](Self::open), for a client that only reads and watches, and never commits.
    ///
    /// Override it if `open` writes to the store. The result should work with an account that may
    /// only read, on a store that is full, and on one that was never set up, which it shows as
    /// empty. Its heartbeat only has to show that the store answers.
    async fn open_read_only(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        self.open(settings).await
    }
}

impl fmt::Debug for dyn Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugin").field(&self.name()).finish()
    }
}

/// Makes a [`Plugin`] available to every configuration in a program that links this crate.
///
/// The argument is a constant expression. A crate that nothing names is not linked, so the program
/// needs `use the_plugin_crate as _;`.
#[macro_export]
macro_rules! link_plugin {
    ($plugin:expr) => {
        $crate::__private::inventory::submit! { $crate::__private::Linked(&$plugin) }
    };
}

/// The plugins announced with [`link_plugin!`](crate::link_plugin), sorted by name.
pub fn linked_plugins() -> Vec<&'static dyn Plugin> {
    let mut plugins: Vec<_> = inventory::iter::<Linked>().map(|linked| linked.0).collect();
    plugins.sort_by_key(|plugin| plugin.name());
    plugins
}

#[doc(hidden)]
#[derive(Debug)]
pub struct Linked(pub &'static dyn Plugin);

inventory::collect!(Linked);
