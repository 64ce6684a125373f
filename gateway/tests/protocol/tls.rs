//! A port that speaks TLS, with and without client certificates.

use std::{fs, sync::Arc};

use anyhow::{Result, ensure};
use rollkeep_gateway::{Gateway, GatewayConfig};
use rollkeep_test_servers::{Authority, Identity};
use rustls::{
    ClientConfig, RootCertStore, SupportedProtocolVersion,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    version::{TLS12, TLS13},
};
use tempfile::TempDir;

use crate::{
    client::{Connection, Hello, Request, Session, framed},
    running::{LONG, Running, config},
};

trials![
    sessions_and_words_work_over_tls_1_2_and_1_3,
    a_client_without_tls_gets_no_session,
    only_a_certificate_of_the_configured_authority_is_admitted,
    an_unusable_certificate_or_key_is_refused_at_the_start,
];

fn sessions_and_words_work_over_tls_1_2_and_1_3() -> Result<()> {
    let files = Files::new()?;
    let gateway = Running::start(files.config())?;
    for version in [&TLS12, &TLS13] {
        let mut session =
            Session::over(files.connect(&gateway, version, None)?, &Hello::new(LONG))?;
        // This takes many TLS records in each direction.
        let value = vec![7; 900_000];
        session.ok(Request::set("/", value.clone()))?;
        assert!(session.data("/")? == value);
        assert_eq!(files.connect(&gateway, version, None)?.ask("ruok")?, "imok");
    }
    Ok(())
}

fn a_client_without_tls_gets_no_session() -> Result<()> {
    let files = Files::new()?;
    let gateway = Running::start(files.config())?;
    let mut plain = gateway.connect()?;
    plain.write(&framed(&Hello::new(LONG).encode()))?;
    const TLS_ALERT: u8 = 21;
    assert!(matches!(plain.rest()?.first(), None | Some(&TLS_ALERT)));

    Session::over(files.connect(&gateway, &TLS13, None)?, &Hello::new(LONG)).map(drop)
}

fn only_a_certificate_of_the_configured_authority_is_admitted() -> Result<()> {
    let (files, clients) = (Files::new()?, Authority::new("clients")?);
    let authority_file = files.folder.path().join("clients.pem");
    fs::write(&authority_file, clients.certificate())?;
    let gateway = Running::start(files.config().tls_client_ca(authority_file))?;

    let member = clients.issue("member", &[])?;
    let stranger = Authority::new("clients")?.issue("member", &[])?;
    for version in [&TLS12, &TLS13] {
        for identity in [None, Some(&stranger)] {
            // The refusal is an alert, unless the connection is reset first.
            match files.connect(&gateway, version, identity)?.greet(&Hello::new(LONG)) {
                Ok(grant) => assert_eq!(grant, None),
                Err(error) => ensure!(format!("{error:#}").contains("fatal alert"), error),
            }
        }
        let connection = files.connect(&gateway, version, Some(&member))?;
        Session::over(connection, &Hello::new(LONG))?.ok(Request::set("/", "x"))?;
    }
    Ok(())
}

fn an_unusable_certificate_or_key_is_refused_at_the_start() -> Result<()> {
    let files = Files::new()?;
    let [certificate, key, missing, empty, other_key] =
        ["certificate.pem", "key.pem", "missing.pem", "empty.pem", "other.pem"]
            .map(|name| files.folder.path().join(name));
    fs::write(&empty, "")?;
    fs::write(&other_key, files.authority.issue("other", &[])?.key)?;

    let runtime = tokio::runtime::Runtime::new()?;
    for (case, config) in [
        ("a missing certificate", config().tls(&missing, &key)),
        ("an empty certificate", config().tls(&empty, &key)),
        ("an empty key", config().tls(&certificate, &empty)),
        ("another certificate's key", config().tls(&certificate, &other_key)),
        ("an empty authority", files.config().tls_client_ca(&empty)),
        ("an authority without TLS", config().tls_client_ca(&certificate)),
    ] {
        ensure!(runtime.block_on(Gateway::bind(config)).is_err(), "{case} was accepted");
    }
    Ok(())
}

/// The gateway's certificate and key.
struct Files {
    authority: Authority,
    folder: TempDir,
}

impl Files {
    fn new() -> Result<Self> {
        let (authority, folder) = (Authority::new("servers")?, TempDir::new()?);
        let identity = authority.issue("gateway", &["127.0.0.1"])?;
        fs::write(folder.path().join("certificate.pem"), identity.certificate)?;
        fs::write(folder.path().join("key.pem"), identity.key)?;
        Ok(Self { authority, folder })
    }

    fn config(&self) -> GatewayConfig {
        let folder = self.folder.path();
        config().tls(folder.join("certificate.pem"), folder.join("key.pem"))
    }

    fn connect(
        &self,
        gateway: &Running,
        version: &'static SupportedProtocolVersion,
        identity: Option<&Identity>,
    ) -> Result<Connection> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.authority.certificate().as_bytes())?)?;
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_protocol_versions(&[version])?
            .with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(Identity { certificate, key }) => builder.with_client_auth_cert(
                vec![CertificateDer::from_pem_slice(certificate.as_bytes())?],
                PrivateKeyDer::from_pem_slice(key.as_bytes())?,
            )?,
        };
        Connection::tls(gateway.address, config)
    }
}
