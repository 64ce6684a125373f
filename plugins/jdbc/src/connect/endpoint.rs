//! Where a database server is, and the account that connects to it.

use rollkeep_api::{Origin, Result, Setting, Settings, StoreUrl, sql_url::normalized};

use crate::{
    connect::{
        address::{DatabaseAddress, Protocol},
        failure::{Failure, Fault},
        tls_settings::{SYSTEM, Tls},
    },
    settings::{SSL_ACCEPT, SSL_CERT, SSL_KEY, SSL_ROOT_CERT, TLS},
};

/// The servers, database and account that a URL and the settings beside it name.
#[derive(Debug, Clone)]
pub struct Endpoint {
    /// The servers and the database.
    pub address: DatabaseAddress,
    /// How connections are secured.
    pub tls: Tls,
    /// The URL that it was read from.
    pub url: StoreUrl,
    protocol: Protocol,
    source_of_hosts: Origin,
    settings: Settings,
}

impl Endpoint {
    /// The endpoint of the store's URL.
    pub fn read(settings: &Settings, url: StoreUrl, protocol: Protocol) -> Result<Self> {
        Self::checked(settings.clone(), url, &Setting::URL, protocol)
    }

    /// The endpoint of a second URL, if `setting` has one. It inherits from this endpoint whatever
    /// that URL leaves out.
    pub fn beside(&self, setting: &Setting) -> Result<Option<Self>> {
        let Some(text) = self.settings.text(setting) else { return Ok(None) };
        let url =
            StoreUrl::parse(text).map_err(|why| self.settings.invalid(setting, why.expected()))?;
        let account = [("user", url.user()), ("password", url.password())];
        let account = account.into_iter().filter_map(|(name, text)| Some((name, text?)));
        let given: Vec<_> = account.chain(url.parameters()).collect();
        let own = |known: &Setting| given.iter().rev().find(|(name, _)| is_named(known, name));

        // A value in the second URL overrides the inherited settings of its group.
        let mut settings = Settings::new();
        for (group, inherited) in [
            (&[Setting::USER][..], &[Setting::USER][..]),
            (&[Setting::PASSWORD], &[Setting::PASSWORD, Setting::PASSWORD_FILE]),
            (&TLS[..], &TLS[..]),
        ] {
            let is_overridden = group.iter().any(|known| own(known).is_some());
            for known in inherited {
                let is_kept = !is_overridden || [SSL_ROOT_CERT, SSL_CERT, SSL_KEY].contains(known);
                if let Some((_, text)) = own(known) {
                    settings.set(known, *text, Origin::Derived(setting.name.to_owned()));
                } else if let Some(text) = self.settings.text(known).filter(|_| is_kept) {
                    settings.set(known, text, self.settings.origin(known).clone());
                }
            }
        }
        settings.set(setting, text, self.settings.origin(setting).clone());
        Self::checked(settings, url, setting, self.protocol).map(Some)
    }

    /// The endpoint that release 0.1.0 made of the same settings. `None` if it could not connect
    /// with them.
    pub fn former(&self) -> Option<Self> {
        let was_refused = *self.settings.origin(&SSL_ACCEPT) == Origin::Url
            || self.settings.text(&SSL_ROOT_CERT) == Some(SYSTEM);
        let address = DatabaseAddress::without_parameters(&self.url, self.protocol)
            .filter(|_| !was_refused)?;
        Some(Self { address, ..self.clone() })
    }

    /// Records the servers and the database, so that they can be shown.
    pub fn describe(&self, settings: &mut Settings) {
        let hosts = self.address.hosts().join(",");
        settings.set(&Setting::EFFECTIVE_HOST, hosts, self.source_of_hosts.clone());
        settings.set(&Setting::EFFECTIVE_DATABASE, &self.address.database, Origin::Url);
    }

    /// The account's name, if one is set.
    pub fn user(&self) -> Option<&str> {
        self.settings.text(&Setting::USER)
    }

    /// The password as it is now.
    pub fn password(&self) -> Result<Option<String>, Failure> {
        self.settings.password().map_err(|cause| Failure::new(Fault::Config, cause))
    }

    /// Makes sure that the files of certificates can be read, and are not too large.
    pub fn check_files(&self) -> Result<(), Failure> {
        self.tls
            .check_files(&self.settings, self.protocol)
            .map_err(|it| Failure::new(Fault::Config, it))
    }

    fn checked(
        settings: Settings,
        url: StoreUrl,
        source: &Setting,
        protocol: Protocol,
    ) -> Result<Self> {
        let (address, source_of_hosts) = DatabaseAddress::read(&url, protocol)
            .map_err(|expected| settings.invalid(source, &expected))?;
        let tls = Tls::read(&settings, &url, protocol)?;
        Ok(Self { address, tls, url, protocol, source_of_hosts, settings })
    }
}

fn is_named(setting: &Setting, name: &str) -> bool {
    setting.aliases.iter().chain([&setting.name]).any(|known| normalized(known) == normalized(name))
}
