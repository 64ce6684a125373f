//! The settings of the SQL back ends.

use std::{num::NonZeroU16, time::Duration};

use rollkeep_api::{Origin, Result, Setting, Settings};

use crate::sql::dialect::{Dialect, WakeUpMode};

const POOL_SIZE: Setting = Setting::new("maximum-pool-size")
    .with_aliases(&["hikari-config.maximum-pool-size"])
    .with_default("4");
const IDLE_TIMEOUT: Setting =
    Setting::new("idle-timeout").with_aliases(&["hikari-config.idle-timeout"]).with_default("5s");
const TERM_INTERVAL: Setting = Setting::new("term-refresh-interval");
const TERM_TIMES: Setting = Setting::new("term-expire-times");
const TABLE_PREFIX: Setting = Setting::new("table-prefix").with_default("registry_");
const INITIALIZE_SCHEMA: Setting = Setting::new("initialize-schema").with_default("true");
const POLL_INTERVAL: Setting = Setting::new("poll-interval").with_default("500ms");
const LOG_RETENTION: Setting = Setting::new("log-retention").with_default("10m");
const TARGET_SERVER_TYPE: Setting = Setting::new("target-server-type")
    .with_aliases(&["target-session-attrs"])
    .with_default("primary");

/// Whether readers are signalled or poll.
pub const WAKE_UP: Setting = Setting::new("wake-up");
/// A URL that bypasses the connection pooler, for the connection that listens.
pub const LISTEN_URL: Setting = Setting::new("listen-url");
/// The PostgreSQL schema of the tables.
pub const CURRENT_SCHEMA: Setting =
    Setting::new("current-schema").with_aliases(&["hikari-config.schema"]);
/// The same, among the properties that Hikari hands to the Java driver.
pub const DRIVER_SCHEMA: Setting =
    Setting::new("hikari-config.data-source-properties.current-schema");
/// The Java driver's `options`, which may set a search path.
pub const DRIVER_OPTIONS: Setting = Setting::new("hikari-config.data-source-properties.options");
/// The database that Hikari switches to on MySQL. It is only checked against the URL's.
pub const CATALOG: Setting = Setting::new("hikari-config.catalog").ignored();
/// The name that PostgreSQL shows for a connection.
pub const APPLICATION_NAME: Setting = Setting::new("application-name")
    .with_aliases(&["hikari-config.data-source-properties.application-name"]);
/// Skips the check of the location that release 0.1.0 used.
pub(crate) const CONFIRM_LOCATION: Setting = Setting::new("confirm-location");
/// Rollkeep does not run this SQL, so it must not choose a schema or a database.
pub(crate) const INIT_SQL: Setting = Setting::new("hikari-config.connection-init-sql").ignored();

pub(crate) const SSL_ACCEPT: Setting = Setting::new("ssl-accept");
pub(crate) const SSL_MODE: Setting =
    Setting::new("ssl-mode").with_aliases(&["hikari-config.data-source-properties.ssl-mode"]);
pub(crate) const SSL: Setting =
    Setting::new("ssl").with_aliases(&["hikari-config.data-source-properties.ssl"]);
pub(crate) const USE_SSL: Setting =
    Setting::new("use-ssl").with_aliases(&["hikari-config.data-source-properties.use-ssl"]);
pub(crate) const REQUIRE_SSL: Setting =
    Setting::new("require-ssl").with_aliases(&["hikari-config.data-source-properties.require-ssl"]);
pub(crate) const VERIFY_CERTIFICATE: Setting = Setting::new("verify-server-certificate")
    .with_aliases(&["hikari-config.data-source-properties.verify-server-certificate"]);
pub(crate) const SSL_ROOT_CERT: Setting = Setting::new("ssl-root-cert").with_aliases(&[
    "ssl-ca",
    "server-ssl-cert",
    "hikari-config.data-source-properties.ssl-root-cert",
]);
pub(crate) const SSL_CERT: Setting =
    Setting::new("ssl-cert").with_aliases(&["hikari-config.data-source-properties.ssl-cert"]);
pub(crate) const SSL_KEY: Setting =
    Setting::new("ssl-key").with_aliases(&["hikari-config.data-source-properties.ssl-key"]);
