//! Reads the TLS settings, in each of the forms that database drivers use.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Once,
};

use rollkeep_api::{Error, ErrorKind, Result, Settings, StoreUrl, sql_url::normalized};

use crate::{
    connect::address::Protocol,
    settings::{
        REQUIRE_SSL, SSL, SSL_ACCEPT, SSL_CERT, SSL_KEY, SSL_MODE, SSL_ROOT_CERT, USE_SSL,
        VERIFY_CERTIFICATE,
    },
};

/// The value of `ssl-root-cert` that stands for the operating system's authorities.
pub(crate) const SYSTEM: &str = "system";

const MODES: [(&str, TlsMode); 12] = [
    ("disable", TlsMode::Disable),
    ("prefer", TlsMode::Prefer),
    ("require", TlsMode::Require),
    ("verify-ca", TlsMode::VerifyCa),
    ("verify-full", TlsMode::VerifyFull),
    ("allow", TlsMode::Prefer),
    ("trust", TlsMode::Require),
    ("DISABLED", TlsMode::Disable),
    ("PREFERRED", TlsMode::Prefer),
    ("REQUIRED", TlsMode::Require),
    ("VERIFY_CA", TlsMode::VerifyCa),
    ("VERIFY_IDENTITY", TlsMode::VerifyFull),
];

/// How connections are secured.
#[derive(Debug, Clone)]
pub struct Tls {
    /// What is demanded of the server.
    pub mode: TlsMode,
    /// The authorities to trust, beside the public ones that the driver has built in.
    pub authorities: Option<Authorities>,
    /// The client's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// Where trusted authorities come from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Authorities {
    /// A file in PEM.
    File(PathBuf),
    /// The operating system.
    System,
}

/// What is demanded of the server, from the least to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsMode {
    /// No TLS.
    Disable,
    /// TLS if the server offers it.
    Prefer,
    /// TLS, with any certificate.
    Require,
    /// TLS, with a certificate from a trusted authority.
    VerifyCa,
    /// TLS, with a certificate from a trusted authority for the host's name.
    VerifyFull,
}

impl Tls {
    pub(crate) fn read(settings: &Settings, url: &StoreUrl, protocol: Protocol) -> Result<Self> {
        let path = |setting| settings.text(setting).map(PathBuf::from);
        let identity = match (path(&SSL_CERT), path(&SSL_KEY)) {
            (Some(_), None) => {
                let expected = "the key of ssl-cert; if that file is the server's authority, as \
                                Prisma's sslcert is, write sslrootcert in its place";
                return Err(settings.invalid(&SSL_KEY, expected));
            }
            (None, Some(_)) => return Err(settings.invalid(&SSL_CERT, "the holder of ssl-key")),
            (certificate, key) => certificate.zip(key),
        };
        // The driver reads this variable itself, but takes any value for a file.
        let from_variable = protocol.variable("PGSSLROOTCERT").filter(|value| value == SYSTEM);
        let authorities = settings.text(&SSL_ROOT_CERT).or(from_variable.as_deref()).map(|text| {
            if text == SYSTEM { Authorities::System } else { Authorities::File(text.into()) }
        });

        let mode = match (TlsMode::read(settings, url, protocol)?, &authorities) {
            (Some(TlsMode::Disable), _) => TlsMode::Disable,
            // Anyone can get a certificate from these, so only the name in it proves anything.
            (_, Some(Authorities::System)) | (None, Some(_)) => TlsMode::VerifyFull,
            // If an authority is configured, it must be checked. Otherwise the connection would be
            // less secure than the user expects.
            (Some(mode), Some(_)) => mode.max(TlsMode::VerifyCa),
            (Some(mode), None) => mode,
            (None, None) => match (TlsMode::from_variable(protocol)?, &identity) {
                (mode, Some(_)) => mode.max(TlsMode::Require),
                (mode, None) => mode,
            },
        };
        // As in libpq, `require` checks the authority if this variable names a file that exists.
        let has_root_file =
            protocol.variable("PGSSLROOTCERT").is_some_and(|it| Path::new(&it).exists());
        let mode = if mode == TlsMode::Require && has_root_file { TlsMode::VerifyCa } else { mode };
        if mode == TlsMode::VerifyCa {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                tracing::warn!(
                    "the database's host name is not verified, so a certificate from any public \
                     authority is accepted: set sslmode to verify-full"
                );
            });
        }
        Ok(Self { mode, authorities, identity })
    }

    /// Checks that the files can be read and are not too large. The driver would report an
    /// unreadable file as a lost connection, and would read a file of any size.
    pub(crate) fn check_files(&self, settings: &Settings, protocol: Protocol) -> Result<()> {
        let files =
            [(SSL_ROOT_CERT, "PGSSLROOTCERT"), (SSL_CERT, "PGSSLCERT"), (SSL_KEY, "PGSSLKEY")];
        let is_system = self.authorities == Some(Authorities::System);
        for (setting, variable) in files.iter().filter(|it| !(is_system && it.0 == SSL_ROOT_CERT)) {
            if let Some(path) = settings.text(setting) {
                Settings::read_file(path.as_ref()).map_err(|cause| {
                    settings.invalid(setting, "a readable file").with_source(cause)
                })?;
            } else if let Some(path) = protocol.variable(variable)
                && let Err(cause) = Settings::read_file(path.as_ref())
                // The driver may never need the file, so only its size is a reason to stop.
                && cause.kind() == io::ErrorKind::FileTooLarge
            {
                let message = format!("the file that {variable} names cannot be used");
                return Err(Error::new(ErrorKind::Config, message).with_source(cause));
            }
        }
        Ok(())
    }
}

