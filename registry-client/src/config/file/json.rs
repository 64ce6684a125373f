//! Reads JSON, and keeps numbers as they were written.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{
    Document, Reason,
    tree::{Flattener, Node, next_depth},
};
use crate::config::source::Value;

pub(super) fn read(text: &str) -> Result<Document, Reason> {
    Flattener::default().flatten(&node(parse(text)?, 0)?)
}

fn node(raw: &RawValue, depth: usize) -> Result<Node, Reason> {
    let text = raw.get();
    let child = |raw| node(raw, next_depth(depth)?);
    match text.chars().next() {
        Some('{') => {
            let entries = parse::<BTreeMap<String, &RawValue>>(text)?.into_iter();
            Node::map(
                entries.map(|(key, raw)| Ok((key, child(raw)?))).collect::<Result<_, Reason>>()?,
            )
        }
        Some('[') => {
            Node::list(parse::<Vec<_>>(text)?.into_iter().map(child).collect::<Result<_, _>>()?)
        }
        Some('"') => Ok(Node::scalar(Value::Text(parse(text)?))),
        Some('n') => Ok(Node::scalar(Value::Null)),
        _ => Ok(Node::scalar(Value::Text(text.to_owned()))),
    }
}

fn parse<'t, T: serde::Deserialize<'t>>(text: &'t str) -> Result<T, Reason> {
    serde_json::from_str(text).map_err(|error| format!("not valid JSON: {error}"))
}
