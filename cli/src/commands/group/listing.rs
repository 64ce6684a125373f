//! A group's members, as JSON and as a table.

use std::sync::Arc;

use rollkeep::group::{GroupView, Peer};
use serde_json::value::RawValue;

use crate::{
    error::{CliError, CliResult},
    output::Output,
};

/// Metadata is kept as its member wrote it, so that no number loses digits.
pub type Metadata = Box<RawValue>;

/// The members at one moment, sorted by name.
#[derive(Clone)]
pub struct Listing {
    members: Vec<Arc<Peer<Metadata>>>,
    json: String,
}

impl Listing {
    pub fn of(view: &GroupView<Metadata>) -> CliResult<Self> {
        let members = view.members();
        let peers: Vec<_> = members.iter().map(Arc::as_ref).collect();
        let json = on_one_line(&serde_json::to_string(&peers).map_err(CliError::failed)?) + "\n";
        Ok(Self { members, json })
    }

    /// One line with an array.
    pub fn json(&self) -> &[u8] {
        self.json.as_bytes()
    }

    /// Whether each name in `other` is in this listing too.
    pub fn has_all_names_of(&self, other: &Self) -> bool {
        let has = |name| self.members.binary_search_by_key(&name, |peer| &peer.name).is_ok();
        other.members.iter().all(|peer| has(&peer.name))
    }

    pub async fn print(&self, output: &mut Output) -> CliResult {
        if output.is_json {
            return output.bytes(self.json()).await;
        }
        let peers: Vec<_> = self.members.iter().map(Arc::as_ref).collect();
        let row = |peer: &&Peer<Metadata>| {
            [peer.name.clone(), peer.incarnation.to_string(), on_one_line(peer.metadata.get())]
        };
        output.table(&peers, ["NAME", "INCARNATION", "METADATA"], row).await
    }
}

impl PartialEq for Listing {
    fn eq(&self, other: &Self) -> bool {
        self.json == other.json
    }
}

/// JSON has these characters only between its values, so removing them changes no value.
fn on_one_line(json: &str) -> String {
    json.replace(['\n', '\r', '\t'], "")
}
