//! Answers the requests that change nothing.

use super::{Identities, Node, NodeKey, Tree, path::ROOT};
use crate::wire::{ErrorCode, Permissions, Read, Response, ZkSessionId};

impl Tree {
    pub(crate) fn read(&self, caller: &Identities, read: &Read) -> Result<Response, ErrorCode> {
        let readable = |path| self.permitted(caller, path, Permissions::READ);
        Ok(match read {
            Read::Exists { path, .. } if path.contains('\0') => {
                return Err(ErrorCode::BadArguments);
            }
            Read::Exists { path, .. } => Response::Stat(readable(path)?.stat()),
            Read::Data { path, .. } => {
                let node = readable(path)?;
                Response::Data(node.data.clone(), node.stat())
            }
            Read::Children { path, with_stat, .. } => {
                let stat = readable(path)?.stat();
                let children = self.nodes.range(NodeKey::children_of(path));
                let names = children.map(|(key, _)| key.name().to_owned()).collect();
                Response::Children(names, with_stat.then_some(stat))
            }
            Read::DescendantCount { path } => {
                readable(path)?;
                if path == ROOT {
                    return Ok(Response::Count(self.nodes.len() - 1));
                }
                let ranges = [NodeKey::children_of(path), NodeKey::deeper_descendants_of(path)];
                Response::Count(ranges.map(|keys| self.nodes.range(keys).count()).iter().sum())
            }
            Read::Acl { path } => {
                let node = self.permitted(caller, path, Permissions::READ_OR_ADMIN)?;
                Response::Acl(node.acl.shown_to(caller), node.stat())
            }
        })
    }

    /// The paths of a session's ephemeral nodes that start with this text.
    pub(crate) fn ephemerals(&self, session: ZkSessionId, prefix: &str) -> Vec<String> {
        let prefix = if matches!(prefix.trim(), "" | "/") { "" } else { prefix };
        let paths = self.ephemerals.get(&session).into_iter().flatten().map(NodeKey::path);
        paths.filter(|path| path.starts_with(prefix)).collect()
    }

    /// The node, if it exists and the caller has one of these rights on it.
    pub(super) fn permitted(
        &self,
        caller: &Identities,
        path: &str,
        any_of: Permissions,
    ) -> Result<&Node, ErrorCode> {
        let node = self.node(path).ok_or(ErrorCode::NoNode)?;
        node.acl.require(caller, any_of).map(|()| node)
    }
}