pub(crate) const TLS: [Setting; 9] = [
    SSL_MODE,
    SSL_ACCEPT,
    SSL,
    USE_SSL,
    REQUIRE_SSL,
    VERIFY_CERTIFICATE,
    SSL_ROOT_CERT,
    SSL_CERT,
    SSL_KEY,
];

/// Settings that only Java's pool and drivers understand.
const IGNORED: &[&str] = &[
    "hikari-config.driver-class-name",
    "hikari-config.pool-name",
    "hikari-config.minimum-idle",
    "hikari-config.max-lifetime",
    "hikari-config.keepalive-time",
    "hikari-config.auto-commit",
    "hikari-config.connection-test-query",
    "hikari-config.validation-timeout",
    "hikari-config.leak-detection-threshold",
    "hikari-config.initialization-fail-timeout",
    "hikari-config.data-source-properties",
    "hikari-config.data-source-class-name",
    "hikari-config.health-check-properties",
    "hikari-config.transaction-isolation",
    "hikari-config.read-only",
    "hikari-config.register-mbeans",
    "hikari-config.allow-pool-suspension",
    "hikari-config.isolate-internal-queries",
    "use-unicode",
    "character-encoding",
    "server-timezone",
    "allow-public-key-retrieval",
    "stringtype",
];

/// The list of settings. All SQL back ends have the same, so one file can configure any of them.
pub(crate) fn table() -> Vec<Setting> {
    let own = [
        Setting::URL
            .with_aliases(&["hikari-config.jdbc-url"])
            .with_fallbacks(&["spring.datasource.url"]),
        Setting::USER
            .with_aliases(&["hikari-config.username"])
            .with_fallbacks(&["spring.datasource.username"]),
        Setting::PASSWORD
            .with_aliases(&["hikari-config.password"])
            .with_fallbacks(&["spring.datasource.password"]),
        Setting::CLIENT_NAME.with_aliases(&["jdbc-registry-client-name"]),
        Setting::CONNECTION_TIMEOUT.with_aliases(&["hikari-config.connection-timeout"]),
        POOL_SIZE,
        IDLE_TIMEOUT,
        TERM_INTERVAL,
        TERM_TIMES,
        TABLE_PREFIX,
        CURRENT_SCHEMA,
        DRIVER_SCHEMA,
        DRIVER_OPTIONS,
        CONFIRM_LOCATION,
        APPLICATION_NAME,
        INITIALIZE_SCHEMA,
        WAKE_UP,
        POLL_INTERVAL,
        LISTEN_URL,
        LOG_RETENTION,
        TARGET_SERVER_TYPE,
        CATALOG,
        INIT_SQL,
    ];
    let ignored = IGNORED.iter().map(|name| Setting::new(name).ignored());
    own.into_iter().chain(TLS).chain(ignored).collect()
}

/// Derives the heartbeat and the timeout from the older `term-*` keys, unless they are set too.
pub(crate) fn derive_from_terms(settings: &mut Settings) -> Result<()> {
    if !settings.is_set(&TERM_INTERVAL) && !settings.is_set(&TERM_TIMES) {
        return Ok(());
    }
    let source =
        if settings.is_set(&TERM_INTERVAL) { TERM_INTERVAL } else { Setting::HEARTBEAT_INTERVAL };
    let interval = settings.duration(&source)?.as_millis();
    let times = settings.parse::<NonZeroU16>(&TERM_TIMES, "a whole number, 3 or more")?;
    let timeout = interval * u128::from(times.map_or(3, NonZeroU16::get));
    let derived = [
        (Setting::HEARTBEAT_INTERVAL, interval, source.name.to_owned()),
        (Setting::SESSION_TIMEOUT, timeout, format!("{} times {}", source.name, TERM_TIMES.name)),
    ];
    for (setting, milliseconds, origin) in derived {
        if !settings.is_set(&setting) && setting != source {
            settings.set(&setting, format!("{milliseconds}ms"), Origin::Derived(origin));
        }
    }
    Ok(())
}

/// The longest that a statement may wait for a lock, in whole seconds. On a server with no
/// connection to spare, a heartbeat may have to wait as long.
pub fn lock_wait(settings: &Settings) -> Result<Duration> {
    let session_timeout = settings.duration(&Setting::SESSION_TIMEOUT)?;
    Ok(Duration::from_secs((session_timeout.as_secs() / 4).clamp(1, 5)))
}

