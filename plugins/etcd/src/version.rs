//! Warns about the releases of etcd that can revoke live leases.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::time::timeout;

use crate::connection::Connection;

/// How long the question may delay a new session.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// The clusters that this process has warned about, by id and version.
static WARNED: Mutex<BTreeSet<(u64, String)>> = Mutex::new(BTreeSet::new());

/// Asks the member for its version. The account may lack the right to ask, which is no error.
pub(crate) async fn warn_of_lease_bug(connection: &Connection) {
    let mut maintenance = connection.client.maintenance_client();
    let Ok(Ok(status)) = timeout(LONGEST_WAIT, maintenance.status()).await else {
        tracing::debug!("etcd did not give its version");
        return;
    };
    let Some(release @ [major, minor, patch]) = parse(status.version()) else { return };
    let version = format!("{major}.{minor}.{patch}");
    let cluster = (status.header().map_or(0, |header| header.cluster_id()), version.clone());
    if has_lease_bug(release)
        && WARNED.lock().unwrap_or_else(PoisonError::into_inner).insert(cluster)
    {
        tracing::warn!(
            "etcd {version} can revoke live leases when its leader stalls, so another client can \
             get a lock before its holder notices: upgrade to 3.4.31, 3.5.13 or later"
        );
    }
}

/// Reads `3.5.16`, and `3.6.0-rc.1` as 3.6.0.
fn parse(version: &str) -> Option<[u32; 3]> {
    let mut numbers = version.split(['.', '-', '+']).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

fn has_lease_bug(release: [u32; 3]) -> bool {
    release < [3, 4, 31] || ([3, 5, 0]..[3, 5, 13]).contains(&release)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lease_bug_is_mended_in_3_4_31_and_3_5_13() {
        for version in ["3.3.27", "3.4.9", "3.4.30", "3.5.0-rc.1", "3.5.12"] {
            assert_eq!(parse(version).map(has_lease_bug), Some(true), "{version}");
        }
        for version in ["3.4.31", "3.4.100", "3.5.13", "3.6.0", "4.0.0"] {
            assert_eq!(parse(version).map(has_lease_bug), Some(false), "{version}");
        }
        assert_eq!(parse("3.5"), None);
    }
}
