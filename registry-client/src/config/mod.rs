//! Turns a URL, files, the environment and a program's own settings into a back end and its
//! [`Settings`](rollkeep_api::Settings).
//!
//! Every value stays text until a setting's reader parses it, so that a password such as `007` is
//! never taken for a number.

mod backends;
mod file;
mod next;
mod optional_backends;
mod options;
mod parameters;
mod placeholder;
mod profile;
mod resolved;
mod section;
mod selection;
mod source;
mod warnings;

use std::{collections::BTreeMap, ffi::OsString, fmt, path::PathBuf, sync::Arc};

use rollkeep_api::{Error, ErrorKind, Plugin, Result, Setting};

pub(crate) use self::options::Options;
pub use self::resolved::Resolved;
use self::{
    backends::Catalog,
    section::Block,
    source::{Assignment, Layer, Source, Value},
};

/// The key that all settings are below.
const ROOT: &str = "registry";

/// Which store to use, and how.
///
/// Later sources win: the defaults, the files, the environment, then what the program passes.
/// Building never fails and reads nothing: mistakes are reported by [`resolve`](Self::resolve),
/// which connecting calls.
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
    /// `None` stands for the process's own.
    environment: Option<Vec<(OsString, OsString)>>,
    #[cfg(feature = "figment-010")]
    figment: figment::Figment,
    passed: Vec<Assignment>,
    plugins: Vec<Arc<dyn Plugin>>,
}

impl Config {
    /// A configuration that has only the process's environment. There is no default store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the store. No file or variable can then point at another one.
    pub fn url(self, url: impl Into<String>) -> Self {
        self.set(Setting::URL.name, url)
    }

    /// Adds a YAML, TOML, JSON or `.properties` file, told apart by its extension. It wins over
    /// files added earlier.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.files.push(path.into());
        self
    }

    /// Sets a key below `registry`, such as `session-timeout`. It wins over every other source,
    /// the URL's parameters included.
    pub fn set(mut self, key: &str, value: impl Into<String>) -> Self {
        self.passed.push(Assignment::text(format!("{ROOT}.{key}"), value.into()));
        self
    }

    /// Takes the `registry` keys of the application's own configuration. They win over the files
    /// and the environment, and lose to [`set`](Self::set) and [`url`](Self::url).
    #[cfg(feature = "figment-010")]
    pub fn figment(mut self, provider: impl figment::Provider) -> Self {
        self.figment = self.figment.merge(provider);
        self
    }

    /// Adds a back end, which wins over a linked one with the same name or URL scheme. The last
    /// one added is used when nothing else names a store.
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

    /// Reads no environment variable.
    pub fn without_environment(mut self) -> Self {
        self.environment = Some(Vec::new());
        self
    }

    /// Reads the sources, picks the back end and checks its settings, without connecting.
    pub fn resolve(&self) -> Result<Resolved> {
        // Empty would mean unset, and let a variable pick the store.
        let url = format!("{ROOT}.{}", Setting::URL.name);
        let is_blank = |value: &Value| matches!(value, Value::Text(text) if text.trim().is_empty());
        if self.passed.iter().rfind(|it| it.key == url).is_some_and(|it| is_blank(&it.value)) {
            return Err(refusal("the URL is empty: expected one such as sqlite:registry.db"));
        }
        let catalog = Catalog::new(&self.plugins)?;
        let variables = self.variables();
        let files = self.files.iter().map(|path| Ok((path.clone(), file::read(path)?)));
        let mut layers = profile::layers(&files.collect::<Result<Vec<_>>>()?, &variables)?;
        #[cfg(feature = "figment-010")]
        layers.push(Layer::new(Source::Program, self.figment_keys()?));
        layers.push(Layer::new(Source::Program, self.passed.clone()));
        let block = Block { root: ROOT, layers: &layers, variables: &variables, skips_url: false };
        Resolved::new(block, &catalog)
    }

    #[cfg(feature = "figment-010")]
    fn figment_keys(&self) -> Result<file::Document> {
        let refuse = |why| refusal(format!("the application's configuration: {why}"));
        let tree: serde_json::Value =
            self.figment.extract().map_err(|why| refuse(why.to_string()))?;
        file::read_json(&tree.to_string()).map_err(refuse)
    }

    fn variables(&self) -> BTreeMap<String, String> {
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

/// Shows which keys are set, and no value.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys: Vec<&String> = self.passed.iter().map(|passed| &passed.key).collect();
        f.debug_struct("Config")
            .field("files", &self.files)
            .field("keys", &keys)
            .field("plugins", &self.plugins)
            .finish_non_exhaustive()
    }
}

fn refusal(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}
