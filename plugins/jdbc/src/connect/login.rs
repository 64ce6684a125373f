//! Explains the logins that the drivers cannot do. Trying again never helps with these.

/// rustls reads a certificate's key even where nothing is verified, and reads only version 3.
const OLD_CERTIFICATE: &str = "UnsupportedCertVersion";

/// The cause of a failed login, if `error` means that the driver lacks something.
pub(crate) fn lacking(
    error: &sqlx::Error,
    missing_method: fn(&str) -> Option<&str>,
    known_methods: &str,
) -> Option<String> {
    match error {
        sqlx::Error::Protocol(message) => missing_method(message).map(|method| {
            format!(
                "the server asks for the login method {}, which the driver lacks: use an account \
                 that logs in with {}",
                method.escape_debug(),
                known_methods
            )
        }),
        sqlx::Error::Io(cause) if cause.to_string().contains(OLD_CERTIFICATE) => Some(
            "the server's certificate is of X.509 version 1, which the TLS library cannot read in \
             any sslmode: give the server a version 3 certificate, as `openssl req -x509 -addext \
             subjectAltName=DNS:HOST` makes, or set sslmode=disable if plain text is acceptable"
                .to_owned(),
        ),
        sqlx::Error::Tls(cause) if cause.to_string().contains(OLD_CERTIFICATE) => Some(
            "a certificate in the client's files is of X.509 version 1, which the TLS library \
             cannot read: have a version 3 certificate issued"
                .to_owned(),
        ),
        _ => None,
    }
}
