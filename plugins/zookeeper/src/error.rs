//! What the driver's errors mean to the client.

use rollkeep_api::{Error, ErrorKind};

pub(crate) type DriverError = zookeeper_client::Error;

/// The error of a call that changes nothing.
pub(crate) fn of_read(cause: DriverError) -> Error {
    refusal(&cause).unwrap_or_else(|| lost(ErrorKind::Unavailable)).with_source(cause)
}

/// Like [`of_read`], but names the znode if its ACL is the cause.
pub(crate) fn of_znode(cause: DriverError, path: &str) -> Error {
    if cause != DriverError::NoAuth {
        return of_read(cause);
    }
    let message = format!(
        "the ACL of the znode {path} excludes this client: the znode belongs to another account, \
         or the digest is wrong or missing"
    );
    Error::new(ErrorKind::Denied, message).with_source(cause)
}

/// The error of a `multi`, which may have been applied unless the server refused it.
pub(crate) fn of_write(cause: DriverError) -> Error {
    refusal(&cause).unwrap_or_else(|| lost(ErrorKind::OutcomeUnknown)).with_source(cause)
}

/// The error of connecting. Only here does "session expired" come from the server. Elsewhere the
/// driver also reports it for a session that has moved to another member.
pub(crate) fn of_dial(cause: DriverError, address: &str) -> Error {
    match cause {
        DriverError::SessionExpired => {
            Error::new(ErrorKind::SessionExpired, "the session has expired")
        }
        // The server accepts any digest at this point, since only an ACL can tell a wrong one.
        DriverError::AuthFailed => Error::new(
            ErrorKind::Denied,
            format!(
                "{address} requires a kind of login that this client did not use. Rollkeep can use \
                 a digest or a client certificate, but not with SASL or Kerberos: check the server's \
                 sessionRequireClientSASLAuth and enforce.auth.schemes"
            ),
        ),
        DriverError::NoHosts => Error::new(
            ErrorKind::Unavailable,
            format!(
                "{address} closed the connection without opening a session: it may have no quorum, \
                 have too many connections, or expect TLS"
            ),
        ),
        cause => of_read(cause),
    }
}

pub(crate) fn no_ttl_nodes() -> Error {
    let message = "this ZooKeeper has TTL nodes turned off: set extendedTypesEnabled=true in the \
                   zoo.cfg of every server, and restart them";
    Error::new(ErrorKind::Unsupported, message)
}

/// Whether a step of a `multi` failed because the tree is not as its plan assumed.
pub(crate) fn is_conflict(cause: &DriverError) -> bool {
    use zookeeper_client::Error::*;
    matches!(cause, NoNode | NodeExists | BadVersion | NotEmpty | NoChildrenForEphemerals)
}

fn lost(kind: ErrorKind) -> Error {
    Error::new(kind, "no answer")
}

/// The error, if it proves that nothing was applied.
fn refusal(cause: &DriverError) -> Option<Error> {
    use zookeeper_client::Error::*;
    let (kind, what) = match cause {
        NoAuth | AuthFailed | InvalidAcl => {
            (ErrorKind::Denied, "the digest is wrong or missing, or the znode's ACL excludes it")
        }
        QuotaExceeded => (ErrorKind::Store, "the path is over its quota"),
        Unimplemented => (ErrorKind::Config, "ZooKeeper 3.6 or later is needed"),
        BadArguments(_) | MarshallingError => (ErrorKind::Store, "ZooKeeper refused the request"),
        SessionExpired | Throttled | NotReadOnly => {
            (ErrorKind::Unavailable, "ZooKeeper cannot serve the request now")
        }
        _ => return None,
    };
    Some(Error::new(kind, what))
}
