//! The digest users of these tests.

use crate::client::Request;

pub struct User {
    pub name: &'static str,
    pub password: &'static str,
    /// As in an ACL. The hashes come from `printf NAME:PASSWORD | openssl sha1 -binary | base64`.
    pub digest: &'static str,
}

pub const ALICE: User =
    User { name: "alice", password: "secret", digest: "alice:aYXlLOpEooaV1cRAvUL1fp9Qt7E=" };
pub const BOB: User =
    User { name: "bob", password: "hunter2", digest: "bob:1Yu1ryCXOIF7lyFzbmQ5J+MJOZc=" };
/// The super account, where a test configures one.
pub const ROOT: User =
    User { name: "root", password: "toor", digest: "root:lY9baEGwXmwZENqmbVGJ3Vd1oH0=" };

impl User {
    pub fn log_in(&self) -> Request {
        log_in(self.name, self.password)
    }
}

pub fn log_in(name: &str, password: &str) -> Request {
    Request::Auth { scheme: "digest".into(), credentials: format!("{name}:{password}").into() }
}
