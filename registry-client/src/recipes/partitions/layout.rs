//! The keys in which a group's partitions are stored. Their names and JSON are a stored format.

use std::collections::BTreeSet;

use rollkeep_api::{Entry, Key, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::set::{MAX_COUNT, PartitionSet};
use crate::{input, primitives::lock::lock_key};

/// The keys below a group's key.
#[derive(Debug)]
pub(super) struct Layout {
    pub(super) root: Key,
    /// The lock that the coordinator holds.
    pub(super) coordinator: Key,
    /// An ephemeral key for each member, with a [`MemberRecord`].
    pub(super) members: Key,
    /// A directory for each member. It has one persistent key, called a claim, for each partition
    /// that the member owns.
    pub(super) claims: Key,
}

/// The keys of one member under one lease. A member that reconnects gets new ones.
#[derive(Debug, Clone)]
pub(super) struct MemberKeys {
    pub(super) member: Key,
    pub(super) claims: Key,
}

impl Layout {
    pub(super) fn new(root: Key) -> Result<Self> {
        // A membership group with the same key has `members` and `claims` of its own.
        let directory = root.join("partitions")?;
        let layout = Self {
            coordinator: lock_key(directory.join("coordinator")?)?,
            members: directory.join("members")?,
            claims: directory.join("claims")?,
            root,
        };
        // Checks the longest claim, so that a limit is not first hit in the background.
        input::key(layout.keys_of(Uuid::nil())?.claim(MAX_COUNT, u64::MAX)?)?;
        Ok(layout)
    }

    pub(super) fn keys_of(&self, id: Uuid) -> Result<MemberKeys> {
        let id = id.to_string();
        Ok(MemberKeys { member: self.members.join(&id)?, claims: self.claims.join(&id)? })
    }

    /// The member's id, if this entry is a member's key.
    pub(super) fn member_id(&self, entry: &Entry) -> Option<Uuid> {
        let is_member =
            entry.key.is_child_of(&self.members) && entry.is_ephemeral() && !entry.has_ttl();
        Uuid::try_parse(entry.key.name()).ok().filter(|_| is_member)
    }
}

impl MemberKeys {
    /// A member never uses a `serial` twice for one partition, so a deleted claim never returns.
    pub(super) fn claim(&self, partition: u32, serial: u64) -> Result<Key> {
        self.claims.join(&format!("{partition}-{serial}"))
    }
}

/// The partition in the name of a claim.
pub(super) fn claimed_partition(claim: &Key) -> Option<u32> {
    claim.name().split_once('-')?.0.parse().ok()
}

/// The value of a member's key. The member and the coordinator change it by compare-and-set.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct MemberRecord {
    /// The name of the member's client, for operators.
    pub(super) name: String,
    /// How many partitions the group has.
    pub(super) count: u32,
    /// The partitions that the member is to own.
    pub(super) assigned: PartitionSet,
    /// The partitions that it must give up, and may still own.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) revoked: PartitionSet,
    /// The partitions that the member had before it reconnected. The coordinator removes this field
    /// once it has read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) previous: Option<PartitionSet>,
    /// Whether it wants no more partitions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) leaving: bool,
}

impl MemberRecord {
    /// The count in a member's key. This does not expand the sets, which can be large.
    pub(super) fn count_in(entry: &Entry) -> Option<u32> {
        #[derive(Deserialize)]
        struct Counted {
            count: u32,
        }
        entry.json::<Counted>().ok().map(|it| it.count)
    }

    /// The partitions that no other member may be given.
    pub(super) fn reserved(&self) -> impl Iterator<Item = u32> {
        self.assigned.union(&self.revoked).copied()
    }
}

#[cfg(test)]
mod tests {
    use rollkeep_api::limits;

    use super::*;

    #[test]
    fn the_stored_record_keeps_its_form() {
        let plain = MemberRecord { name: "a".into(), count: 64, ..MemberRecord::default() };
        let full = MemberRecord {
            assigned: (0..16).chain([32, 40, 41]).collect(),
            revoked: (16..20).collect(),
            previous: Some(PartitionSet::default()),
            leaving: true,
            ..plain.clone()
        };
        let texts = [
            r#"{"name":"a","count":64,"assigned":""}"#,
            r#"{"name":"a","count":64,"assigned":"0-15,32,40-41","revoked":"16-19","previous":"","leaving":true}"#,
        ];
        for (record, text) in [plain, full].into_iter().zip(texts) {
            assert_eq!(serde_json::to_string(&record).unwrap(), text);
            assert_eq!(serde_json::from_str::<MemberRecord>(text).unwrap(), record);
        }
    }

    #[test]
    fn the_most_scattered_record_fits_in_a_value() {
        let every_other = |first| (first..MAX_COUNT).step_by(2).collect();
        let record = MemberRecord {
            assigned: every_other(0),
            revoked: every_other(1),
            previous: Some(every_other(0)),
            ..MemberRecord::default()
        };
        assert!(serde_json::to_vec(&record).unwrap().len() < limits::VALUE_BYTES / 2);
    }
}
