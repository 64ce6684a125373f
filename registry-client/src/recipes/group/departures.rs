//! Removing the marks of old clean departures.

use rollkeep_api::Result;

use super::layout::Layout;
use crate::{Client, Transaction};

/// How many clean departures a group remembers at least. If an observer is so far behind that the
/// mark of a departure is gone, it reports a crash.
const DEPARTURES_KEPT: usize = 256;
/// On average, the old marks are removed once in this many departures, because that must list all
/// marks. A random number decides and not a counter, because a process may leave only once.
const DEPARTURES_PER_CLEANUP: u32 = 64;
/// How many marks one transaction deletes. It leaves room for the ancestors of the deepest key.
const MARKS_AT_ONCE: usize = 64;

/// Called after each clean departure. Now and then it removes the oldest marks.
pub(super) async fn forget_old(client: &Client, layout: &Layout) -> Result<()> {
    if fastrand::u32(..DEPARTURES_PER_CLEANUP) != 0 {
        return Ok(());
    }
    let mut marks = client.list(&layout.left).await?;
    marks.sort_by_key(|mark| mark.version);
    marks.truncate(marks.len().saturating_sub(DEPARTURES_KEPT));
    for batch in marks.chunks(MARKS_AT_ONCE) {
        // The condition fails if another member is doing the same, and this one then stops.
        let is_first = Transaction::new().if_exists(&batch[0].key);
        let delete = batch.iter().fold(is_first, |all, mark| all.delete(&mark.key));
        client.commit_repeatable(&delete).await?;
    }
    Ok(())
}
