//! Reads YAML from the parser's events. A loader would turn `007` into 7, and copy every alias.

use std::{collections::HashMap, str::Chars};

use yaml_rust2::{
    parser::{Event, Parser, Tag},
    scanner::TScalarStyle,
};

use super::{
    Document, Reason,
    tree::{Flattener, Node, next_depth},
};
use crate::config::source::Value;

/// A key that is longer, or is not text, names no setting and is dropped. Otherwise, each alias to
/// a long key would copy it.
const MAX_KEY_LENGTH: usize = 256;

pub(super) fn read(text: &str) -> Result<Vec<Document>, Reason> {
    if let Some(index) = text.lines().position(has_unicode_space) {
        let line = index + 1;
        return Err(format!(
            "line {line} has a no-break or wide space beside its key: type a plain one"
        ));
    }
    let mut builder = TreeBuilder { parser: Parser::new_from_str(text), anchors: HashMap::new() };
    let mut flattener = Flattener::default();
    let mut documents = Vec::new();
    loop {
        match builder.event()? {
            Event::StreamEnd => return Ok(documents),
            Event::StreamStart | Event::DocumentStart | Event::DocumentEnd => {}
            event => documents.push(flattener.flatten(&builder.node(event, 0)?)?),
        }
    }
}

/// Text that is pasted from a web page may have a no-break or wide space. The line looks like
/// `key: value`, but YAML reads it as one value, or as a different key.
fn has_unicode_space(line: &str) -> bool {
    const UNICODE_SPACES: [char; 2] = ['\u{a0}', '\u{3000}'];
    let (indentation, content) = line.split_at(line.len() - line.trim_start().len());
    content.split_once(':').is_some_and(|(key, rest)| {
        key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            && (rest.starts_with(UNICODE_SPACES) || indentation.contains(UNICODE_SPACES))
    })
}

struct TreeBuilder<'t> {
    parser: Parser<Chars<'t>>,
    anchors: HashMap<usize, Node>,
}

impl TreeBuilder<'_> {
    fn event(&mut self) -> Result<Event, Reason> {
        self.parser.next_token().map(|(event, _)| event).map_err(|error| {
            let (line, column) = (error.marker().line(), error.marker().col() + 1);
            format!("not valid YAML at line {line}, column {column}: {}", error.info())
        })
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Node, Reason> {
        let (node, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                (Node::scalar(scalar(text, style, tag)), anchor)
            }
            Event::SequenceStart(anchor, _) => (Node::list(self.items(depth)?)?, anchor),
            Event::MappingStart(anchor, _) => {
                let entry = |pair: &[Node]| {
                    let key = pair[0].text().filter(|key| key.len() <= MAX_KEY_LENGTH)?;
                    Some((key.to_owned(), pair[1].clone()))
                };
                (Node::map(self.items(depth)?.chunks_exact(2).filter_map(entry).collect())?, anchor)
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).ok_or("a YAML alias refers to itself")?;
                return Ok(node.clone());
            }
            _ => return Err("the YAML ends in the middle of a value".into()),
        };
        self.anchors.insert(anchor, node.clone());
        Ok(node)
    }

    /// Reads the rest of a sequence or a mapping. In a mapping, keys and values alternate.
    fn items(&mut self, depth: usize) -> Result<Vec<Node>, Reason> {
        let depth = next_depth(depth)?;
        let mut items = Vec::new();
        loop {
            match self.event()? {
                Event::SequenceEnd | Event::MappingEnd => return Ok(items),
                event => items.push(self.node(event, depth)?),
            }
        }
    }
}

fn scalar(text: String, style: TScalarStyle, tag: Option<Tag>) -> Value {
    let is_null =
        style == TScalarStyle::Plain && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
    match tag {
        Some(tag) if tag.suffix == "str" => Value::Text(text),
        // An unknown tag is most likely a password that starts with `!`.
        Some(tag) if !tag.handle.starts_with("tag:yaml.org") => Value::Structure,
        _ if is_null => Value::Null,
        _ => Value::Text(text),
    }
}
