//! Reads TOML, and keeps numbers and dates as they were written.

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    Document, Reason,
    tree::{Flattener, Node, next_depth},
};
use crate::config::source::Value;

pub(super) fn read(text: &str) -> Result<Document, Reason> {
    // The parser's full message quotes the line, which may hold a password.
    let root = DeTable::parse(text).map_err(|error| {
        let before = text.bytes().take(error.span().map_or(0, |span| span.start));
        let line = before.filter(|byte| *byte == b'\n').count() + 1;
        format!("not valid TOML at line {line}: {}", error.message())
    })?;
    Flattener::default().flatten(&table(root.get_ref(), text, 0)?)
}

fn table(table: &DeTable<'_>, text: &str, depth: usize) -> Result<Node, Reason> {
    let entries =
        table.iter().map(|(key, value)| Ok((key.get_ref().to_string(), node(value, text, depth)?)));
    Node::map(entries.collect::<Result<_, Reason>>()?)
}

fn node(value: &Spanned<DeValue<'_>>, text: &str, depth: usize) -> Result<Node, Reason> {
    let depth = next_depth(depth)?;
    match value.get_ref() {
        DeValue::Table(inner) => table(inner, text, depth),
        DeValue::Array(items) => {
            Node::list(items.iter().map(|item| node(item, text, depth)).collect::<Result<_, _>>()?)
        }
        DeValue::String(string) => Ok(Node::scalar(Value::Text(string.to_string()))),
        _ => Ok(Node::scalar(Value::Text(text.get(value.span()).unwrap_or_default().to_owned()))),
    }
}
