use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use jiff::SignedDuration;
use secrecy::{ExposeSecret, SecretString};

use crate::{Error, ErrorKind, Namespace, Result, Setting, StoreUrl};

/// No setting needs more, and the bound keeps sums of durations and instants from overflowing.
const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// The most bytes in a file of settings, passwords or certificates.
const LARGEST_FILE: usize = 1024 * 1024;

/// Shown in place of a secret, whatever its length.
const MASK: &str = "********";

/// Where a setting's value came from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Nothing set it.
    Default,
    /// A configuration file.
    File(PathBuf),
    /// The environment variable with this name.
    Variable(String),
    /// A part of the store's URL.
    Url,
    /// The program, or its command line.
    Program,
    /// Worked out from the settings named here.
    Derived(String),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("the default"),
            Self::File(path) => path.display().fmt(f),
            Self::Variable(name) | Self::Derived(name) => f.write_str(name),
            Self::Url => f.write_str("the URL"),
            Self::Program => f.write_str("the arguments"),
        }
    }
}

/// The configuration that a plugin receives, after all sources were merged.
///
/// It stores each value as text, and has methods that parse the text. They use the setting's
/// default if no value was given. Their errors name the setting, where the value came from and what
/// was expected. `Debug` shows no values.
///
/// ```
/// # use rollkeep_api::{Origin, Setting, Settings};
/// const POLL: Setting = Setting::new("poll-interval").with_default("500ms");
///
/// let mut settings = Settings::new();
/// assert_eq!(settings.duration(&POLL)?.as_millis(), 500);
/// settings.set(&POLL, "soon", Origin::File("app.yml".into()));
/// let error = settings.duration(&POLL).unwrap_err();
/// assert!(error.to_string().starts_with("registry.poll-interval (from app.yml)"));
/// # Ok::<(), rollkeep_api::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<&'static str, Value>,
    warnings: Vec<String>,
    driver_properties: Vec<(String, String, SecretString)>,
}

#[derive(Clone)]
struct Value {
    text: SecretString,
    origin: Origin,
    /// The whole key that it was given under, if that is known.
    key: Option<String>,
}

impl Settings {
    /// Settings with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a value, replacing any other.
    pub fn set(&mut self, setting: &Setting, text: impl Into<String>, origin: Origin) {
        self.values.insert(setting.name, Value { text: text.into().into(), origin, key: None });
    }

    /// Like [`set`](Self::set), and also records the configuration key that the user wrote, such as
    /// `registry.ttl`. Errors then name that key.
    pub fn set_under(
        &mut self,
        setting: &Setting,
        key: &str,
        text: impl Into<String>,
        origin: Origin,
    ) {
        let value = Value { text: text.into().into(), origin, key: Some(key.to_owned()) };
        self.values.insert(setting.name, value);
    }

    /// The complete configuration key under which the value was given. It can be the setting's
    /// name, an alias or a fallback.
    pub fn key(&self, setting: &Setting) -> String {
        let key = self.values.get(setting.name).and_then(|value| value.key.clone());
        key.unwrap_or_else(|| format!("registry.{}", setting.name))
    }

    /// Whether a value was given. A default does not count.
    pub fn is_set(&self, setting: &Setting) -> bool {
        *self.origin(setting) != Origin::Default
    }

    /// Where the value came from.
    pub fn origin(&self, setting: &Setting) -> &Origin {
        self.values.get(setting.name).map_or(&Origin::Default, |value| &value.origin)
    }

    /// Whether the URL overrides `setting`, because the URL comes from a source with a higher
    /// priority.
    #[doc(hidden)]
    pub fn yields_to_url(&self, setting: &Setting) -> bool {
        let strength = |setting| match self.origin(setting) {
            Origin::Default => 0,
            Origin::File(_) => 1,
            Origin::Variable(_) => 2,
            _ => 3,
        };
        strength(setting) < strength(&Setting::URL)
    }

