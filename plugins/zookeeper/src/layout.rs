//! How entries, directories and tickets look in ZooKeeper, and where the back end's own znodes are.

use rollkeep_api::{Bytes, Entry, Key, Result, SessionId, Settings, TicketKind, Version};
use rollkeep_ensemble::zookeeper::digest;
use zookeeper_client::Stat;

pub(crate) const SEQUENCE_DIGITS: usize = 10;
/// What Curator starts the name of a ticket with.
pub(crate) const TICKET_PREFIX: &str = "_c_";
/// The name of the child that [marks](has_ttl) a TTL node.
pub(crate) const TTL_MARK_CHILD: &str = "rollkeep-ttl";

pub(crate) struct Layout {
    pub root: Key,
    /// The parent of the [guards](crate::guards) and of one ephemeral znode for each session. Its own
    /// version rises with each TTL node that is created.
    pub home: String,
    pub is_protected: bool,
    reserved: String,
}

impl Layout {
    pub fn new(settings: &Settings) -> Result<Self> {
        let root = settings.namespace()?.root().clone();
        let is_protected = digest(settings)?.is_some();
        let reserved = format!("{}.registry/", root.prefix());
        Ok(Self { root, home: format!("{reserved}zookeeper"), is_protected, reserved })
    }

    /// Whether the path is below `/.registry`, where the client keeps its own records.
    pub fn is_reserved(&self, path: &str) -> bool {
        path.starts_with(&self.reserved)
    }

    /// Whether the key is one of the client's own records or tickets. These never have descendants,
    /// so they exist exactly if their znode does.
    pub fn is_never_directory(&self, key: &Key) -> bool {
        self.is_reserved(key.as_str()) || TicketKind::from_name(key.name()).is_some()
    }

    /// The key at a path. `None` for the server's znodes, for the back end's own,
    /// and for another program's that is not a valid key.
    pub fn key(&self, path: &str) -> Option<Key> {
        let ends_segment = |rest: &str| rest.is_empty() || rest.starts_with('/');
        let is_hidden = path.strip_prefix("/zookeeper").is_some_and(ends_segment)
            || path.strip_prefix(&self.home).is_some_and(ends_segment);
        Key::from_store(path).filter(|key| !is_hidden && !key.is_root())
    }

    /// The namespace's `home` and each of its ancestors, nearest first and without the root.
    pub fn upwards_from_home(&self) -> impl Iterator<Item = &str> {
        let paths = std::iter::successors(Some(&*self.home), |it| Some(it.rsplit_once('/')?.0));
        paths.filter(|path| !path.is_empty())
    }

    /// The ancestors that a commit may have to create, nearest first.
    pub fn ancestors<'a>(&'a self, key: &Key) -> impl Iterator<Item = Key> + use<'a> {
        key.ancestors().take_while(|ancestor| ancestor.is_below(&self.root))
    }
}

/// A znode as it was read.
pub(crate) struct Node {
    pub data: Bytes,
    pub stat: Stat,
}

impl Node {
    /// `None` for a directory.
    pub fn entry(&self, key: &Key) -> Option<Entry> {
        let owner = match self.stat.ephemeral_owner {
            0 => has_ttl(&self.stat).then_some(SessionId::TTL),
            session => Some(session_id(session)),
        };
        let entry = Entry::new(key.clone(), self.data.clone(), version(self.stat.mzxid));
        let entry = entry.with_created(version(self.stat.czxid)).with_owner(owner);
        (!is_directory(&self.stat)).then_some(entry)
    }
}

/// Whether the znode is a key with a time to live.
///
/// The server shows a TTL node as persistent, and an ACL cannot be read together with other znodes.
/// So the `multi` that creates the node also writes it, and creates and deletes one child. Every
/// read then shows in the `Stat` that the node's children last changed when it was created.
pub(crate) fn has_ttl(stat: &Stat) -> bool {
    stat.pzxid == stat.czxid && stat.cversion != 0 && stat.num_children == 0 && stat.version != 0
}

/// Whether the znode only holds children, or once did.
pub(crate) fn is_directory(stat: &Stat) -> bool {
    is_blank(stat) && stat.cversion != 0
}

pub(crate) fn is_empty_directory(stat: &Stat) -> bool {
    is_directory(stat) && stat.num_children == 0
}

/// Whether the znode is persistent, empty and never written.
pub(crate) fn is_blank(stat: &Stat) -> bool {
    stat.ephemeral_owner == 0 && stat.data_length == 0 && stat.version == 0
}

pub(crate) fn version(zxid: i64) -> Version {
    Version::new(zxid.cast_unsigned())
}

pub(crate) fn session_id(id: i64) -> SessionId {
    SessionId::new(id.cast_unsigned())
}

/// The number that the server added to the name of one of Rollkeep's tickets. Of two tickets of a
/// lock, the one with the higher number was created later. `None` for any other name, and for a
/// number that has overflowed.
pub(crate) fn sequence_number(name: &str) -> Option<u32> {
    let (stem, number) = name.strip_prefix(TICKET_PREFIX)?.rsplit_once('-')?;
    let is_ours = number.len() == SEQUENCE_DIGITS
        && stem.ends_with("-lock")
        && TicketKind::from_name(stem).is_some();
    number.parse().ok().filter(|_| is_ours)
}

/// The kind of the ticket with this last segment. Knows our tickets, those of Curator's mutex and
/// read-write lock, and kazoo's.
pub(crate) fn ticket_kind(name: &str) -> Option<TicketKind> {
    const FOREIGN: [(&str, TicketKind); 5] = [
        ("lock-", TicketKind::Exclusive),
        ("__WRIT__", TicketKind::Exclusive),
        ("__READ__", TicketKind::Shared),
        ("__lock__", TicketKind::Exclusive),
        ("__rlock__", TicketKind::Shared),
    ];
    TicketKind::from_name(name).or_else(|| {
        let (stem, sequence) = name.split_at_checked(name.len().checked_sub(SEQUENCE_DIGITS)?)?;
        let (_, kind) = FOREIGN.iter().find(|(ending, _)| stem.ends_with(ending))?;
        sequence.bytes().all(|digit| digit.is_ascii_digit()).then_some(*kind)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_tickets_have_a_sequence_number() {
        let number =
            |end| sequence_number(&format!("_c_0b6f1c52-7d0e-4a39-9c41-5e8a2f6d3b17{end}"));
        assert_eq!(number("-lock-0000000007"), Some(7));
        assert_eq!(number("-shared-lock-2147483647"), Some(2_147_483_647));
        for end in ["-lock--2147483648", "-lock--000000001", "-lock", "-__READ__0000000007"] {
            assert_eq!(number(end), None, "{end}");
        }
        assert_eq!(sequence_number("lock-0000000003"), None);
    }

    #[test]
    fn other_clients_tickets_are_recognised() {
        assert_eq!(ticket_kind("lock-0000000003"), Some(TicketKind::Exclusive));
        assert_eq!(ticket_kind("_c_x-__READ__0000000003"), Some(TicketKind::Shared));
        assert_eq!(ticket_kind("5f1c__lock__0000000012"), Some(TicketKind::Exclusive));
        for name in ["lock-", "lock-worker-one", "member-0000000003", "éééééé1"] {
            assert_eq!(ticket_kind(name), None, "{name}");
        }
    }
}
