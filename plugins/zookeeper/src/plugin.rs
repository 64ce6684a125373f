use std::time::Duration;

use rollkeep_api::{
    Access, Capabilities, Host, Origin, Plugin, Registry, Result, Setting, Settings, async_trait,
    link_plugin,
};
use rollkeep_ensemble::{
    Tls, check_account, describe_members, members, prepare_url, zookeeper::DIGEST,
};

use crate::{
    account::{self, READER_DIGESTS},
    session::ZooKeeperSession,
};

const CONNECT_STRING: Setting = Setting::new("zookeeper.connect-string");

/// The `zookeeper` back end.
struct ZooKeeperPlugin;

link_plugin!(ZooKeeperPlugin);

#[async_trait]
impl Plugin for ZooKeeperPlugin {
    fn name(&self) -> &'static str {
        "zookeeper"
    }

    fn schemes(&self) -> &'static [&'static str] {
        &["zookeeper", "zk"]
    }

    fn capabilities(&self) -> Capabilities {
        // A server with the usual tick of 2 s rounds expiry up to a tick. It raises a timeout to
        // two ticks and says so, which makes a short one safe to ask for.
        // By default it looks for expired TTL nodes once a minute.
        Capabilities::default()
            .with_merged_changes()
            .with_expiry_slack(Duration::from_secs(2))
            .with_ttl(Duration::from_secs(60))
    }

    fn settings(&self) -> Vec<Setting> {
        vec![
            CONNECT_STRING,
            DIGEST,
            READER_DIGESTS,
            Tls::ENABLED.with_aliases(&["zookeeper.tls"]),
            Tls::AUTHORITIES.with_aliases(&["zookeeper.cert-file"]),
            Tls::CHAIN.with_aliases(&["zookeeper.key-cert-chain-file"]),
            Tls::KEY.with_aliases(&["zookeeper.key-file"]),
            Setting::NAMESPACE.with_aliases(&["zookeeper.namespace"]),
            Setting::SESSION_TIMEOUT.with_aliases(&["zookeeper.session-timeout"]),
            Setting::CONNECTION_TIMEOUT.with_aliases(&["zookeeper.connection-timeout"]),
            Setting::new("zookeeper.block-until-connected").ignored(),
            Setting::new("zookeeper.retry-policy.base-sleep-time").ignored(),
            Setting::new("zookeeper.retry-policy.max-sleep").ignored(),
            Setting::new("zookeeper.retry-policy.max-retries").ignored(),
        ]
    }

    fn prepare(&self, settings: &mut Settings) -> Result<()> {
        prepare_url(settings)?;
        fold_chroot(settings)?;
        describe_members(settings, &CONNECT_STRING, &hosts(settings)?);
        if Tls::is_wanted(settings)? && !settings.is_set(&Tls::AUTHORITIES) {
            return Err(settings.invalid(
                &Tls::AUTHORITIES,
                "a file with the certificate of the server's authority, because TLS is on",
            ));
        }
        account::readers(settings)?;
        match settings.text(&DIGEST) {
            Some(digest) if digest.contains(':') => Ok(()),
            Some(_) => Err(settings.invalid(&DIGEST, "user:password")),
            None => check_account(settings),
        }
    }

    async fn open(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        Ok(Box::new(ZooKeeperSession::open(hosts(settings)?, settings, Access::ReadWrite).await?))
    }

    async fn open_read_only(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        Ok(Box::new(ZooKeeperSession::open(hosts(settings)?, settings, Access::ReadOnly).await?))
    }
}

fn hosts(settings: &Settings) -> Result<Vec<Host>> {
    members(settings, &CONNECT_STRING, settings.text(&CONNECT_STRING).unwrap_or_default())
}

/// Moves the path of `h1:2181/path` in front of the namespace, where Curator would put the keys.
fn fold_chroot(settings: &mut Settings) -> Result<()> {
    let listed = settings.text(&CONNECT_STRING).filter(|_| !settings.is_set(&Setting::URL));
    let Some((hosts, chroot)) = listed.and_then(|text| text.split_once('/')) else { return Ok(()) };
    if hosts.ends_with(':') || chroot.contains(',') {
        return Err(settings.invalid(&CONNECT_STRING, "h1:2181,h2:2181, and perhaps one /path"));
    }
    let (hosts, namespace) =
        (hosts.to_owned(), format!("/{chroot}{}", settings.namespace()?.root()));
    settings.set(&CONNECT_STRING, hosts, settings.origin(&CONNECT_STRING).clone());
    settings.set(&Setting::NAMESPACE, namespace, Origin::Derived(CONNECT_STRING.name.into()));
    settings.namespace().map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_without_a_user_is_refused_before_connecting() {
        let mut settings = Settings::new();
        settings.set(&CONNECT_STRING, "a:1", Origin::Program);
        settings.set(&Setting::PASSWORD, "secret", Origin::Program);
        let error = ZooKeeperPlugin.prepare(&mut settings).unwrap_err();
        assert!(error.to_string().contains("registry.user"), "{error}");
    }

    #[test]
    fn a_chroot_comes_before_the_namespace() {
        let mut settings = Settings::new();
        settings.set(&CONNECT_STRING, "a:1, b/shared", Origin::Program);
        settings.set(&Setting::NAMESPACE, "prod", Origin::Program);
        for _ in 0..2 {
            ZooKeeperPlugin.prepare(&mut settings).unwrap();
            assert_eq!(*settings.namespace().unwrap().root(), "/shared/prod");
            assert_eq!(hosts(&settings).unwrap().len(), 2);
        }
    }
}
