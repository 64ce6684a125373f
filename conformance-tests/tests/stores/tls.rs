//! TLS with certificates on both sides, and each way to get it wrong.

use anyhow::{Result, ensure};
use rollkeep::{Client, Config, ErrorKind};
use rollkeep_test_servers::{Authority, Kind, Server, Setup, Trial, shared};

use crate::frame::{BOTH, SECRET, case, config, driver, expect_refusal};

pub fn trials() -> Vec<Trial> {
    let both = |kind| {
        [
            case!(kind, both_sides_are_verified),
            case!(kind, a_plain_client_is_told_that_the_port_expects_tls),
            case!(kind, an_oversized_pem_file_is_refused),
        ]
    };
    let digest = case!(Kind::ZooKeeper, a_certificate_does_not_stand_in_for_the_digest);
    BOTH.into_iter().flat_map(both).chain([digest]).collect()
}

async fn both_sides_are_verified(kind: Kind) -> Result<()> {
    let (authority, stranger) = (Authority::new("trusted")?, Authority::new("stranger")?);
    let (server, port) = start(Setup::new(kind)?, kind, &authority)?;
    let file = |name: &str, content: &str| -> Result<String> {
        Ok(server.setup().sandbox().write(name, content)?.to_string_lossy().into_owned())
    };
    let identified = |config: Config, name: &str, issuer: &Authority| -> Result<Config> {
        let identity = issuer.issue(name, &[])?;
        Ok(config
            .set("key-cert-chain-file", file(&format!("{name}.pem"), &identity.certificate)?)
            .set("key-file", file(&format!("{name}.key"), &identity.key)?))
    };
    // As an editor on Windows would save it.
    let trusted = format!("\u{feff}{}", authority.certificate().replace('\n', "\r\n"));
    let trusted = file("trusted.pem", &trusted)?;
    let anonymous = |host| config(format!("{kind}://{host}:{port}")).set("cert-file", &trusted);
    let right = identified(anonymous("localhost"), "app", &authority)?;

    let client = Client::connect(right.clone()).await?;
    client.put("/a", "1").await?;
    ensure!(client.exists("/a").await?);

    let wrong_authority = right.clone().set("cert-file", file("ca.pem", &stranger.certificate())?);
    expect_refusal(wrong_authority, ErrorKind::Denied, "UnknownIssuer").await?;
    let wrong_name = identified(anonymous("127.0.0.1"), "by-address", &authority)?;
    expect_refusal(wrong_name.clone(), ErrorKind::Denied, "not valid for name").await?;
    expect_refusal(anonymous("localhost"), ErrorKind::Denied, "client's certificate").await?;
    let impostor = identified(anonymous("localhost"), "impostor", &stranger)?;
    expect_refusal(impostor, ErrorKind::Denied, "client's certificate").await?;

    let wrong_key =
        right.clone().set("key-file", file("wrong.key", &stranger.issue("x", &[])?.key)?);
    expect_refusal(wrong_key, ErrorKind::Config, "not the key of").await?;
    let not_pem = right.clone().set("cert-file", file("empty.pem", "no certificate")?);
    expect_refusal(not_pem, ErrorKind::Config, "PEM certificates").await?;
    // A server that hangs up may only be starting, so this is tried until the timeout.
    let plain_server = right.url(shared(kind)?.url()).set("connection-timeout", "3s");
    expect_refusal(plain_server, ErrorKind::Unavailable, "by TLS").await?;

    if kind == Kind::Etcd {
        ensure!(
            Client::connect(wrong_name.set("authority", "localhost")).await?.exists("/a").await?
        );
    }
    Ok(())
}

async fn a_plain_client_is_told_that_the_port_expects_tls(kind: Kind) -> Result<()> {
    let (_server, port) = start(Setup::new(kind)?, kind, &Authority::new("trusted")?)?;
    let plain = config(format!("{kind}://127.0.0.1:{port}"));
    expect_refusal(plain, ErrorKind::Config, "expects TLS: set cert-file").await
}

