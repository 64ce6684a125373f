//! Fills in `${NAME}` and `${NAME:default}` in a file's values.

use std::collections::BTreeMap;

use super::source::{Layer, Value};

const DEEPEST: usize = 16;
/// How many bytes filling in one value may read, each placeholder's text included.
const ALLOWANCE: usize = 4 * 1024 * 1024;

/// What a placeholder can name: a variable or, as in Spring, another key of the files.
#[derive(Clone, Copy)]
pub(super) struct Placeholders<'a> {
    pub variables: &'a BTreeMap<String, String>,
    pub layers: &'a [Layer],
}

impl Placeholders<'_> {
    /// The error completes a sentence that starts with the key.
    pub fn fill(&self, text: &str) -> Result<String, String> {
        let (mut filled, mut allowance) = (String::new(), ALLOWANCE);
        self.fill_into(&mut filled, text, 0, &mut allowance)?;
        Ok(filled)
    }

    fn fill_into(
        &self,
        filled: &mut String,
        mut text: &str,
        depth: usize,
        allowance: &mut usize,
    ) -> Result<(), String> {
        spend(allowance, text, depth)?;
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('\\') {
                filled.extend([before, "${"]);
                text = after;
                continue;
            }
            let Some((inside, rest)) = split_outside_braces(after, '}') else { break };
            filled.push_str(before);
            let (written_name, default) = split_at_default(inside);
            let mut name = String::new();
            if written_name.contains("${") {
                self.fill_into(&mut name, written_name, depth + 1, allowance)?;
            } else {
                name.push_str(written_name);
            }
            let name = name.trim();
            if let Some(value) = self.variables.get(name) {
                spend(allowance, value, depth)?;
                filled.push_str(value);
            } else {
                let value = self.key(name).or(default).ok_or_else(|| unset(written_name.trim()))?;
                self.fill_into(filled, value, depth + 1, allowance)?;
            }
            text = rest;
        }
        filled.push_str(text);
        Ok(())
    }

    /// A name in capitals is a variable's alone, or `url: ${REGISTRY_URL:…}` would refer to itself.
    fn key(&self, name: &str) -> Option<&str> {
        if !name.chars().any(char::is_lowercase) {
            return None;
        }
        self.layers.iter().rev().find_map(|layer| match &layer.get(name)?.value {
            Value::Text(text) | Value::List(text) => Some(text.as_str()),
            Value::Null | Value::Structure => None,
        })
    }
}

fn spend(allowance: &mut usize, text: &str, depth: usize) -> Result<(), String> {
    let left = allowance.checked_sub(text.len()).filter(|_| depth <= DEEPEST);
    *allowance = left.ok_or("has placeholders that refer to each other without end")?;
    Ok(())
}

/// The name and the default. A colon in a placeholder inside the name belongs to that one.
fn split_at_default(inside: &str) -> (&str, Option<&str>) {
    split_outside_braces(inside, ':')
        .map_or((inside, None), |(name, default)| (name, Some(default)))
}

fn split_outside_braces(text: &str, separator: char) -> Option<(&str, &str)> {
    let mut open = 0_usize;
    text.split_once(|c| {
        let is_found = c == separator && open == 0;
        match c {
            '{' => open += 1,
            '}' => open = open.saturating_sub(1),
            _ => {}
        }
        is_found
    })
}

/// `name` is as it was written, since a placeholder inside it may stand for a secret.
fn unset(name: &str) -> String {
    // What is not a name may be a part of a password.
    let bare = name.replace("${", "").replace('}', "");
    if bare.is_empty() || !bare.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
        return r"has a ${…} that names no variable: write \${ for the text itself".to_owned();
    }
    format!("needs the variable {name}, which is not set: set it, or write ${{{name}:default}}")
}