impl TlsMode {
    /// `ssl-mode`, or else the strongest that the older switches ask for. `ssl-accept` can raise it.
    fn read(settings: &Settings, url: &StoreUrl, protocol: Protocol) -> Result<Option<Self>> {
        // MariaDB's Java driver verifies whenever it uses TLS.
        let use_ssl = if url.scheme() == "mariadb" { Self::VerifyFull } else { Self::Require };
        let switches = [
            (SSL, Self::VerifyFull, Some(Self::Disable)),
            (USE_SSL, use_ssl, Some(Self::Disable)),
            (REQUIRE_SSL, Self::Require, None),
            (VERIFY_CERTIFICATE, Self::VerifyCa, None),
        ];
        let has_bare_ssl = url
            .parameters_as_written()
            .any(|(name, value)| normalized(name) == SSL.name && value.is_none());
        let mut strongest = None;
        for (switch, on, off) in switches.into_iter().filter(|(it, ..)| settings.is_set(it)) {
            let asked = match settings.text(&switch).unwrap_or_default() {
                // Only `listen-url` passes on empty text. Of the switches, `ssl` may stand alone.
                "" => (switch == SSL && has_bare_ssl).then_some(on),
                // libpq's `requiressl` is a number.
                "1" => Some(on),
                "0" => off,
                // Python's asyncpg has the mode in `ssl`.
                text if switch == SSL && Self::named(text).is_some() => Self::named(text),
                _ if settings.flag(&switch)? => Some(on),
                _ => off,
            };
            strongest = strongest.max(asked);
        }
        let mode = settings.choice(&SSL_MODE, &MODES)?.or(strongest);

        let is_strict =
            settings.choice(&SSL_ACCEPT, &[("strict", true), ("accept_invalid_certs", false)])?;
        match (is_strict, mode) {
            (Some(true), Some(Self::Disable)) => {
                Err(settings.invalid(&SSL_ACCEPT, "no value, as TLS is turned off"))
            }
            (Some(true), _) => Ok(Some(Self::VerifyFull)),
            // On MySQL, Prisma takes either value as a demand for TLS.
            (Some(false), None) if protocol == Protocol::MySql => Ok(Some(Self::Require)),
            _ => Ok(mode),
        }
    }

    /// `PGSSLMODE`, or else the default. The driver would take a misspelt value for `prefer`.
    fn from_variable(protocol: Protocol) -> Result<Self> {
        let Some(text) = protocol.variable("PGSSLMODE") else { return Ok(Self::Prefer) };
        Self::named(&text).ok_or_else(|| {
            let message = format!(
                "PGSSLMODE is {text:?}: expected disable, prefer, require, verify-ca or verify-full"
            );
            Error::new(ErrorKind::Config, message)
        })
    }

    fn named(text: &str) -> Option<Self> {
        MODES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim())).map(|(_, mode)| *mode)
    }
}
