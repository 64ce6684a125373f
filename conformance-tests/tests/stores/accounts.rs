//! ZooKeeper's digests, and etcd's users and tokens.

use std::time::Duration;

use anyhow::{Result, ensure};
use rollkeep::{Client, Config, ErrorKind, Scope};
use rollkeep_conformance::proxy::{Fault, Proxy};
use rollkeep_test_servers::{Kind, Server, Setup, Trial, shared};
use zookeeper_client::{Acl, Acls, AuthId, CreateMode, Error::NoAuth, Permission};

use crate::frame::{
    SECRET, address, case, config, connect, driver, expect_event, expect_refusal, until,
};

const ROOT: &str = "--user=root:root";

pub fn trials() -> Vec<Trial> {
    vec![
        case!(Kind::ZooKeeper, a_digest_protects_every_znode),
        case!(Kind::ZooKeeper, an_emptied_namespace_still_refuses_a_wrong_digest),
        case!(Kind::ZooKeeper, a_new_connection_uses_the_rotated_digest),
        case!(Kind::ZooKeeper, a_server_that_demands_sasl_is_named_as_the_cause),
        case!(Kind::ZooKeeper, another_accounts_znode_is_named_in_the_error),
        case!(Kind::Etcd, a_user_needs_rights_on_the_namespace_alone),
        case!(Kind::Etcd, a_new_connection_uses_the_rotated_password),
        case!(Kind::Etcd, calls_and_new_subscriptions_outlive_a_token),
    ]
}

async fn a_digest_protects_every_znode(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let plain = config(format!("{}/protected", server.url()));
    let with = |digest: String| plain.clone().set("zookeeper.digest", digest);
    let client = Client::connect(with(format!("app:{SECRET}"))).await?;
    client.put("/a/b", "1").await?;
    client.close().await?;

    let raw = driver(&server).await?;
    for path in ["/protected", "/protected/a", "/protected/a/b", "/protected/.registry"] {
        assert_eq!(raw.get_data(path).await, Err(NoAuth), "{path}");
    }
    expect_refusal(with(format!("app:not-{SECRET}")), ErrorKind::Denied, "digest").await?;
    expect_refusal(plain.clone(), ErrorKind::Denied, "digest").await?;
    expect_refusal(with(SECRET.into()), ErrorKind::Config, "user:password").await?;

    let in_url = format!("zk://app:{SECRET}@{}/protected", address(&server));
    ensure!(Client::connect(config(in_url)).await?.exists("/a/b").await?);
    Ok(())
}

async fn an_emptied_namespace_still_refuses_a_wrong_digest(kind: Kind) -> Result<()> {
    let (server, right) = (shared(kind)?, format!("app:{SECRET}"));
    for namespace in ["emptied", "nested/emptied"] {
        let plain = config(format!("{}/{namespace}", server.url()));
        Client::connect(plain.clone().set("digest", &right)).await?.close().await?;
        expect_refusal(plain.set("digest", "app:wrong"), ErrorKind::Denied, "digest").await?;
    }
    let raw = driver(&server).await?;
    raw.auth("digest", right.as_bytes()).await?;
    ensure!(raw.list_children("/nested").await?.is_empty());
    Ok(())
}

async fn a_server_that_demands_sasl_is_named_as_the_cause(kind: Kind) -> Result<()> {
    let setup = Setup::new(kind)?.option("sessionRequireClientSASLAuth", true);
    let provider = "org.apache.zookeeper.server.auth.SASLAuthenticationProvider";
    let server = setup.option("authProvider.1", provider).start()?;
    let plain = config(server.url());
    for settings in [plain.clone(), plain.set("digest", format!("app:{SECRET}"))] {
        expect_refusal(settings, ErrorKind::Denied, "not with SASL").await?;
    }
    Ok(())
}

async fn another_accounts_znode_is_named_in_the_error(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    let (client, other) = (connect(&server, "mixed").await?, driver(&server).await?);
    client.put("/apps/ours", "1").await?;
    other.auth("digest", b"other:password").await?;
    let private = CreateMode::Persistent.with_acls(Acls::creator_all());
    other.create("/mixed/apps/theirs", b"2", &private).await?;

    for result in [
        client.get("/apps/theirs").await.map(drop),
        client.put("/apps/theirs", "3").await.map(drop),
        client.put("/apps/theirs/below", "3").await.map(drop),
        client.lock("/apps/theirs").acquire().await.map(drop),
        client.list("/").await.map(drop),
    ] {
        let is_clear = |error: &rollkeep::Error| {
            let text = error.to_string();
            error.kind() == ErrorKind::Denied
                && text.contains("znode /mixed/apps/theirs excludes")
                && text.contains("another account")
        };
        ensure!(result.as_ref().is_err_and(is_clear), "{result:?}");
    }
    ensure!(client.exists("/apps/ours").await?);
    Ok(())
}

