//! Makes text from a store, a server or a file safe to print on a terminal.

use std::fmt::Write;

/// Formats a value as one line from which its exact bytes can be recovered. Backslashes are
/// doubled. Control characters and bytes that are not UTF-8 are escaped.
pub fn escape_value(value: &[u8]) -> String {
    let mut line = String::with_capacity(value.len());
    for chunk in value.utf8_chunks() {
        line += &escape_controls(&chunk.valid().replace('\\', r"\\"));
        for byte in chunk.invalid() {
            let _ = write!(line, r"\x{byte:02x}");
        }
    }
    line
}

/// Escapes each character that would break the line, change the direction of the text or control
/// the terminal.
pub fn escape_controls(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_mislead_is_escaped() {
        assert_eq!(escape_value("负载 \"é\" 3".as_bytes()), "负载 \"é\" 3");
        assert_eq!(escape_value(b"a\nb\t\x1b[2J\xff\\n"), r"a\nb\t\u{1b}[2J\xff\\n");
        assert_eq!(escape_value("\u{9b}\u{202e}".as_bytes()), r"\u{9b}\u{202e}");
    }
}
