//! What a part leaves: its rows as JSON, and as a Markdown table that is printed too.

use std::fs;

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::Value;

use crate::options::Options;

/// Each field of a row is a column. Lists are only in the JSON.
pub fn write<Row: Serialize>(name: &str, rows: &[Row], options: &Options) -> Result<()> {
    ensure!(!rows.is_empty(), "{name} has nothing to measure on these stores");
    let path = options.out.join(name);
    fs::write(path.with_extension("json"), serde_json::to_string_pretty(rows)? + "\n")?;
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    for row in rows {
        // A `Value` sorts its fields, and the text has them in the order of the struct.
        let text = serde_json::to_string(row)?;
        let row: Value = serde_json::from_str(&text)?;
        let fields = row.as_object().context("a row is no struct")?.iter();
        let mut fields: Vec<_> = fields.filter(|(_, value)| !value.is_array()).collect();
        fields.sort_by_key(|(name, _)| text.find(&format!("\"{name}\":")));
        table.set_header(fields.iter().map(|(name, _)| name.replace('_', " ")));
        table.add_row(fields.iter().map(|(_, value)| cell(value)));
    }
    println!("\n{name}\n\n{table}");
    Ok(fs::write(path.with_extension("md"), format!("{table}\n"))?)
}

/// The middle one; of an even number, the higher of the two.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// A number with three digits that matter, or all those before the point.
pub fn rounded(number: f64) -> String {
    let whole_digits = number.abs().max(0.1).log10().floor() as i32 + 1;
    format!("{number:.*}", (3 - whole_digits).max(0) as usize)
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        _ => value.as_f64().filter(|_| value.is_f64()).map_or_else(|| value.to_string(), rounded),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        let figures = [0.0, 0.1234, 1.236, 12.36, 123.6, 12345.6].map(rounded);
        assert_eq!(figures, ["0.000", "0.123", "1.24", "12.4", "124", "12346"]);
        assert_eq!(median([9.0, 1.0, 2.0]), 2.0);
    }
}
