//! One holder at a time, rising tokens, and no increment lost.

use anyhow::{Result, ensure};

use crate::history::record::{CallResult, History};

pub(super) fn check(history: &History) -> Result<()> {
    let mut holds = history.holds.clone();
    holds.sort_by_key(|hold| hold.start);
    for [earlier, later] in holds.array_windows() {
        ensure!(earlier.end <= later.start, "a lock has one holder: {earlier:?} and {later:?}");
        ensure!(earlier.token < later.token, "tokens only rise: {earlier:?}, then {later:?}");
    }

    let answered = |answer| history.increments.iter().filter(move |write| write.answer == answer);
    let mut applied: Vec<_> = answered(CallResult::Applied).collect();
    for write in &applied {
        let successor = holds.get(holds.partition_point(|hold| hold.token <= write.token));
        ensure!(
            successor.is_none_or(|successor| write.start < successor.start),
            "a deposed holder cannot write: {write:?} began after {successor:?}"
        );
    }
    applied.sort_by_key(|write| write.count);
    for [earlier, later] in applied.array_windows() {
        ensure!(
            earlier.count < later.count && earlier.token <= later.token,
            "fenced writes lose no increment: {earlier:?} and {later:?} were both applied"
        );
    }
    let least = applied.last().map_or(0, |write| write.count);
    let most = (applied.len() + answered(CallResult::Unknown).count()) as u64;
    ensure!(
        (least..=most).contains(&history.final_count),
        "the counter counts the fenced writes: expected {least} to {most}, got {}",
        history.final_count
    );
    Ok(())
}