async fn an_oversized_pem_file_is_refused(kind: Kind) -> Result<()> {
    let (server, authority) = (shared(kind)?, Authority::new("trusted")?);
    let folder = tempfile::tempdir()?;
    let identity = authority.issue("app", &[])?;
    let files = [
        ("cert-file", authority.certificate()),
        ("key-cert-chain-file", identity.certificate),
        ("key-file", identity.key),
    ];
    for (oversized, _) in &files {
        let mut settings = config(server.url());
        for (name, content) in &files {
            let padding = if name == oversized { "\n".repeat(4 << 20) } else { String::new() };
            std::fs::write(folder.path().join(name), format!("{content}{padding}"))?;
            settings = settings.set(name, folder.path().join(name).to_string_lossy());
        }
        expect_refusal(settings, ErrorKind::Config, "at most 4 MiB").await?;
    }
    Ok(())
}

async fn a_certificate_does_not_stand_in_for_the_digest(kind: Kind) -> Result<()> {
    let (authority, digest) = (Authority::new("trusted")?, format!("app:{SECRET}:with-a-colon"));
    for algorithm in ["SHA1", "SHA3-256"] {
        let setup = Setup::new(kind)?.option("DigestAuthenticationProvider.digestAlg", algorithm);
        let (server, port) = start(setup, kind, &authority)?;
        let identity = authority.issue("shared-by-many", &[])?;
        let mut certified = config(format!("{kind}://localhost:{port}/protected"));
        for (name, content) in [
            ("cert-file", authority.certificate()),
            ("key-cert-chain-file", identity.certificate),
            ("key-file", identity.key),
        ] {
            let path = server.setup().sandbox().write(name, content)?;
            certified = certified.set(name, path.to_string_lossy());
        }
        // The first client creates the namespace, and the second finds it.
        let first = Client::connect(certified.clone().set("digest", &digest)).await?;
        let second = Client::connect(certified.clone().set("digest", &digest)).await?;
        first.put("/a/b", "1").await?;
        let _registration = second.register("/a/c", "2").await?;
        assert_eq!(first.list("/a").await?.len(), 2);
        expect_refusal(certified, ErrorKind::Denied, "digest").await?;

        let raw = driver(&server).await?;
        raw.auth("digest", digest.as_bytes()).await?;
        for path in ["", "/.registry/zookeeper/guard-0", "/a", "/a/b", "/a/c"] {
            let (acl, _) = raw.get_acl(&format!("/protected{path}")).await?;
            let grants = acl.iter().filter(|it| !it.id().starts_with("rollkeep-directory:"));
            assert_eq!(grants.map(|it| it.scheme()).collect::<Vec<_>>(), ["digest"], "{path}");
        }
    }
    Ok(())
}

/// A server named `localhost` that asks for client certificates, and its TLS port.
fn start(setup: Setup, kind: Kind, authority: &Authority) -> Result<(Server, u16)> {
    let identity = authority.issue("server", &["localhost"])?;
    let own = setup.sandbox().write("server.pem", identity.key + &identity.certificate)?;
    let trusted = setup.sandbox().write("authority.pem", authority.certificate())?;
    let (own, trusted) = (own.display(), trusted.display());
    if kind == Kind::ZooKeeper {
        let port = setup.peer_address().port();
        let setup = setup
            .option("serverCnxnFactory", "org.apache.zookeeper.server.NettyServerCnxnFactory")
            .option("secureClientPortAddress", "127.0.0.1")
            .option("secureClientPort", port)
            .option("ssl.keyStore.location", own)
            .option("ssl.trustStore.location", trusted)
            .option("ssl.hostnameVerification", false)
            .option("ssl.clientAuth", "need");
        return Ok((setup.start()?, port));
    }
    let address = setup.address();
    let setup = setup
        .option("listen-client-urls", format!("https://{address}"))
        .option("advertise-client-urls", format!("https://{address}"))
        .option("cert-file", &own)
        .option("key-file", own)
        .option("trusted-ca-file", trusted)
        .option("client-cert-auth", true);
    Ok((setup.start()?, address.port()))
}