/// The settings that the engine acts on, checked.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    /// Whether the session only reads. It then has no row in the heartbeat table.
    pub is_read_only: bool,
    /// Whether the client has had a session with these settings before.
    pub is_reopening: bool,
    /// The name of the database, or the path of its file.
    pub database: String,
    pub client_name: String,
    pub connection_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub request_timeout: Duration,
    pub lock_wait: Duration,
    pub pool_size: usize,
    pub idle_timeout: Duration,
    pub prefix: String,
    pub initialize_schema: bool,
    pub wake_up: WakeUpMode,
    pub poll_interval: Duration,
    /// Whether the poll interval is the default, which grows with the cluster.
    pub poll_interval_adapts: bool,
    pub log_retention: Duration,
}

impl Options {
    pub fn read(settings: &Settings, dialect: &Dialect) -> Result<Self> {
        let writable = ["primary", "master", "read-write", "any", "preferPrimary"];
        settings.choice(&TARGET_SERVER_TYPE, &writable.map(|name| (name, ())))?;

        let poll_interval = at_least(settings, &POLL_INTERVAL, Duration::from_millis(10))?;
        let signal = settings.choice(&WAKE_UP, &[("signal", true), ("poll", false)])?;
        let wake_up = match dialect.signal {
            _ if !signal.unwrap_or(dialect.signals_by_default) => WakeUpMode::Poll(poll_interval),
            WakeUpMode::Poll(interval) => WakeUpMode::Poll(interval.min(poll_interval)),
            WakeUpMode::Listen => WakeUpMode::Listen,
        };
        let pool_size = settings.parse::<NonZeroU16>(&POOL_SIZE, "a whole number, 1 or more")?;
        Ok(Self {
            is_read_only: false,
            is_reopening: false,
            database: settings.text(&Setting::EFFECTIVE_DATABASE).unwrap_or_default().to_owned(),
            connection_timeout: settings.duration(&Setting::CONNECTION_TIMEOUT)?,
            client_name: settings.text(&Setting::CLIENT_NAME).unwrap_or_default().to_owned(),
            heartbeat_interval: settings.duration(&Setting::HEARTBEAT_INTERVAL)?,
            session_timeout: settings.duration(&Setting::SESSION_TIMEOUT)?,
            request_timeout: settings.duration(&Setting::REQUEST_TIMEOUT)?,
            lock_wait: lock_wait(settings)?,
            pool_size: pool_size.map_or(1, |size| size.get().into()),
            // As in Hikari, zero means never.
            idle_timeout: Some(settings.duration(&IDLE_TIMEOUT)?)
                .filter(|timeout| !timeout.is_zero())
                .unwrap_or(Duration::MAX),
            prefix: table_prefix(settings)?,
            initialize_schema: settings.flag(&INITIALIZE_SCHEMA)?,
            wake_up,
            poll_interval,
            poll_interval_adapts: !settings.is_set(&POLL_INTERVAL),
            log_retention: at_least(settings, &LOG_RETENTION, Duration::from_secs(1))?,
        })
    }
}

/// The prefix becomes part of names that are not quoted, and that PostgreSQL cuts at 63 bytes.
fn table_prefix(settings: &Settings) -> Result<String> {
    let prefix = settings.text(&TABLE_PREFIX).unwrap_or_default();
    let is_plain = prefix.len() <= 30
        && prefix.starts_with(|c: char| c.is_ascii_lowercase())
        && prefix.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '_'));
    if !is_plain {
        let expected = "at most 30 lower-case letters, digits and underscores, a letter first";
        return Err(settings.invalid(&TABLE_PREFIX, expected));
    }
    if prefix.starts_with("t_ds_") {
        let expected = "a prefix that does not start with t_ds_, like DolphinScheduler's tables";
        return Err(settings.invalid(&TABLE_PREFIX, expected));
    }
    Ok(prefix.to_owned())
}

fn at_least(settings: &Settings, setting: &Setting, least: Duration) -> Result<Duration> {
    let duration = settings.duration(setting)?;
    if duration < least {
        let expected = format!("at least {least:?}; a bare number means milliseconds");
        return Err(settings.invalid(setting, &expected));
    }
    Ok(duration)
}
