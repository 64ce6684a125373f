use bytes::Bytes;

use crate::{
    entry::{Entry, Version},
    key::Key,
    session::SessionId,
};

/// Conditions and writes that a back end applies in one atomic step, or not at all.
///
/// The back end first checks the conditions, and then these two *tree rules*. It checks both
/// against the state *before* the commit.
///
/// - No key may be put below an ephemeral key.
/// - A key that has descendants may not be deleted or made ephemeral. This also applies if the key
///   itself has no value.
///
/// The client guarantees the following, so a back end need not check it:
///
/// - The commit is within the [`limits`](crate::limits), and does not name the root.
/// - No key is written twice.
/// - No write is below a key that the same commit deletes or makes ephemeral.
///
/// Either list may be empty.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// The conditions, which must all hold.
    pub conditions: Vec<Condition>,
    /// The changes to make.
    pub writes: Vec<Write>,
}

impl Commit {
    /// Creates a commit with these conditions and writes.
    pub fn new(
        conditions: impl IntoIterator<Item = Condition>,
        writes: impl IntoIterator<Item = Write>,
    ) -> Self {
        Self { conditions: conditions.into_iter().collect(), writes: writes.into_iter().collect() }
    }

    /// Checks the conditions and then the tree rules. Returns the outcome to report if one of them
    /// fails, and `None` if the commit may be applied.
    ///
    /// `entry` returns a key's entry, and `has_descendants` says whether any key is below it. Both
    /// must describe the state before the commit.
    ///
    /// ```
    /// # use rollkeep_api::{Commit, Key, Outcome, SessionId, Write};
    /// let commit = Commit::new([], [Write::Delete(Key::parse("/jobs")?)]);
    /// let refusal = commit.refusal(SessionId::new(1), |_| None, |key| *key == "/jobs");
    /// assert_eq!(refusal, Some(Outcome::TreeRule(0)));
    /// # Ok::<(), rollkeep_api::Error>(())
    /// ```
    pub fn refusal<'e>(
        &self,
        session: SessionId,
        entry: impl Fn(&Key) -> Option<&'e Entry>,
        has_descendants: impl Fn(&Key) -> bool,
    ) -> Option<Outcome> {
        let fails = |condition: &Condition| !condition.holds(entry(condition.key()), session);
        if let Some(index) = self.conditions.iter().position(fails) {
            return Some(Outcome::ConditionFailed(index));
        }
        let is_ephemeral = |key: &Key| entry(key).is_some_and(Entry::is_ephemeral);
        let breaks_rule = |write: &Write| write.breaks_tree_rule(is_ephemeral, &has_descendants);
        self.writes.iter().position(breaks_rule).map(Outcome::TreeRule)
    }
}

/// Something that must be true of one key.
///
/// A back end must check every kind of condition, so this enum is exhaustive. Adding a variant
/// would be a breaking change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Condition {
    /// The key has a value.
    Exists(Key),
    /// The key has no value. It may have descendants.
    Absent(Key),
    /// The key exists and its last write has this version.
    Version(Key, Version),
    /// The key exists and belongs to the committing session.
    Owned(Key),
}

impl Condition {
    /// The key that is tested.
    pub fn key(&self) -> &Key {
        match self {
            Self::Exists(key) | Self::Absent(key) | Self::Version(key, _) | Self::Owned(key) => key,
        }
    }

    /// Whether the condition holds. `entry` is the key's current entry, and `session` is the
    /// session that commits.
    pub fn holds(&self, entry: Option<&Entry>, session: SessionId) -> bool {
        match self {
            Self::Exists(_) => entry.is_some(),
            Self::Absent(_) => entry.is_none(),
            Self::Version(_, version) => entry.is_some_and(|entry| entry.version == *version),
            Self::Owned(_) => entry.is_some_and(|entry| entry.owner == Some(session)),
        }
    }
}

/// A change to one key.
///
/// A back end must apply every kind of write, so this enum is exhaustive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Write {
    /// Sets the value. An existing key keeps its owner; a new one is persistent.
    Put(Key, Bytes),
    /// Sets the value and makes the committing session the owner, even if another session owned the
    /// key.
    PutEphemeral(Key, Bytes),
    /// Removes the key, if it exists.
    Delete(Key),
}

