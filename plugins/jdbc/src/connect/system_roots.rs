//! The authorities that the operating system trusts, for `sslrootcert=system`.

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::RootCertStore;

/// The system's authorities, as PEM. `SSL_CERT_FILE` and `SSL_CERT_DIR` replace them.
pub fn system_roots() -> Vec<u8> {
    let mut pem = String::new();
    for certificate in rustls_native_certs::load_native_certs().certs {
        // The driver would fail on a certificate that rustls cannot read.
        if RootCertStore::empty().add(certificate.clone()).is_ok() {
            let text = BASE64_STANDARD.encode(&certificate);
            pem.extend(["-----BEGIN CERTIFICATE-----\n", &text, "\n-----END CERTIFICATE-----\n"]);
        }
    }
    pem.into_bytes()
}
