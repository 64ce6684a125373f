//! Reads the addresses of the members, from the URL or from one of the back end's settings.

use rollkeep_api::{Host, Origin, Result, Setting, Settings};

use crate::tls::Tls;

/// Returns the URL's hosts. If there is no URL, it parses `listed`, which is the text of `setting`.
pub fn members(settings: &Settings, setting: &Setting, listed: &str) -> Result<Vec<Host>> {
    let (setting, hosts) = match settings.url()? {
        Some(url) => (&Setting::URL, url.hosts().to_vec()),
        None => (setting, Host::parse_list(listed).unwrap_or_default()),
    };
    if hosts.is_empty() {
        return Err(settings.invalid(setting, "one or more host:port, with commas between them"));
    }
    Ok(hosts)
}

/// Records the [`members`], so that they can be shown. `setting` lists them if there is no URL.
pub fn describe_members(settings: &mut Settings, setting: &Setting, members: &[Host]) {
    let has_url = settings.is_set(&Setting::URL);
    let origin = if has_url { Origin::Url } else { settings.origin(setting).clone() };
    let hosts: Vec<String> = members.iter().map(Host::to_string).collect();
    settings.set(&Setting::EFFECTIVE_HOST, hosts.join(","), origin);
}

/// Uses the URL's path as the namespace, unless a source with the same or a higher priority sets
/// one. It also turns TLS on if the hosts start with `https://`.
pub fn prepare_url(settings: &mut Settings) -> Result<()> {
    let Some(url) = settings.url()? else { return Ok(()) };
    match url.qualifier() {
        Some("https") if !settings.is_set(&Tls::ENABLED) => {
            settings.set(&Tls::ENABLED, "true", Origin::Url);
        }
        Some("https") if !Tls::is_wanted(settings)? => {
            return Err(settings.invalid(&Tls::ENABLED, "true, because the URL has https://"));
        }
        Some("http") if Tls::is_wanted(settings)? => {
            return Err(
                settings.invalid(&Setting::URL, "https://, because other settings turn TLS on")
            );
        }
        _ => {}
    }
    let path = url.path().strip_prefix('/').unwrap_or_default();
    if !path.is_empty() && settings.yields_to_url(&Setting::NAMESPACE) {
        settings.set(&Setting::NAMESPACE, path, Origin::Url);
    }
    settings.namespace().map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prepared(url: &str, namespace: Option<Origin>) -> Result<String> {
        let mut settings = Settings::new();
        settings.set(&Setting::URL, url, Origin::Variable("REGISTRY_URL".into()));
        if let Some(origin) = namespace {
            settings.set(&Setting::NAMESPACE, "named", origin);
        }
        prepare_url(&mut settings)?;
        Ok(settings.namespace()?.to_string())
    }

    #[test]
    fn the_stronger_source_gives_the_namespace() {
        let file = || Some(Origin::File("app.yml".into()));
        assert_eq!(prepared("etcd://h/a/b", None).unwrap(), "a/b");
        assert_eq!(prepared("etcd://h//a", None).unwrap(), "/a");
        assert_eq!(prepared("etcd://h/a", file()).unwrap(), "a");
        assert_eq!(prepared("etcd://h/", file()).unwrap(), "named");
        assert_eq!(prepared("etcd://h/a", Some(Origin::Program)).unwrap(), "named");
    }
}
