//! The accounts that may read what a session writes.

use base64::{Engine, prelude::BASE64_STANDARD};
use rollkeep_api::{Result, Setting, Settings};
use rollkeep_ensemble::zookeeper::DIGEST;

pub(crate) const READER_DIGESTS: Setting =
    Setting::new("reader-digests").with_aliases(&["zookeeper.reader-digests"]).secret();
/// The size of SHA-1, the shortest hash that a server uses.
const SHORTEST_HASH_BYTES: usize = 20;

/// The accounts that may read the session's znodes, each as `user:hash`.
pub(crate) fn readers(settings: &Settings) -> Result<Vec<&str>> {
    let Some(listed) = settings.text(&READER_DIGESTS) else { return Ok(Vec::new()) };
    if !settings.is_set(&DIGEST) && !settings.is_set(&Setting::USER) {
        return Err(settings.invalid(&DIGEST, "user:password, because reader-digests is set"));
    }
    // A password in place of the hash would be stored in every ACL as it is.
    let is_hash =
        |text| BASE64_STANDARD.decode(text).is_ok_and(|it| it.len() >= SHORTEST_HASH_BYTES);
    let readers: Vec<&str> = listed.split(',').map(str::trim).collect();
    if !readers.iter().all(|reader| reader.split_once(':').is_some_and(|(_, hash)| is_hash(hash))) {
        let expected = "user:hash as in a ZooKeeper ACL, with commas between the accounts";
        return Err(settings.invalid(&READER_DIGESTS, expected));
    }
    Ok(readers)
}
