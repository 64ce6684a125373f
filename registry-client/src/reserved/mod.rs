//! The keys that Rollkeep itself keeps under `/.registry`. Their names and JSON are a stored
//! format.

pub(crate) mod migration;

use rollkeep_api::{Condition, Entry, Error, ErrorKind, Key, Result, SessionId, Version};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::migration::{MigrationId, MigrationKeys};

const DIRECTORY: &str = ".registry";
/// First segments that applications can neither use nor see.
const RESERVED: [&str; 2] = [DIRECTORY, "zookeeper"];
/// The layout of `/.registry` that this release reads and writes.
const FORMAT: u32 = 1;

pub(crate) fn directory() -> Result<Key> {
    Key::root().join(DIRECTORY)
}

/// The empty ephemeral key that a session stores to learn the store's latest version.
pub(crate) fn mark_key(session: SessionId) -> Result<Key> {
    Key::parse("/.registry/marks")?.join(&session.to_string())
}

pub(crate) fn is_reserved(first_segment: &str) -> bool {
    RESERVED.contains(&first_segment)
}

pub(crate) fn is_hidden(key: &Key) -> bool {
    key.segments().next().is_some_and(is_reserved)
}

/// If `key` lies in the `.registry` directory of a nested namespace, returns that namespace.
pub(crate) fn inner_namespace(key: &Key) -> Option<Key> {
    key.ancestors().find(|it| it.name() == DIRECTORY)?.parent()
}

/// The settings of a whole namespace. If the key is absent, the defaults apply.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct NamespaceRecord {
    format: u32,
    /// Added to the store's revisions to give versions and tokens, since not every store's own
    /// counter can be raised.
    #[serde(default)]
    pub(crate) offset: u64,
    #[serde(default)]
    pub(crate) state: NamespaceState,
    /// The latest migration into or out of the namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) last_move: Option<MigrationId>,
    /// While the namespace is receiving, the identity of the source. Only a migration from that
    /// source may take the namespace over, because an earlier one may already be decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) source: Option<Uuid>,
    /// Once the namespace has moved, the lowest offset that the target may have.
    #[serde(default)]
    pub(crate) next_offset: u64,
    /// The version of the record, as it was read.
    #[serde(skip)]
    revision: Option<Version>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NamespaceState {
    #[default]
    Open,
    /// The target of a migration that may not be decided yet.
    Receiving,
    Moved,
}

impl NamespaceRecord {
    const ABSENT: Self = Self {
        format: FORMAT,
        offset: 0,
        state: NamespaceState::Open,
        last_move: None,
        source: None,
        next_offset: 0,
        revision: None,
    };

    pub(crate) fn key() -> Result<Key> {
        Key::parse("/.registry/namespace")
    }

    pub(crate) fn read(entry: Option<Entry>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Some(entry) = entry else { return Ok(Self::ABSENT) };
        let incompatible = |message| Error::new(ErrorKind::Incompatible, message);
        let unreadable = |cause| {
            incompatible("the key /.registry/namespace cannot be read".to_owned())
                .with_source(cause)
        };
        let Header { format } = entry.json().map_err(unreadable)?;
        if format != FORMAT {
            return Err(incompatible(format!(
                "the namespace has format {format}, and this release knows only format {FORMAT}: \
                 upgrade Rollkeep"
            )));
        }
        Ok(Self { revision: Some(entry.version), ..entry.json().map_err(unreadable)? })
    }

    pub(crate) fn is_stored(&self) -> bool {
        self.revision.is_some()
    }

    /// This record, changed to be open and to give only versions above `number`.
    pub(crate) fn opened(&self, number: u64) -> Self {
        Self { state: NamespaceState::Open, offset: self.offset.max(number), ..self.clone() }
    }

    pub(crate) fn receiving(&self, id: MigrationId, source: Option<Uuid>) -> Self {
        Self { state: NamespaceState::Receiving, last_move: Some(id), source, ..self.clone() }
    }

    pub(crate) fn moved(&self, id: MigrationId, next_offset: u64) -> Self {
        Self { state: NamespaceState::Moved, last_move: Some(id), next_offset, ..self.clone() }
    }

    /// The condition that the record under `key` has not changed since it was read.
    pub(crate) fn unchanged(&self, key: Key) -> Condition {
        match self.revision {
            Some(revision) => Condition::Version(key, revision),
            None => Condition::Absent(key),
        }
    }
}

/// The value of a client's record: an ephemeral key that says who the client is. Each of the
/// client's writes requires that this key exists.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ClientRecord {
    pub(crate) name: String,
    pub(crate) timeout_ms: u64,
    #[serde(default)]
    pub(crate) has_next: bool,
    #[serde(default)]
    pub(crate) is_migrator: bool,
}

impl ClientRecord {
    pub(crate) fn directory() -> Result<Key> {
        Key::parse("/.registry/clients")
    }

    /// Whether the key is that of a client's record, in this namespace or in a nested one.
    pub(crate) fn is_stored_at(key: &Key) -> bool {
        key.parent().is_some_and(|parent| parent.as_str().ends_with("/.registry/clients"))
    }

    /// The key that must be absent for this record to be stored, if there is one.
    pub(crate) fn blocked_by(&self) -> Result<Option<Key>> {
        Ok((!self.is_migrator).then_some(MigrationKeys::new()?.freeze))
    }
}
