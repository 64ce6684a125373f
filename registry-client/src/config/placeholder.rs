//! Expands `${NAME}` and `${NAME:default}` in a file's values.

use super::source::{PropertySource, Variables};

const MAX_DEPTH: usize = 16;
/// The most bytes that expanding one value may read, including the text of each placeholder.
const BUDGET: usize = 4 * 1024 * 1024;

/// Replaces every placeholder in `text` with a variable or, as in Spring, with another property.
/// The error is the rest of a sentence that starts with the key.
pub(super) fn expand(
    text: &str,
    sources: &[PropertySource],
    variables: &Variables,
) -> Result<String, String> {
    Expander { sources, variables, budget: BUDGET }.expand(text, 0)
}

struct Expander<'a> {
    sources: &'a [PropertySource],
    variables: &'a Variables,
    budget: usize,
}

impl<'a> Expander<'a> {
    fn expand(&mut self, mut text: &str, depth: usize) -> Result<String, String> {
        let mut output = String::new();
        self.spend(text, depth)?;
        while let Some((before, after)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('\\') {
                output.extend([before, "${"]);
                text = after;
                continue;
            }
            let Some((inside, rest)) = split_outside_braces(after, '}') else { break };
            output.push_str(before);
            output.push_str(&self.value(inside, depth)?);
            text = rest;
        }
        output.push_str(text);
        Ok(output)
    }

    /// The value of one placeholder. `inside` is the text between its braces.
    fn value(&mut self, inside: &str, depth: usize) -> Result<String, String> {
        let (written, default) = split_outside_braces(inside, ':').unzip();
        let written = written.unwrap_or(inside);
        let is_nested = written.contains("${");
        let name = if is_nested { self.expand(written, depth + 1)? } else { written.to_owned() };
        if let Some(value) = self.variables.get(name.trim()) {
            return self.spend(value, depth).map(|()| value.clone());
        }
        let value = self.property(&name).or(default).ok_or_else(|| unset(written.trim()))?;
        self.expand(value, depth + 1)
    }

    /// A name in capitals is never a property, or `url: ${REGISTRY_URL:…}` would refer to itself.
    fn property(&self, name: &str) -> Option<&'a str> {
        let text = self.sources.iter().rev().find_map(|source| source.get(name)?.text());
        text.filter(|_| name.chars().any(char::is_lowercase))
    }

    /// Counts `text` against the budget, and fails if the budget or the depth is exceeded.
    fn spend(&mut self, text: &str, depth: usize) -> Result<(), String> {
        let left = self.budget.checked_sub(text.len()).filter(|_| depth <= MAX_DEPTH);
        self.budget = left.ok_or("has placeholders that refer to each other without end")?;
        Ok(())
    }
}

/// Splits at the first `separator` that is not inside a nested placeholder.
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

/// The error for a name with no value. `name` is not expanded, because that may reveal a secret.
fn unset(name: &str) -> String {
    // Text that does not look like a name may be a part of a password, so it is not printed.
    let bare = name.replace("${", "").replace('}', "");
    if bare.is_empty() || !bare.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c)) {
        return r"has a ${…} that names no variable: write \${ for the text itself".to_owned();
    }
    format!("needs the variable {name}, which is not set: set it, or write ${{{name}:default}}")
}
