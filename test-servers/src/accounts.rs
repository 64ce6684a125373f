//! Accounts on ZooKeeper and etcd, whose test servers start without any.

use anyhow::{Result, bail};

use crate::{Kind, PASSWORD, Server};

/// How a ZooKeeper ACL names the reader, as a URL's parameter: the hash is the SHA-1 of
/// `reader:PASSWORD` in base64.
const READER_DIGEST: &str = "reader:Kbp7rN08ngMKZkJ%2Fr%2BtTsM6C5YU%3D";

/// The URLs of one namespace for two accounts.
#[derive(Debug)]
pub struct Accounts {
    /// With the account `writer`, which may read and write.
    pub writer_url: String,
    /// With the account `reader`, which may only read.
    pub reader_url: String,
}

impl Server {
    /// Gives a new namespace on ZooKeeper or etcd a writer and a reader.
    ///
    /// On etcd this turns authentication on for the whole server, so call it once, and not on the
    /// [`shared`](crate::shared) server. The user `root` has the same password as the others. On
    /// ZooKeeper the accounts take effect when the writer first connects.
    pub fn add_accounts(&self, namespace: &str) -> Result<Accounts> {
        let (kind, address) = (self.kind(), self.setup().address());
        let url = |user| format!("{kind}://{user}:{PASSWORD}@{address}/{namespace}");
        let writer_url = match kind {
            Kind::ZooKeeper => format!("{}?reader-digests={READER_DIGEST}", url("writer")),
            Kind::Etcd => self.add_etcd_users(namespace).map(|()| url("writer"))?,
            _ => bail!("create accounts on {kind} with SQL, through `admin_url`"),
        };
        Ok(Accounts { writer_url, reader_url: url("reader") })
    }

    fn add_etcd_users(&self, namespace: &str) -> Result<()> {
        for (user, right) in [("writer", "readwrite"), ("reader", "read")] {
            self.etcdctl(&format!("user add {user}:{PASSWORD}"))?;
            self.etcdctl(&format!("role add {user}"))?;
            self.etcdctl(&format!("role grant-permission {user} --prefix {right} {namespace}/"))?;
            self.etcdctl(&format!("user grant-role {user} {user}"))?;
        }
        self.etcdctl(&format!("user add root:{PASSWORD}"))?;
        self.etcdctl("auth enable").map(drop)
    }
}
