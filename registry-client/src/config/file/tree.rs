//! The tree that YAML, TOML and JSON are parsed into, and its conversion to dotted keys.

use std::{collections::HashSet, rc::Rc};

use super::{Document, Reason};
use crate::config::source::{Property, Value};

const MAX_DEPTH: usize = 64;
/// The most bytes in all documents of one file, when every alias and key is written out in full.
const MAX_EXPANDED_SIZE: usize = 16 * 1024 * 1024;
/// The bytes that are counted for each node, in addition to its key and text.
const NODE_COST: usize = 32;
/// YAML's key for including the entries of another mapping.
const MERGE_KEY: &str = "<<";

/// A tree whose depth is limited, so that walking or dropping it cannot overflow the stack.
/// Clones share their memory.
#[derive(Clone)]
pub(super) struct Node {
    kind: Rc<NodeKind>,
    height: usize,
}

enum NodeKind {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn scalar(value: Value) -> Self {
        Self { kind: Rc::new(NodeKind::Scalar(value)), height: 0 }
    }

    pub fn list(items: Vec<Self>) -> Result<Self, Reason> {
        let below = items.iter().map(|item| item.height).max();
        Ok(Self { height: next_depth(below.unwrap_or(0))?, kind: Rc::new(NodeKind::List(items)) })
    }

    pub fn map(entries: Vec<(String, Self)>) -> Result<Self, Reason> {
        let below = entries.iter().map(|(_, value)| value.height).max();
        Ok(Self { height: next_depth(below.unwrap_or(0))?, kind: Rc::new(NodeKind::Map(entries)) })
    }

    pub fn text(&self) -> Option<&str> {
        match &*self.kind {
            NodeKind::Scalar(Value::Text(text)) => Some(text),
            _ => None,
        }
    }
}

/// Returns `depth + 1`, or an error if that is too deep.
pub(super) fn next_depth(depth: usize) -> Result<usize, Reason> {
    if depth >= MAX_DEPTH {
        return Err(format!("it is nested more than {MAX_DEPTH} levels deep"));
    }
    Ok(depth + 1)
}

/// Converts the trees of one file to dotted keys, and limits their total size.
#[derive(Default)]
pub(super) struct Flattener {
    document: Document,
    total_size: usize,
}

impl Flattener {
    pub fn flatten(&mut self, root: &Node) -> Result<Document, Reason> {
        match &*root.kind {
            NodeKind::Map(_) => self.add_entries("", root, &mut HashSet::new())?,
            NodeKind::Scalar(Value::Null) => {}
            _ => return Err("expected keys with values, such as registry.url".into()),
        }
        Ok(std::mem::take(&mut self.document))
    }

    fn add(&mut self, key: String, node: &Node) -> Result<(), Reason> {
        self.count(key.len() + node.text().map_or(0, str::len))?;
        match &*node.kind {
            NodeKind::Scalar(value) => self.document.push(Property { key, value: value.clone() }),
            NodeKind::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add(format!("{key}[{index}]"), item)?;
                }
            }
            NodeKind::Map(_) => {
                self.add_entries(&format!("{key}."), node, &mut HashSet::new())?;
                self.document.push(Property { key, value: Value::Structure });
            }
        }
        Ok(())
    }

    /// Adds a mapping's own entries, and then those that it includes. Skips the keys in `seen`.
    fn add_entries<'n>(
        &mut self,
        prefix: &str,
        node: &'n Node,
        seen: &mut HashSet<&'n str>,
    ) -> Result<(), Reason> {
        self.count(0)?;
        let entries = match &*node.kind {
            NodeKind::Map(entries) => entries,
            NodeKind::List(maps) => {
                return maps.iter().try_for_each(|map| self.add_entries(prefix, map, seen));
            }
            NodeKind::Scalar(_) => return Err(format!("expected a mapping after {MERGE_KEY}")),
        };
        let (merged, own): (Vec<_>, Vec<_>) = entries.iter().partition(|(key, _)| key == MERGE_KEY);
        for (key, value) in &own {
            if seen.contains(key.as_str()) {
                self.count(key.len())?;
            } else {
                self.add(format!("{prefix}{}", key.trim()), value)?;
            }
        }
        seen.extend(own.iter().map(|(key, _)| key.as_str()));
        merged.iter().try_for_each(|(_, maps)| self.add_entries(prefix, maps, seen))
    }

    fn count(&mut self, bytes: usize) -> Result<(), Reason> {
        const TOO_LARGE: &str =
            "it is larger than 16 MiB when its aliases and nested keys are written out in full";
        self.total_size += NODE_COST + bytes;
        if self.total_size > MAX_EXPANDED_SIZE { Err(TOO_LARGE.into()) } else { Ok(()) }
    }
}