async fn a_new_connection_uses_the_rotated_digest(kind: Kind) -> Result<()> {
    let server = shared(kind)?;
    rotate(&server, "rotated", async |new| {
        // An ACL names the password's hash, so it is the ACLs that change.
        let (old_account, new_account) = (driver(&server).await?, driver(&server).await?);
        old_account.auth("digest", format!("app:{SECRET}").as_bytes()).await?;
        new_account.auth("digest", format!("app:{new}").as_bytes()).await?;
        let open = [Acl::new(Permission::ALL, AuthId::anyone())];
        let closed = [Acl::new(Permission::ALL, AuthId::authed())];
        let mut paths = vec!["/rotated".to_owned()];
        while let Some(path) = paths.pop() {
            let children = old_account.list_children(&path).await?;
            paths.extend(children.iter().map(|name| format!("{path}/{name}")));
            old_account.set_acl(&path, &open, None).await?;
            new_account.set_acl(&path, &closed, None).await?;
        }
        Ok(())
    })
    .await
}

async fn a_new_connection_uses_the_rotated_password(kind: Kind) -> Result<()> {
    let server = with_accounts(Setup::new(kind)?)?;
    rotate(&server, "prod", async |new| {
        for words in ["delete app", &format!("add app:{new}"), "grant-role app app"] {
            server.etcdctl(&format!("{ROOT} user {words}"))?;
        }
        Ok(())
    })
    .await
}

/// Changes the password while a client is cut off. It comes back to the same session.
async fn rotate(
    server: &Server,
    namespace: &str,
    change: impl AsyncFnOnce(&str) -> Result<()>,
) -> Result<()> {
    let (sandbox, new) = (server.setup().sandbox(), format!("new-{SECRET}"));
    let proxy = Proxy::start(address(server).to_string()).await?;
    let file = sandbox.write("password", format!("{SECRET}\n"))?;
    let account = config(format!("{}/{namespace}?user=app", server.url_at(proxy.address())));
    let client =
        Client::connect(account.clone().set("password-file", file.to_string_lossy())).await?;
    let (session, registration) = (client.session(), client.register("/node", "1").await?);

    proxy.link().set(Fault::Cut);
    change(&new).await?;
    sandbox.write("password", &new)?;
    proxy.link().heal();
    ensure!(client.exists("/node").await?);
    registration.update("2").await?;
    assert_eq!(client.session(), session);
    let cause = if server.kind() == Kind::Etcd { "invalid user ID or password" } else { "digest" };
    expect_refusal(account.set("password", SECRET), ErrorKind::Denied, cause).await
}

async fn a_user_needs_rights_on_the_namespace_alone(kind: Kind) -> Result<()> {
    let server = with_accounts(Setup::new(kind)?)?;
    let client = Client::connect(account(&server)).await?;
    let mut events = client.subscribe("/", Scope::Tree).await?;
    client.put("/a/b", "1").await?;
    expect_event(&mut events, "added /a/b=1").await?;
    client.lock("/lock").acquire().await?.release().await?;
    assert_eq!(client.children("/").await?, ["a"]);
    assert_eq!(client.delete_tree("/a").await?, 1);
    client.close().await?;

    let wrong = account(&server).set("password", format!("not-{SECRET}"));
    expect_refusal(wrong, ErrorKind::Denied, "invalid user ID or password").await?;
    expect_refusal(config(server.url()), ErrorKind::Denied, "a user is needed").await?;
    let elsewhere = account(&server).set("namespace", "staging");
    expect_refusal(elsewhere, ErrorKind::Denied, "permission denied").await
}

async fn calls_and_new_subscriptions_outlive_a_token(kind: Kind) -> Result<()> {
    const LIFE: Duration = Duration::from_secs(2);
    let setup = Setup::new(kind)?;
    let key = setup.sandbox().write("jwt.key", "a key for signing tokens in this test")?;
    let tokens = format!("jwt,priv-key={},sign-method=HS256,ttl={LIFE:?}", key.display());
    let server = with_accounts(setup.option("auth-token", tokens))?;
    // No heartbeat renews the token meanwhile.
    let idle =
        account(&server).set("heartbeat-refresh-interval", "2m").set("session-timeout", "6m");
    let client = Client::connect(idle).await?;
    let expire = async || {
        let issued = std::time::Instant::now();
        until("the token's expiry", async || Ok(issued.elapsed() > LIFE * 2)).await
    };

    let mut early = client.subscribe("/a", Scope::Key).await?;
    expire().await?;
    let mut late = client.subscribe("/a", Scope::Key).await?;
    expire().await?;
    client.put("/a", "1").await?;
    for events in [&mut early, &mut late] {
        ensure!(!expect_event(events, "added /a=1").await?.is_resync());
    }
    expire().await?;
    ensure!(client.exists("/a").await?);
    expire().await?;
    Ok(client.close().await?)
}

/// An etcd whose user `app` may read and write below `prod/`, and nowhere else.
fn with_accounts(setup: Setup) -> Result<Server> {
    let server = setup.option("bcrypt-cost", 4).start()?;
    let commands = [
        "user add root:root",
        &format!("user add app:{SECRET}"),
        "role add app",
        "role grant-permission app --prefix readwrite prod/",
        "user grant-role app app",
        "auth enable",
    ];
    commands.iter().try_for_each(|words| server.etcdctl(words).map(drop))?;
    Ok(server)
}

fn account(server: &Server) -> Config {
    config(format!("etcd://app:{SECRET}@{}/prod", address(server)))
}
