//! Turns a URL, files, the environment and a program's own settings into a back end and its
//! [`Settings`](rollkeep_api::Settings).
//!
//! Each source is a figment provider, and figment merges them. Every value stays text until its
//! setting is read, so that a password such as `007` is never parsed as a number.

mod absolute_paths;
mod backends;
mod error;
mod file;
mod merge;
mod names;
mod next;
mod optional_backends;
mod options;
mod overrides;
mod parameters;
mod placeholder;
mod profile;
mod resolved;
mod section;
mod selection;
mod source;
mod spring_pool;
mod warnings;

use std::{ffi::OsString, fmt, path::PathBuf, sync::Arc, time::Duration};

use figment::{Figment, Metadata};
use rollkeep_api::{Plugin, Result, Setting};

pub(crate) use self::options::Options;
use self::{
    backends::Backends,
    error::config_error,
    names::ROOT,
    options::SessionDefaults,
    section::Section,
    source::{PROGRAM, Property, PropertySource, Variables},
};
pub use self::{overrides::Overrides, resolved::Resolved};

/// Says which store a client connects to, and with which settings.
///
/// A setting can come from several sources. From the weakest to the strongest, they are: the
/// default, the files, the `REGISTRY_*` environment variables, and what the program passes to
/// [`url`](Self::url) or [`set`](Self::set).
///
/// The methods that build a `Config` read nothing and never fail. Mistakes are reported when you
/// connect, or when you call [`resolve`](Self::resolve).
///
/// ```
/// # use rollkeep::{Config, api::Setting};
/// let config = Config::from("memory:?namespace=staging").set("session-timeout", "6s");
/// let resolved = config.resolve()?;
/// assert_eq!(resolved.plugin().name(), "memory");
/// assert_eq!(resolved.settings().text(&Setting::HEARTBEAT_INTERVAL), Some("2s"));
/// # Ok::<(), rollkeep::api::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Config {
    files: Vec<PathBuf>,
    /// `None` means the environment of the process.
    environment: Option<Vec<(OsString, OsString)>>,
    figment: Figment,
    explicit: Vec<Property>,
    plugins: Vec<Arc<dyn Plugin>>,
    session_defaults: Option<SessionDefaults>,
}

impl Config {
    /// Creates a configuration whose only source is the environment variables. There is no default
    /// store, so a variable, a file or a URL must name one.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the store's URL, such as `postgres://app@db/app`. It wins over any `url` or `type` in a
    /// file or an environment variable.
    pub fn url(self, url: impl Into<String>) -> Self {
        self.set(Setting::URL.name, url)
    }

    /// Adds a YAML, TOML, JSON or `.properties` file. The format is chosen by the file's extension.
    /// If two files set the same key, the one that was added later wins.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// Sets one setting, as in `set("session-timeout", "10s")`. Write the key without `registry.`.
    /// The value wins over every other source, including the URL's parameters.
    pub fn set(mut self, key: &str, value: impl Into<String>) -> Self {
        self.explicit.push(Property::new(format!("{ROOT}.{key}"), value));
        self
    }

    /// Changes the defaults of `session-timeout` and `heartbeat-refresh-interval`.
    ///
    /// Unlike with [`set`](Self::set), the program's user can still choose other values in a file,
    /// a variable or the URL. If the user sets only the interval, the timeout is raised to three
    /// intervals where that is longer than `timeout`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use rollkeep::{Config, api::Setting};
    /// let config = Config::from("memory:?session-timeout=20s")
    ///     .default_session(Duration::from_secs(6), Duration::from_secs(1));
    /// let resolved = config.resolve()?;
    /// assert_eq!(resolved.settings().text(&Setting::SESSION_TIMEOUT), Some("20s"));
    /// assert_eq!(resolved.settings().text(&Setting::HEARTBEAT_INTERVAL), Some("1s"));
    /// # Ok::<(), rollkeep::api::Error>(())
    /// ```
    pub fn default_session(mut self, timeout: Duration, heartbeat_interval: Duration) -> Self {
        self.session_defaults = Some(SessionDefaults { timeout, heartbeat_interval });
        self
    }

    /// Reads the keys below `registry` from the application's own figment. They win over the files
    /// and the environment variables, and lose to [`set`](Self::set) and [`url`](Self::url).
    #[cfg(feature = "figment-010")]
    pub fn figment(mut self, provider: impl figment::Provider) -> Self {
        self.figment = self.figment.merge(provider);
        self
    }

    /// Adds a back end. It replaces any back end in this build that has the same name or URL
    /// scheme. If no source names a store, the back end that was added last is used.
    pub fn plugin(mut self, plugin: impl Plugin) -> Self {
        self.plugins.push(Arc::new(plugin));
        self
    }

    /// Uses these variables in place of the process's environment.
    pub fn environment(
        mut self,
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into()));
        self.environment = Some(variables.collect());
        self
    }

    /// Ignores all environment variables.
    pub fn without_environment(mut self) -> Self {
        self.environment = Some(Vec::new());
        self
    }

    /// Reads all sources, selects the back end and checks its settings. It does not connect.
    ///
    /// It fails as [`Config`](crate::ErrorKind::Config) if a file cannot be read, if no store is
    /// named, or if a setting is not valid.
    pub fn resolve(&self) -> Result<Resolved> {
        // An empty URL would count as not set, and then a variable could select the store.
        let key = format!("{ROOT}.{}", Setting::URL.name);
        let url = self.explicit.iter().rfind(|it| it.key == key).and_then(Property::text);
        if url.is_some_and(|url| url.trim().is_empty()) {
            return Err(config_error("the URL is empty: expected one such as sqlite:registry.db"));
        }
        let backends = Backends::new(&self.plugins)?;
        let variables = self.variables();
        let files: Vec<_> = self.files.iter().map(|it| file::read(it)).collect::<Result<_>>()?;
        let mut sources = profile::sources(&files, &variables)?;
        for properties in [file::read_figment(&self.figment)?, self.explicit.clone()] {
            sources.push(PropertySource::new(Metadata::named(PROGRAM), properties));
        }
        let section = Section { root: ROOT.to_owned(), sources, variables, skips_url: false };
        Resolved::new(section, &backends, self.session_defaults)
    }

    fn variables(&self) -> Variables {
        let variables = self.environment.clone().unwrap_or_else(|| std::env::vars_os().collect());
        let text = |text: OsString| text.to_string_lossy().into_owned();
        variables.into_iter().map(|(name, value)| (text(name), text(value))).collect()
    }
}

impl From<&str> for Config {
    fn from(url: &str) -> Self {
        Self::new().url(url)
    }
}

impl From<String> for Config {
    fn from(url: String) -> Self {
        Self::new().url(url)
    }
}

impl From<&String> for Config {
    fn from(url: &String) -> Self {
        Self::new().url(url)
    }
}

/// Shows which keys are set. It shows no value, because a value may be a password.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<&String> = self.explicit.iter().map(|property| &property.key).collect();
        f.debug_struct("Config")
            .field("files", &self.files)
            .field("keys", &keys)
            .field("plugins", &self.plugins)
            .finish_non_exhaustive()
    }
}
