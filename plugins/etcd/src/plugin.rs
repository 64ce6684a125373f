use std::time::Duration;

use rollkeep_api::{
    Access, Capabilities, Host, Origin, Plugin, Registry, Result, Setting, Settings, async_trait,
    link_plugin,
};
use rollkeep_ensemble::{Tls, check_account, describe_members, members, prepare_url};

use crate::{connection::AUTHORITY, session::EtcdSession};

const ENDPOINTS: Setting = Setting::new("endpoints");

/// The `etcd` back end.
struct EtcdPlugin;

link_plugin!(EtcdPlugin);

#[async_trait]
impl Plugin for EtcdPlugin {
    fn name(&self) -> &'static str {
        "etcd"
    }

    fn schemes(&self) -> &'static [&'static str] {
        &["etcd"]
    }

    fn capabilities(&self) -> Capabilities {
        // The leader looks for expired leases twice a second, and then has to commit their end.
        // A time to live is also rounded up to whole seconds, and to the shortest lease.
        Capabilities::default()
            .with_shortest_timeout(Duration::from_secs(2))
            .with_expiry_slack(Duration::from_secs(1))
            .with_ttl(Duration::from_secs(2))
            .with_history()
            .with_ending_other_sessions()
    }

    fn settings(&self) -> Vec<Setting> {
        vec![
            ENDPOINTS,
            AUTHORITY,
            Tls::ENABLED,
            Tls::AUTHORITIES,
            Tls::CHAIN,
            Tls::KEY,
            Setting::SESSION_TIMEOUT.with_aliases(&["ttl"]),
            Setting::new("retry-delay").ignored(),
            Setting::new("retry-max-delay").ignored(),
            Setting::new("retry-max-duration").ignored(),
            Setting::new("load-balancer-policy").ignored(),
        ]
    }

    fn prepare(&self, settings: &mut Settings) -> Result<()> {
        prepare_url(settings)?;
        describe_members(settings, &ENDPOINTS, &hosts(settings)?);
        let uses = |scheme| endpoints(settings).any(|(it, _)| it.eq_ignore_ascii_case(scheme));
        let (plain, secure) = (uses("http"), uses("https"));
        if plain && (secure || Tls::is_wanted(settings)?) {
            return Err(settings.invalid(&ENDPOINTS, "only https:// addresses, because TLS is on"));
        }
        if secure && !Tls::is_wanted(settings)? {
            settings.set(&Tls::ENABLED, "true", Origin::Derived(ENDPOINTS.name.into()));
        }
        check_account(settings)?;
        Tls::is_wanted(settings).map(drop)
    }

    async fn open(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        Ok(Box::new(EtcdSession::open(hosts(settings)?, settings, Access::ReadWrite).await?))
    }

    async fn open_read_only(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        Ok(Box::new(EtcdSession::open(hosts(settings)?, settings, Access::ReadOnly).await?))
    }
}

/// The scheme, perhaps empty, and the address of each item of `endpoints`; none if a URL is set.
fn endpoints(settings: &Settings) -> impl Iterator<Item = (&str, &str)> {
    let listed = settings.text(&ENDPOINTS).filter(|_| !settings.is_set(&Setting::URL));
    let items = listed.unwrap_or_default().split(',').map(|item| item.trim().trim_end_matches('/'));
    items.map(|item| item.split_once("://").unwrap_or(("", item)))
}

fn hosts(settings: &Settings) -> Result<Vec<Host>> {
    let is_known = |scheme: &str| ["", "http", "https"].contains(&&*scheme.to_ascii_lowercase());
    if !endpoints(settings).all(|(scheme, _)| is_known(scheme)) {
        return Err(settings.invalid(&ENDPOINTS, "http:// or https:// addresses"));
    }
    let addresses: Vec<&str> = endpoints(settings).map(|(_, address)| address).collect();
    members(settings, &ENDPOINTS, &addresses.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepared(values: &[(Setting, &str)]) -> Result<Settings> {
        let mut settings = Settings::new();
        values.iter().for_each(|(setting, text)| settings.set(setting, *text, Origin::Program));
        EtcdPlugin.prepare(&mut settings).map(|()| settings)
    }

    #[test]
    fn endpoints_are_read_with_or_without_a_scheme() {
        let settings = prepared(&[(ENDPOINTS, "HTTP://a:1/, b ,http://[::1]:3")]).unwrap();
        let hosts: Vec<_> = hosts(&settings).unwrap().iter().map(|it| it.address(2379)).collect();
        assert_eq!(hosts, ["a:1", "b:2379", "[::1]:3"]);
        assert!(!Tls::is_wanted(&settings).unwrap());
    }

    #[test]
    fn tls_is_never_dropped_silently() {
        assert!(Tls::is_wanted(&prepared(&[(ENDPOINTS, "https://a")]).unwrap()).unwrap());
        assert!(prepared(&[(ENDPOINTS, "https://a,http://b")]).is_err());
        assert!(prepared(&[(ENDPOINTS, "http://a"), (Tls::AUTHORITIES, "ca.pem")]).is_err());
    }
}