    /// Adds a warning that the client logs when it starts. Call it in a back end's `prepare`.
    #[doc(hidden)]
    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// What was passed to [`warn`](Self::warn).
    #[doc(hidden)]
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Adds a property for the driver, which the back end reads like a parameter of the URL.
    /// `subject` is how messages name it.
    #[doc(hidden)]
    pub fn add_driver_property(&mut self, subject: &str, name: &str, value: &str) {
        self.driver_properties.push((subject.to_owned(), name.to_owned(), value.into()));
    }

    /// The subject, name and value of each [property](Self::add_driver_property) for the driver.
    #[doc(hidden)]
    pub fn driver_properties(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        let properties = self.driver_properties.iter();
        properties.map(|(subject, name, value)| (&**subject, &**name, value.expose_secret()))
    }

    /// The value as it was typed.
    pub fn text(&self, setting: &Setting) -> Option<&str> {
        self.values.get(setting.name).map(|value| value.text.expose_secret()).or(setting.default)
    }

    /// The value in a form that is safe to print. A secret is masked, and a URL is shown without
    /// its account and parameters.
    pub fn shown(&self, setting: &Setting) -> Option<String> {
        let text = self.text(setting)?;
        let url = StoreUrl::parse(text).ok().filter(|_| is_url(setting));
        Some(match url {
            Some(url) => url.to_string(),
            None if may_hold_secret(setting, text) => MASK.to_owned(),
            None => text.to_owned(),
        })
    }

    /// Parses the value as a `T`. If that fails, the error ends with "expected" and the text of
    /// `expected`.
    pub fn parse<T: FromStr>(&self, setting: &Setting, expected: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.trim().parse().map_err(|_| self.invalid(setting, expected));
        self.text(setting).map(parse).transpose()
    }

    /// Returns the option whose name equals the value, ignoring letter case.
    pub fn choice<T: Copy>(&self, setting: &Setting, options: &[(&str, T)]) -> Result<Option<T>> {
        let Some(text) = self.text(setting) else { return Ok(None) };
        match options.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())) {
            Some((_, option)) => Ok(Some(*option)),
            None => {
                let names: Vec<&str> = options.iter().map(|(name, _)| *name).collect();
                Err(self.invalid(setting, &format!("one of {}", names.join(", "))))
            }
        }
    }

    /// Parses the value as `true`, `yes` or `on`, or as `false`, `no` or `off`. Returns false if
    /// there is no value.
    pub fn flag(&self, setting: &Setting) -> Result<bool> {
        let options = [
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
        ];
        Ok(self.choice(setting, &options)?.unwrap_or(false))
    }

    /// Parses the value as a duration, such as `60ms`, `3s`, `2m`, `1d` or `PT3S`. A number without
    /// a unit means milliseconds. Returns zero if there is no value.
    pub fn duration(&self, setting: &Setting) -> Result<Duration> {
        let Some(text) = self.text(setting) else { return Ok(Duration::ZERO) };
        parse_duration(text.trim()).ok_or_else(|| {
            self.invalid(setting, "a duration such as 500ms, 3s, 2m or PT3S, of at most a year")
        })
    }

    /// Creates the error for a wrong value. `expected` says what the value should be, such as "a
    /// path".
    pub fn invalid(&self, setting: &Setting, expected: &str) -> Error {
        let value = match self.text(setting) {
            None => "is not set".to_owned(),
            Some(text) if may_hold_secret(setting, text) => {
                format!("(from {}) is not valid", self.origin(setting))
            }
            Some(text) => format!("(from {}) is {text:?}", self.origin(setting)),
        };
        let message = format!("{} {value}: expected {expected}", self.key(setting));
        Error::new(ErrorKind::Config, message)
    }

    /// The store's URL, if one is set.
    pub fn url(&self) -> Result<Option<StoreUrl>> {
        let parse =
            |text| StoreUrl::parse(text).map_err(|why| self.invalid(&Setting::URL, why.expected()));
        self.text(&Setting::URL).map(parse).transpose()
    }

    /// The namespace.
    pub fn namespace(&self) -> Result<Namespace> {
        Namespace::parse(self.text(&Setting::NAMESPACE).unwrap_or_default())
            .map_err(|cause| self.invalid(&Setting::NAMESPACE, "a path").with_source(cause))
    }

    /// Returns the password. If `password-file` is set, this reads the file's first line. Otherwise
    /// it returns the setting `password`.
    ///
    /// Call it for each new connection, so that the password can be changed while the client runs.
    /// It refuses a file of more than 1 MiB.
    pub fn password(&self) -> Result<Option<String>> {
        let Some(path) = self.text(&Setting::PASSWORD_FILE) else {
            return Ok(self.text(&Setting::PASSWORD).map(str::to_owned));
        };
        let bytes = Self::read_file(path.as_ref()).map_err(|cause| {
            self.invalid(&Setting::PASSWORD_FILE, "a readable file").with_source(cause)
        })?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        Ok(Some(text.lines().next().unwrap_or_default().to_owned()))
    }

    /// Reads a file of settings, passwords or certificates. It fails with `FileTooLarge` above
    /// 1 MiB, because a wrong path may name a log, or a device that never ends.
    #[doc(hidden)]
    pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > LARGEST_FILE {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 1 MiB"));
        }
        Ok(bytes)
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.values.iter().map(|(name, it)| (name, &it.origin))).finish()
    }
}

