//! Reads the gateway's certificates.

use std::{path::Path, sync::Arc};

use rollkeep::{Error, ErrorKind, Result, api::Settings};
use rustls::{
    RootCertStore, ServerConfig,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

use crate::config::GatewayConfig;

/// Returns `None` if the configuration does not ask for TLS.
pub(super) fn acceptor(config: &GatewayConfig) -> Result<Option<TlsAcceptor>> {
    let Some(files) = &config.tls else { return Ok(None) };
    let provider = Arc::new(aws_lc_rs::default_provider());
    let clients = match &config.tls_client_ca {
        Some(file) => {
            let mut roots = RootCertStore::empty();
            for certificate in certificates(file)? {
                roots.add(certificate).map_err(|cause| unusable(file, cause))?;
            }
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .map_err(|cause| unusable(file, cause))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let chain = certificates(&files.certificate)?;
    // The parser's own errors can quote a line of the file, which is secret.
    let key = PrivateKeyDer::from_pem_slice(&read(&files.key)?)
        .map_err(|_| unusable(&files.key, "it has no unencrypted private key in PEM format"))?;
    let server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|it| it.with_client_cert_verifier(clients).with_single_cert(chain, key))
        .map_err(|cause| unusable(&files.key, cause))?;
    Ok(Some(Arc::new(server).into()))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(&read(file)?)
        .collect::<Result<_, _>>()
        .map_err(|cause| unusable(file, cause))?;
    if all.is_empty() {
        return Err(unusable(file, "it has no certificate in PEM format"));
    }
    Ok(all)
}

/// Refuses a file above 1 MiB, because a wrong path may name a device that never ends.
fn read(file: &Path) -> Result<Vec<u8>> {
    Settings::read_file(file).map_err(|cause| unusable(file, cause))
}

fn unusable(file: &Path, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format!("cannot use {} for TLS: {cause}", file.display()))
}
