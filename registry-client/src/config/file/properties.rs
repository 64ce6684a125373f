//! Reads Java's `.properties` format. As in Spring, a `#---` line starts another document.

use java_properties::{LineContent, PropertiesIter};

use super::{Document, Reason};
use crate::config::source::Property;

pub(super) fn read(text: &str) -> Result<Vec<Document>, Reason> {
    let text = text.replace("\r\n", "\n");
    let lines: Vec<&str> = text.split(['\n', '\r']).collect();
    let mut documents = Vec::new();
    let mut document = Document::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|error| format!("not valid properties: {error}"))?;
        let starts_document = is_separator(&lines, line.line_number());
        match line.consume_content() {
            LineContent::KVPair(key, text) => document.push(Property::new(key, text)),
            LineContent::Comment(_) if starts_document => {
                documents.push(std::mem::take(&mut document));
            }
            LineContent::Comment(_) => {}
        }
    }
    documents.push(document);
    Ok(documents)
}

/// Whether the line with this number is exactly `#---` or `!---`. The parser cannot tell, because it
/// returns the same comment for `# ---`.
fn is_separator(lines: &[&str], number: usize) -> bool {
    let line = number.checked_sub(1).and_then(|index| lines.get(index));
    line.is_some_and(|line| matches!(line.trim_end(), "#---" | "!---"))
}
