//! What the nested formats are read into, and how it becomes dotted keys.

use std::{collections::HashSet, rc::Rc};

use super::{Document, Flaw};
use crate::config::source::{Assignment, Value};

const DEEPEST: usize = 64;
/// How many bytes the documents of one file may come to, with every alias and key written out.
const LARGEST_EXPANSION: usize = 16 * 1024 * 1024;
/// What a node counts for, beside its key and text.
const NODE_COST: usize = 32;
/// The key that takes in another mapping's entries.
const MERGE_KEY: &str = "<<";

/// A value no deeper than [`DEEPEST`], so that walking and dropping it are safe. Clones share.
#[derive(Clone)]
pub(super) struct Node {
    content: Rc<Content>,
    height: usize,
}

enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub fn scalar(value: Value) -> Self {
        Self { content: Rc::new(Content::Scalar(value)), height: 0 }
    }

    pub fn list(items: Vec<Self>) -> Result<Self, Flaw> {
        let below = items.iter().map(|item| item.height).max();
        Ok(Self { height: deeper(below.unwrap_or(0))?, content: Rc::new(Content::List(items)) })
    }

    pub fn map(entries: Vec<(String, Self)>) -> Result<Self, Flaw> {
        let below = entries.iter().map(|(_, value)| value.height).max();
        Ok(Self { height: deeper(below.unwrap_or(0))?, content: Rc::new(Content::Map(entries)) })
    }

    pub fn text(&self) -> Option<&str> {
        match &*self.content {
            Content::Scalar(Value::Text(text)) => Some(text),
            _ => None,
        }
    }
}

/// One level more than `depth`, if that is allowed.
pub(super) fn deeper(depth: usize) -> Result<usize, Flaw> {
    if depth >= DEEPEST {
        return Err(format!("it is nested more than {DEEPEST} levels deep"));
    }
    Ok(depth + 1)
}

/// Writes trees out as dotted keys, within one allowance for all of them.
pub(super) struct Flattener {
    allowance: usize,
}

impl Flattener {
    pub fn new() -> Self {
        Self { allowance: LARGEST_EXPANSION }
    }

    pub fn flatten(&mut self, root: &Node) -> Result<Document, Flaw> {
        let mut document = Document::new();
        match &*root.content {
            Content::Map(_) => self.entries("", root, &mut HashSet::new(), &mut document)?,
            Content::Scalar(Value::Null) => {}
            _ => return Err("expected keys with values, such as registry.url".into()),
        }
        Ok(document)
    }

    fn node(&mut self, key: String, node: &Node, document: &mut Document) -> Result<(), Flaw> {
        self.spend(key.len() + node.text().map_or(0, str::len))?;
        let value = match &*node.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.node(format!("{key}[{index}]"), item, document)?;
                }
                return Ok(());
            }
            Content::Map(_) => {
                self.entries(&format!("{key}."), node, &mut HashSet::new(), document)?;
                Value::Structure
            }
        };
        document.push(Assignment { key, value });
        Ok(())
    }

    /// A mapping's own entries, then those that it merges in and that are not `taken` yet.
    fn entries<'n>(
        &mut self,
        prefix: &str,
        node: &'n Node,
        taken: &mut HashSet<&'n str>,
        document: &mut Document,
    ) -> Result<(), Flaw> {
        self.spend(0)?;
        let entries = match &*node.content {
            Content::Map(entries) => entries,
            Content::List(maps) => {
                return maps.iter().try_for_each(|map| self.entries(prefix, map, taken, document));
            }
            Content::Scalar(_) => return Err(format!("expected a mapping after {MERGE_KEY}")),
        };
        let (merged, own): (Vec<_>, Vec<_>) = entries.iter().partition(|(key, _)| key == MERGE_KEY);
        for (key, value) in &own {
            if taken.contains(key.as_str()) {
                self.spend(key.len())?;
            } else {
                self.node(format!("{prefix}{}", key.trim()), value, document)?;
            }
        }
        taken.extend(own.iter().map(|(key, _)| key.as_str()));
        merged.iter().try_for_each(|(_, maps)| self.entries(prefix, maps, taken, document))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Flaw> {
        self.allowance = self.allowance.checked_sub(NODE_COST + bytes).ok_or(
            "it comes to more than 16 MiB with its aliases and nested keys written out in full",
        )?;
        Ok(())
    }
}
