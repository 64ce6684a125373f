use std::{fmt, fs::File, io::Read, sync::Arc};

use rollkeep_api::{Error, ErrorKind, Host, Result, Setting, Settings};
use rustls::{
    ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

/// The largest PEM file. A bundle of all public authorities is about a twentieth of this.
const FILE_BYTES: usize = 4 << 20;

/// The content of the TLS files. They are read again for each connection, so that they can be
/// replaced while the client runs.
#[derive(Clone)]
pub struct Tls {
    /// The trusted authorities, as PEM; `None` for the system's.
    pub authorities: Option<String>,
    /// The client's certificate chain and its key, as PEM.
    pub identity: Option<(String, String)>,
    /// The name that every member's certificate must have, in place of its host's.
    pub server_name: Option<String>,
    pub(crate) config: Arc<ClientConfig>,
}

impl Tls {
    /// Turns TLS on even if no certificate file is set.
    pub const ENABLED: Setting = Setting::new("tls");
    /// The file of the trusted authorities.
    pub const AUTHORITIES: Setting = Setting::new("cert-file");
    /// The file of the client's certificate chain.
    pub const CHAIN: Setting = Setting::new("key-cert-chain-file");
    /// The file of the client's private key.
    pub const KEY: Setting = Setting::new("key-file");

    /// Whether the settings turn TLS on. Fails if they contradict each other.
    pub fn is_wanted(settings: &Settings) -> Result<bool> {
        for (given, other) in [(Self::CHAIN, Self::KEY), (Self::KEY, Self::CHAIN)] {
            if settings.is_set(&given) && !settings.is_set(&other) {
                return Err(
                    settings.invalid(&other, &format!("a file, because {} is set", given.name))
                );
            }
        }
        let has_files = settings.is_set(&Self::AUTHORITIES) || settings.is_set(&Self::KEY);
        let enabled = settings.flag(&Self::ENABLED)?;
        if has_files && !enabled && settings.is_set(&Self::ENABLED) {
            return Err(settings.invalid(&Self::ENABLED, "true, because certificate files are set"));
        }
        Ok(enabled || has_files)
    }

    /// Reads and checks the files; `None` if the settings do not ask for TLS.
    pub fn load(settings: &Settings) -> Result<Option<Self>> {
        if !Self::is_wanted(settings)? {
            return Ok(None);
        }
        // The drivers use the process's default, and panic when there are two to choose from.
        let _ = aws_lc_rs::default_provider().install_default();
        let authorities = read(settings, &Self::AUTHORITIES)?;
        let identity = read(settings, &Self::CHAIN)?.zip(read(settings, &Self::KEY)?);

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &authorities {
            Some(pem) => certificates(settings, &Self::AUTHORITIES, pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = builder()?.with_root_certificates(roots);
        let config = match &identity {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
                    .map_err(|_| settings.invalid(&Self::KEY, "an unencrypted PEM private key"))?;
                let chain = certificates(settings, &Self::CHAIN, chain)?;
                builder.with_client_auth_cert(chain, key).map_err(|cause| {
                    let message = "key-file is not the key of key-cert-chain-file";
                    Error::new(ErrorKind::Config, message).with_source(cause)
                })?
            }
        };
        Ok(Some(Self { authorities, identity, server_name: None, config: Arc::new(config) }))
    }

    /// The name that this member's certificate must have.
    pub fn name_of<'a>(&'a self, member: &'a Host) -> &'a str {
        self.server_name.as_deref().unwrap_or(&member.name)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("server_name", &self.server_name).finish_non_exhaustive()
    }
}

pub(crate) fn builder() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>> {
    ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::new(ErrorKind::Config, "cannot use TLS").with_source(cause))
}

fn read(settings: &Settings, setting: &Setting) -> Result<Option<String>> {
    let Some(path) = settings.text(setting) else { return Ok(None) };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| settings.invalid(setting, "a readable PEM file").with_source(cause))?;
    if bytes.len() > FILE_BYTES {
        return Err(settings.invalid(setting, "a PEM file of at most 4 MiB"));
    }
    Ok(Some(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}

fn certificates(
    settings: &Settings,
    setting: &Setting,
    pem: &str,
) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let found = found.ok().filter(|certificates| !certificates.is_empty());
    found.ok_or_else(|| settings.invalid(setting, "a file of PEM certificates"))
}
