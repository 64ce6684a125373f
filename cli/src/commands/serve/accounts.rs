//! Reads files of digest accounts. A line may hold a password by mistake, so no error quotes one.

use std::{fmt::Display, path::Path};

use rollkeep::api::Settings;
use rollkeep_gateway::Account;

use crate::error::{CliError, CliResult};

/// Reads one account from each line that is not blank or a `#` comment.
pub fn read(path: &Path) -> CliResult<Vec<Account>> {
    let bytes = Settings::read_file(path).map_err(|cause| unusable(path, cause))?;
    let text = str::from_utf8(&bytes).map_err(|_| unusable(path, "it is not UTF-8"))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let parse = |(line, number): (&str, usize)| {
        let malformed =
            format!("line {number} does not have the form user:base64(sha1(user:password))");
        line.parse().map_err(|_| unusable(path, malformed))
    };
    let lines = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let accounts = lines.map(parse).collect::<CliResult<Vec<_>>>()?;
    // With no account configured, the gateway would admit everyone.
    if accounts.is_empty() {
        return Err(unusable(path, "it has no account"));
    }
    Ok(accounts)
}

pub fn read_one(path: &Path) -> CliResult<Account> {
    let [account] =
        read(path)?.try_into().map_err(|_| unusable(path, "it must have only one account"))?;
    Ok(account)
}

fn unusable(path: &Path, reason: impl Display) -> CliError {
    CliError::usage(format_args!("cannot use the accounts in {}: {reason}", path.display()))
}
