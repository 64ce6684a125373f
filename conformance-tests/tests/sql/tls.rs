//! TLS, with certificates made here.

use anyhow::{Result, ensure};
use rollkeep::ErrorKind;
use rollkeep_test_servers::{Authority, Kind, Setup, Trial, USER};

use crate::{
    SERVERS,
    checks::{refuses, works},
    site::{Site, config},
};

const WITHOUT_TLS: &[Kind] = &[Kind::Postgres, Kind::MariaDb];

pub fn tests() -> Vec<Trial> {
    crate::tests![
        both_sides_are_verified: SERVERS,
        a_server_without_tls_is_refused_when_tls_is_required: WITHOUT_TLS,
    ]
}

async fn both_sides_are_verified(kind: Kind) -> Result<()> {
    let (authority, setup) = (Authority::new("ours")?, Setup::new(kind)?);
    let (server, client) = (authority.issue("db", &["localhost"])?, authority.issue(USER, &[])?);
    let file = |name, text: &str| {
        Ok::<_, anyhow::Error>(setup.sandbox().write(name, text)?.display().to_string())
    };
    let ca = file("ca.pem", &authority.certificate())?;
    let other_ca = file("other.pem", &Authority::new("theirs")?.certificate())?;
    let files = [ca.clone(), file("db.pem", &server.certificate)?, file("db.key", &server.key)?];
    let (cert, key) = (file("me.pem", &client.certificate)?, file("me.key", &client.key)?);
    let (setup, options) = match kind {
        Kind::Postgres => {
            let access = file("hba.conf", "hostssl all all 127.0.0.0/8 md5 clientcert=verify-ca")?;
            let setup = setup.option("ssl", "on").option("hba_file", access);
            (setup, ["ssl_ca_file", "ssl_cert_file", "ssl_key_file"])
        }
        _ => (setup, ["ssl-ca", "ssl-cert", "ssl-key"]),
    };
    let setup =
        options.into_iter().zip(files).fold(setup, |it, (name, file)| it.option(name, file));
    let site = Site::on(setup)?;
    if !site.is_postgres() {
        site.sql(&format!("ALTER USER {USER} REQUIRE X509")).await?;
    }

    let port = site.server.setup().address().port();
    let at = |host: &str, query: String| {
        let url = site.server.url_at(format!("{host}:{port}"));
        config(format!("jdbc:{url}?sslcert={cert}&sslkey={key}&{query}"))
    };
    let full = if site.is_postgres() { "sslmode=verify-full" } else { "sslMode=VERIFY_IDENTITY" };
    works(at("localhost", format!("{full}&sslrootcert={ca}"))).await?;
    works(at("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={ca}"))).await?;
    works(at("localhost", format!("sslaccept=strict&sslrootcert={ca}"))).await?;
    works(at("127.0.0.1", "sslaccept=accept_invalid_certs".to_owned())).await?;

    let refusals = [
        ("127.0.0.1", format!("{full}&sslrootcert={ca}"), "not valid for name"),
        ("127.0.0.1", format!("sslrootcert={ca}"), "not valid for name"),
        ("localhost", format!("{full}&sslrootcert={other_ca}"), "UnknownIssuer"),
        ("localhost", format!("sslmode=require&sslrootcert={other_ca}"), "UnknownIssuer"),
        ("localhost", "ssl=true".to_owned(), "UnknownIssuer"),
        ("localhost", "ssl".to_owned(), "UnknownIssuer"),
        ("localhost", "sslmode=require&sslaccept=strict".to_owned(), "UnknownIssuer"),
        (
            "127.0.0.1",
            format!("sslmode=require&sslaccept=strict&sslrootcert={ca}"),
            "not valid for name",
        ),
        ("localhost", "sslmode=require&sslrootcert=system".to_owned(), "UnknownIssuer"),
    ];
    for (host, query, cause) in refusals {
        refuses(at(host, query), ErrorKind::Denied, cause).await?;
    }
    refuses(at("localhost", format!("sslrootcert={ca}.gone")), ErrorKind::Config, "readable")
        .await?;
    refuses(at("localhost", "sslrootcert=/dev/zero".to_owned()), ErrorKind::Config, "1 MiB")
        .await?;
    let cause = if site.is_postgres() { "client certificate" } else { "Access denied" };
    refuses(site.config().set("ssl-mode", "require"), ErrorKind::Denied, cause).await
}

async fn a_server_without_tls_is_refused_when_tls_is_required(kind: Kind) -> Result<()> {
    let setup = Setup::new(kind)?.option("ssl", "off");
    let site = Site::on(setup)?;
    for query in
        ["sslmode=require", "useSSL=true", "useSSL=false&requireSSL=true", "ssl", "ssl=require"]
    {
        let config = config(format!("{}?{query}", site.url()));
        refuses(config, ErrorKind::Denied, "does not support TLS").await?;
    }
    ensure!(site.sql("SELECT 1 FROM registry_meta").await.is_err());
    Ok(())
}
