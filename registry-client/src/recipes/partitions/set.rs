//! Sets of partition numbers, and their stored form.

use std::{
    collections::BTreeSet,
    ops::{Deref, DerefMut},
};

use serde::{Deserialize, Serialize};

/// The largest number of partitions that a group can have.
pub const MAX_COUNT: u32 = 16_384;

/// Stored as text with ranges in rising order, such as `0-15,32,40-41`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct PartitionSet(BTreeSet<u32>);

impl Deref for PartitionSet {
    type Target = BTreeSet<u32>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for PartitionSet {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl FromIterator<u32> for PartitionSet {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        Self(numbers.into_iter().collect())
    }
}

impl From<PartitionSet> for String {
    fn from(set: PartitionSet) -> Self {
        let numbers = Vec::from_iter(set.0);
        let ranges = numbers.chunk_by(|a, b| a + 1 == *b).map(|range| match range {
            [first, .., last] => format!("{first}-{last}"),
            _ => range[0].to_string(),
        });
        ranges.collect::<Vec<_>>().join(",")
    }
}

impl TryFrom<String> for PartitionSet {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let number = |text: &str| text.parse().ok().filter(|number| *number < MAX_COUNT);
        let mut numbers: Vec<u32> = Vec::new();
        for range in text.split_terminator(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            match (number(first), number(last)) {
                (Some(first), Some(last)) if first <= last && numbers.last() < Some(&first) => {
                    numbers.extend(first..=last);
                }
                _ => return Err("expected ranges of partition numbers, in rising order"),
            }
        }
        Ok(numbers.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_set_is_read_back_from_its_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for density in 0..=100 {
            let set: PartitionSet = (0..200).filter(|_| random.u32(..100) < density).collect();
            assert_eq!(String::from(set.clone()).try_into(), Ok(set));
        }
    }

    #[test]
    fn a_malformed_or_oversized_text_is_refused() {
        for text in [",", "a", "-1", "1-", "3-2", "2,1", "0-5,5", "16384", "0-4294967295"] {
            assert!(PartitionSet::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
