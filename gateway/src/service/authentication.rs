//! Answers `auth` requests, and decides who is admitted.

use crate::{
    config::GatewayConfig,
    tree::{Account, Identities},
    wire::ErrorCode,
};

/// These bound the memory of a connection, and the size of an ACL that says `auth`.
const MAX_ACCOUNTS: usize = 32;
const MAX_USER_BYTES: usize = 256;

/// Adds an identity. As in ZooKeeper, any digest credentials are accepted, and a wrong password
/// simply gives an identity that no ACL names. Only a configured user's password can be wrong.
pub(super) fn authenticate(
    config: &GatewayConfig,
    identities: &mut Identities,
    scheme: &str,
    secret: &[u8],
) -> Result<(), ErrorCode> {
    match scheme {
        "ip" => return Ok(()),
        "digest" => {}
        _ => return Err(ErrorCode::AuthFailed),
    }
    let account = Account::from_credentials(&String::from_utf8_lossy(secret));
    if identities.accounts.contains(&account) {
        return Ok(());
    }
    let is_super = config.super_account.as_ref() == Some(&account);
    let has_wrong_password = !is_super
        && !config.accounts.contains(&account)
        && config.accounts.iter().any(|configured| configured.user() == account.user());
    if has_wrong_password
        || identities.accounts.len() >= MAX_ACCOUNTS
        || account.user().len() > MAX_USER_BYTES
    {
        return Err(ErrorCode::AuthFailed);
    }
    identities.is_super |= is_super;
    identities.accounts.push(account);
    Ok(())
}

pub(super) fn is_admitted(config: &GatewayConfig, identities: &Identities) -> bool {
    config.accounts.is_empty()
        || identities.is_super
        || identities.accounts.iter().any(|account| config.accounts.contains(account))
}
