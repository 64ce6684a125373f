//! The account that a session is opened with.

use rollkeep_api::{Result, Setting, Settings};

/// Fails if a password is set without a user, because that password would never be sent.
pub fn check_account(settings: &Settings) -> Result<()> {
    let has_password =
        settings.text(&Setting::PASSWORD).is_some_and(|password| !password.is_empty())
            || settings.is_set(&Setting::PASSWORD_FILE);
    if has_password && !settings.is_set(&Setting::USER) {
        return Err(settings.invalid(&Setting::USER, "a user, because a password is set"));
    }
    Ok(())
}
