//! Finds out why a member cannot be reached. Both drivers hide the cause: a refused connection and
//! an untrusted certificate look alike, though only one of them is worth trying again.

use std::{io, sync::Arc, time::Duration};

use rollkeep_api::{Error, ErrorKind, Host};
use rustls::{RootCertStore, pki_types::ServerName};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::tls::{Tls, builder};

/// In TLS 1.3, a server refuses the client's certificate only after the handshake has ended.
const REFUSAL_WAIT: Duration = Duration::from_millis(500);
/// How long a member has to show whether its port is for TLS.
const GREETING_WAIT: Duration = Duration::from_secs(1);
/// The first byte of a TLS record that holds an alert.
const TLS_ALERT: u8 = 21;

/// What is wrong below the store's own protocol, if anything.
pub(crate) async fn diagnose(
    member: &Host,
    address: &str,
    tls: Option<&Tls>,
    greeting: &[u8],
) -> Option<Error> {
    let cause = match probe(member, address, tls).await {
        Err(cause) => cause,
        Ok(()) if tls.is_some() => return None,
        Ok(()) => {
            let check = timeout(GREETING_WAIT, accepts_only_tls(member, address, greeting));
            return matches!(check.await, Ok(Ok(true))).then(|| {
                let message = format!(
                    "{address} expects TLS: set cert-file to the certificate of the server's \
                     authority, or connect to a port without TLS"
                );
                Error::new(ErrorKind::Config, message)
            });
        }
    };
    let (kind, what) = match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => {
            (ErrorKind::Denied, format!("the certificate of {address} is not accepted"))
        }
        Some(rustls::Error::AlertReceived(_)) => (
            ErrorKind::Denied,
            format!("{address} refused the TLS connection: check the client's certificate"),
        ),
        Some(_) => (ErrorKind::Config, format!("{address} does not use TLS on that port")),
        None if tls.is_some() => (ErrorKind::Unavailable, format!("cannot reach {address} by TLS")),
        None => (ErrorKind::Unavailable, format!("cannot reach {address}")),
    };
    Some(Error::new(kind, what).with_source(cause))
}

async fn probe(member: &Host, address: &str, tls: Option<&Tls>) -> io::Result<()> {
    let stream = TcpStream::connect(address).await?;
    let Some(tls) = tls else { return Ok(()) };
    let name = ServerName::try_from(tls.name_of(member).to_owned()).map_err(io::Error::other)?;
    let mut stream = TlsConnector::from(tls.config.clone()).connect(name, stream).await?;
    timeout(REFUSAL_WAIT, stream.read(&mut [0])).await.unwrap_or(Ok(0)).map(drop)
}

/// A port may take both TLS and plain text, so the greeting has to fail and a handshake to start.
async fn accepts_only_tls(member: &Host, address: &str, greeting: &[u8]) -> io::Result<bool> {
    let mut plain = TcpStream::connect(address).await?;
    plain.write_all(greeting).await?;
    if plain.read_u8().await.is_ok_and(|first| first != TLS_ALERT) {
        return Ok(false);
    }
    // No authority is trusted, so the handshake ends at the server's certificate.
    let config = builder().map_err(io::Error::other)?;
    let config = config.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
    let name = ServerName::try_from(member.name.clone()).map_err(io::Error::other)?;
    let stream = TcpStream::connect(address).await?;
    let failure = TlsConnector::from(Arc::new(config)).connect(name, stream).await.err();
    let cause = failure.as_ref().and_then(|it| it.get_ref()?.downcast_ref());
    Ok(matches!(
        cause,
        Some(rustls::Error::InvalidCertificate(_) | rustls::Error::AlertReceived(_))
    ))
}
