//! What the ZooKeeper back end and the gateway's copy commands must agree on.

use rollkeep_api::{Error, ErrorKind, Result, Setting, Settings};
use zookeeper_client::TlsOptions;

use crate::tls::Tls;

/// The port of a host that is given without one.
pub const DEFAULT_PORT: u16 = 2181;

/// The account to log in with, as `user:password`.
pub const DIGEST: Setting = Setting::new("digest").with_aliases(&["zookeeper.digest"]).secret();

/// The start of an ACL entry that records a znode's time to live, which the server does not report.
/// The milliseconds and `:none` follow. No password hashes to that, so the entry grants nothing.
pub const TTL_MARK: &str = "rollkeep-ttl-";

/// Returns `user:password`, if the settings name an account. It reads a password file on each call.
pub fn digest(settings: &Settings) -> Result<Option<String>> {
    if let Some(digest) = settings.text(&DIGEST) {
        return Ok(Some(digest.to_owned()));
    }
    let Some(user) = settings.text(&Setting::USER) else { return Ok(None) };
    Ok(Some(format!("{user}:{}", settings.password()?.unwrap_or_default())))
}

/// Converts the TLS files to the form that the driver takes.
pub fn tls_options(tls: &Tls) -> Result<TlsOptions> {
    let trusting = TlsOptions::new().with_pem_ca(tls.authorities.as_deref().unwrap_or_default());
    let options = trusting.and_then(|options| match &tls.identity {
        Some((chain, key)) => options.with_pem_identity(chain, key),
        None => Ok(options),
    });
    options.map_err(|cause| {
        Error::new(ErrorKind::Config, "cannot use the TLS files").with_source(cause)
    })
}
