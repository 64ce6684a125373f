/// The description of one configuration key.
///
/// Names are in kebab case, without the prefix `registry.`.
///
/// ```
/// # use rollkeep_api::Setting;
/// const DIGEST: Setting = Setting::new("digest").with_aliases(&["zookeeper.digest"]).secret();
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// The main name, under which the value is looked up and shown.
    pub name: &'static str,
    /// Other names.
    pub aliases: &'static [&'static str],
    /// Complete configuration keys outside `registry`. Their values are used if the setting is not
    /// set under any of its own names.
    pub fallbacks: &'static [&'static str],
    /// The value when it is not set.
    pub default: Option<&'static str>,
    /// Whether the value is never shown, and is kept exactly as typed.
    pub is_secret: bool,
    /// Whether the setting has no effect. Such a setting is accepted only so that the configuration
    /// files of other programs can be loaded.
    pub is_ignored: bool,
}

impl Setting {
    /// The store's address. It may contain a password, so print it only through
    /// [`StoreUrl`](crate::StoreUrl).
    pub const URL: Self = Self::new("url");
    /// The account's name.
    pub const USER: Self = Self::new("user");
    /// The account's password.
    pub const PASSWORD: Self = Self::new("password").secret();
    /// A file with the password, read again for each connection.
    pub const PASSWORD_FILE: Self = Self::new("password-file");
    /// The path prefix that separates clusters.
    pub const NAMESPACE: Self = Self::new("namespace");
    /// The name that other clients see.
    pub const CLIENT_NAME: Self = Self::new("client-name");
    /// How often the session is renewed.
    pub const HEARTBEAT_INTERVAL: Self = Self::new("heartbeat-refresh-interval").with_default("3s");
    /// How long the store keeps a session after its last heartbeat.
    pub const SESSION_TIMEOUT: Self = Self::new("session-timeout").with_default("60s");
    /// How long connecting at start may take, retries included.
    pub const CONNECTION_TIMEOUT: Self = Self::new("connection-timeout").with_default("10s");
    /// How long one call may take, retries included.
    pub const REQUEST_TIMEOUT: Self = Self::new("request-timeout").with_default("15s");
    /// What a disconnected client does: `waiting` or `stop`.
    pub const DISCONNECT_STRATEGY: Self =
        Self::new("disconnect-strategy.strategy").with_default("waiting").with_fallbacks(&[
            "master.registry-disconnect-strategy.strategy",
            "worker.registry-disconnect-strategy.strategy",
        ]);
    /// How long a disconnected client waits before it ends. If this is unset or zero, it waits for
    /// ever.
    pub const MAX_WAITING_TIME: Self = Self::new("disconnect-strategy.max-waiting-time")
        .with_fallbacks(&[
            "master.registry-disconnect-strategy.max-waiting-time",
            "worker.registry-disconnect-strategy.max-waiting-time",
        ]);
    /// Whether the tasks of the client and the back end run on a thread of their own. The default
    /// is no.
    pub const OWN_THREAD: Self = Self::new("own-thread");

    /// The settings that every back end has.
    pub const COMMON: &'static [Self] = &[
        Self::URL,
        Self::USER,
        Self::PASSWORD,
        Self::PASSWORD_FILE,
        Self::NAMESPACE,
        Self::CLIENT_NAME,
        Self::HEARTBEAT_INTERVAL,
        Self::SESSION_TIMEOUT,
        Self::CONNECTION_TIMEOUT,
        Self::REQUEST_TIMEOUT,
        Self::DISCONNECT_STRATEGY,
        Self::MAX_WAITING_TIME,
        Self::OWN_THREAD,
    ];

    /// The servers in use. A user cannot set this or the next two. A back end sets them in
    /// `prepare`, so that they can be shown.
    #[doc(hidden)]
    pub const EFFECTIVE_HOST: Self = Self::new("effective.host");
    /// The database or file in use.
    #[doc(hidden)]
    pub const EFFECTIVE_DATABASE: Self = Self::new("effective.database");
    /// The schema in use.
    #[doc(hidden)]
    pub const EFFECTIVE_SCHEMA: Self = Self::new("effective.schema");

    /// A plain setting with no default.
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            aliases: &[],
            fallbacks: &[],
            default: None,
            is_secret: false,
            is_ignored: false,
        }
    }

    /// Sets its other names.
    #[must_use]
    pub const fn with_aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    /// Sets its [`fallbacks`](Self::fallbacks).
    #[must_use]
    pub const fn with_fallbacks(self, fallbacks: &'static [&'static str]) -> Self {
        Self { fallbacks, ..self }
    }

    /// Sets its default.
    #[must_use]
    pub const fn with_default(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    /// Marks it as a secret.
    #[must_use]
    pub const fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    /// Marks it as having no effect.
    #[must_use]
    pub const fn ignored(self) -> Self {
        Self { is_ignored: true, ..self }
    }
}