fn is_url(setting: &Setting) -> bool {
    setting.name.ends_with("url")
}

/// Any address can contain an account, as in `http://user:password@host`. And after a wrong
/// separator, any value can contain a password parameter.
fn may_hold_secret(setting: &Setting, text: &str) -> bool {
    let has_account = text.rsplit_once('@').is_some_and(|(before, _)| before.contains(':'));
    setting.is_secret || is_url(setting) || has_account || StoreUrl::has_password_inside(text)
}

/// Parses a duration in the form that settings use, such as `60ms`, `3s`, `2m`, `1d` or `PT3S`. A
/// number without a unit means milliseconds.
///
/// Returns `None` for any other text, and for a duration of more than a year.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let duration = match text.parse() {
        Ok(milliseconds) => Duration::from_millis(milliseconds),
        Err(_) => {
            let span: jiff::Span = text.to_ascii_lowercase().parse().ok()?;
            let signed: SignedDuration =
                span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
            signed.try_into().ok()?
        }
    };
    (duration <= LONGEST_DURATION).then_some(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(setting: &Setting, text: &str) -> Settings {
        let mut settings = Settings::new();
        settings.set(setting, text, Origin::File("app.yml".into()));
        settings
    }

    #[test]
    fn durations_are_read_in_every_form() {
        let timeout = &Setting::SESSION_TIMEOUT;
        let forms = [
            ("60ms", 60),
            ("3s", 3000),
            (" 3S ", 3000),
            ("2m", 120_000),
            ("PT3S", 3000),
            ("1d", 86_400_000),
            ("9000", 9000),
        ];
        for (text, milliseconds) in forms {
            let duration = with(timeout, text).duration(timeout).unwrap();
            assert_eq!(duration.as_millis(), milliseconds, "{text}");
        }
        for text in ["-3s", "soon", "18446744073709551615"] {
            let message = with(timeout, text).duration(timeout).unwrap_err().to_string();
            assert!(message.contains("session-timeout (from app.yml)"), "{message}");
        }
    }

    #[cfg(unix)]
    #[test]
    fn a_password_file_with_no_end_is_refused() {
        let message =
            with(&Setting::PASSWORD_FILE, "/dev/zero").password().unwrap_err().to_string();
        assert!(message.contains("password-file") && message.contains("1 MiB"), "{message}");
    }

    #[test]
    fn a_secret_is_in_no_error_and_no_debug_output() {
        let settings = with(&Setting::PASSWORD, "hunter2");
        let error = settings.invalid(&Setting::PASSWORD, "another");
        assert!(!format!("{settings:?} {error} {error:?}").contains("hunter2"));
    }
}
