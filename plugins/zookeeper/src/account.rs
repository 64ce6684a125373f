//! The account that a session logs in with.

use rollkeep_api::{Result, Setting, Settings};

pub(crate) const DIGEST: Setting =
    Setting::new("digest").with_aliases(&["zookeeper.digest"]).secret();

/// `user:password` as it is now, if there is an account.
pub(crate) fn digest(settings: &Settings) -> Result<Option<String>> {
    if let Some(digest) = settings.text(&DIGEST) {
        return Ok(Some(digest.to_owned()));
    }
    let Some(user) = settings.text(&Setting::USER) else { return Ok(None) };
    Ok(Some(format!("{user}:{}", settings.password()?.unwrap_or_default())))
}