impl Write {
    /// The key that is changed.
    pub fn key(&self) -> &Key {
        match self {
            Self::Put(key, _) | Self::PutEphemeral(key, _) | Self::Delete(key) => key,
        }
    }

    /// The value that is stored, or `None` for a delete.
    pub fn value(&self) -> Option<&Bytes> {
        match self {
            Self::Put(_, value) | Self::PutEphemeral(_, value) => Some(value),
            Self::Delete(_) => None,
        }
    }

    /// Whether the tree rules allow this write only on a key that has no descendants.
    pub fn needs_leaf(&self) -> bool {
        !matches!(self, Self::Put(..))
    }

    /// The keys that must not be ephemeral for the tree rules to allow this write. For a put, these
    /// are all the key's ancestors. For a delete there are none.
    ///
    /// If the server checks the tree rules, build its request from this method and
    /// [`needs_leaf`](Self::needs_leaf).
    pub fn ancestors_to_check(&self) -> impl Iterator<Item = Key> + use<> {
        self.value().map(|_| self.key().ancestors()).into_iter().flatten()
    }

    /// Whether the tree rules refuse this write, given the state before its commit.
    #[doc(hidden)]
    pub fn breaks_tree_rule(
        &self,
        is_ephemeral: impl Fn(&Key) -> bool,
        has_descendants: impl FnOnce(&Key) -> bool,
    ) -> bool {
        (self.needs_leaf() && has_descendants(self.key()))
            || self.ancestors_to_check().any(|ancestor| is_ephemeral(&ancestor))
    }
}

/// The store's answer to a commit: it was applied, or a condition or a tree rule stopped it.
///
/// A back end reports any other refusal as an [`Error`](crate::Error), so this enum is exhaustive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome<T = Version> {
    /// The whole commit was applied. Every key that it put now has this version. If it put no key,
    /// this can be any version that the store has reached.
    Committed(T),
    /// Nothing was applied. The number is the index of the first condition that does not hold.
    ConditionFailed(usize),
    /// Nothing was applied, although the conditions hold. The number is the index of the first
    /// write that breaks a tree rule.
    TreeRule(usize),
}

impl<T> Outcome<T> {
    /// Applies a function to the value in [`Committed`](Self::Committed), and leaves the other
    /// outcomes as they are.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Committed(value) => Outcome::Committed(change(value)),
            Self::ConditionFailed(index) => Outcome::ConditionFailed(index),
            Self::TreeRule(index) => Outcome::TreeRule(index),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: SessionId = SessionId::new(1);

    fn key(text: &str) -> Key {
        Key::parse(text).unwrap()
    }

    /// Checks a commit against a store whose only key, `/dir/member`, is ephemeral.
    fn refusal(conditions: Vec<Condition>, writes: Vec<Write>) -> Option<Outcome> {
        let member = Entry::new(key("/dir/member"), "", Version::new(1)).with_owner(Some(SESSION));
        Commit::new(conditions, writes).refusal(
            SESSION,
            |key| (*key == member.key).then_some(&member),
            |key| member.key.is_below(key),
        )
    }

    #[test]
    fn each_kind_of_write_has_its_tree_rules() {
        let cases = [
            (Write::Put(key("/dir"), Bytes::new()), false),
            (Write::PutEphemeral(key("/dir"), Bytes::new()), true),
            (Write::Delete(key("/dir")), true),
            (Write::Put(key("/dir/member/a/b"), Bytes::new()), true),
            (Write::PutEphemeral(key("/dir/member/a"), Bytes::new()), true),
            (Write::Delete(key("/dir/member/a")), false),
            (Write::Delete(key("/dir/member")), false),
        ];
        for (write, is_refused) in cases {
            let expected = is_refused.then_some(Outcome::TreeRule(0));
            assert_eq!(refusal(Vec::new(), vec![write.clone()]), expected, "{write:?}");
        }
    }

    #[test]
    fn a_failed_condition_is_reported_before_a_tree_rule() {
        let conditions = vec![Condition::Owned(key("/dir/member")), Condition::Exists(key("/x"))];
        let writes = vec![Write::Delete(key("/dir"))];
        assert_eq!(refusal(conditions, writes), Some(Outcome::ConditionFailed(1)));
    }
}
