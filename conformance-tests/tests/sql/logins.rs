//! Servers that ask for something at login that the driver cannot do.

use anyhow::Result;
use rollkeep::ErrorKind;
use rollkeep_test_servers::{Identity, Kind, PASSWORD, Setup, Trial, USER};

use crate::{
    MARIADB, MYSQLS, POSTGRES, SERVERS,
    checks::{refuses, works},
    site::Site,
};

pub fn tests() -> Vec<Trial> {
    crate::tests![
        ed25519_is_named: MARIADB,
        gssapi_is_named: POSTGRES,
        an_expired_password_is_a_refusal: MYSQLS,
        a_version_1_certificate_is_named: SERVERS,
    ]
}

async fn ed25519_is_named(kind: Kind) -> Result<()> {
    let site = Site::on(Setup::new(kind)?.option("plugin-load-add", "auth_ed25519"))?;
    site.sql(&format!("ALTER USER {USER} IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}')"))
        .await?;
    refuses(site.config(), ErrorKind::Denied, "login method client_ed25519").await
}

async fn gssapi_is_named(kind: Kind) -> Result<()> {
    let setup = Setup::new(kind)?;
    let access = setup.sandbox().write("hba.conf", "host all all 127.0.0.0/8 gss")?;
    let site = Site::on(setup.option("hba_file", access.display()))?;
    refuses(site.config(), ErrorKind::Denied, "login method GSSAPI").await
}

async fn an_expired_password_is_a_refusal(kind: Kind) -> Result<()> {
    let site = Site::new(kind).await?;
    let name = &site.database;
    site.sql(&format!(
        "CREATE USER {name} IDENTIFIED BY '{PASSWORD}' PASSWORD EXPIRE; \
         GRANT ALL ON {name}.* TO {name}"
    ))
    .await?;
    refuses(site.config().set("user", name), ErrorKind::Denied, "").await
}

async fn a_version_1_certificate_is_named(kind: Kind) -> Result<()> {
    let (identity, setup) = (Identity::version_1("db")?, Setup::new(kind)?);
    let certificate = setup.sandbox().write("db.pem", &identity.certificate)?;
    let key = setup.sandbox().write("db.key", &identity.key)?;
    let (setup, [certificate_option, key_option]) = match kind {
        Kind::Postgres => (setup.option("ssl", "on"), ["ssl_cert_file", "ssl_key_file"]),
        _ => (setup, ["ssl-cert", "ssl-key"]),
    };
    let setup = setup.option(certificate_option, certificate.display());
    let site = Site::on(setup.option(key_option, key.display()))?;

    // The server takes plain text too, so a client that fell back to it would connect.
    let with_mode = |mode| site.config().set("ssl-mode", mode);
    for config in [site.config(), with_mode("prefer"), with_mode("require")] {
        refuses(config.clone(), ErrorKind::Denied, "X.509 version 1").await?;
        refuses(config, ErrorKind::Denied, "version 3 certificate").await?;
    }
    works(with_mode("disable")).await
}
