//! Rules for the parameters of a SQL database's URL. This module is not part of the API.
//!
//! The client warns about these parameters, and the SQL back ends act on them. The rules are here
//! so that both read a URL in the same way.

use crate::store_url::StoreUrl;

/// The names that MySQL's drivers use for the path of a Unix socket.
pub const SOCKET: &[&str] = &["socket", "unixsocket", "localsocket", "socketpath"];

/// Returns the form that all spellings of a parameter or a configuration key share. For example,
/// `hikari-config.jdbc-url` and `HIKARI_CONFIG_JDBC_URL` both become `hikariconfigjdbcurl`.
pub fn normalized(name: &str) -> String {
    name.trim().replace(['-', '_', '.'], "").to_ascii_lowercase()
}

/// Returns the values of the parameters that have one of these [`normalized`] names. It skips empty
/// values.
pub fn parameters<'u>(url: &'u StoreUrl, names: &[&str]) -> impl Iterator<Item = &'u str> {
    let named = url.parameters().filter(|(name, _)| names.contains(&normalized(name).as_str()));
    named.map(|(_, value)| value.trim()).filter(|value| !value.is_empty())
}

/// Returns the last of the [`parameters`], which is the one that a driver uses.
pub fn parameter<'u>(url: &'u StoreUrl, names: &[&str]) -> Option<&'u str> {
    parameters(url, names).last()
}

/// Returns the name of the database, if a parameter gives it.
pub fn database_parameter(url: &StoreUrl) -> Option<&str> {
    match url.scheme() {
        "mysql" | "mariadb" => parameter(url, &["dbname", "database", "db"]),
        _ => parameter(url, &["dbname", "database"]),
    }
}

/// Returns the name of the database. As in the drivers, a parameter wins over the path.
pub fn database(url: &StoreUrl) -> &str {
    database_parameter(url).unwrap_or(url.path().trim_matches('/'))
}

/// Returns whether one of the statements is a `USE`, which switches to another database.
pub fn has_use_statement(sql: &str) -> bool {
    sql.split(';').filter_map(first_word).any(|word| word.eq_ignore_ascii_case("use"))
}

/// Returns the first word after any quotes and comments.
fn first_word(mut sql: &str) -> Option<&str> {
    loop {
        sql = sql.trim_start_matches(|c: char| c.is_whitespace() || "`\"'".contains(c));
        sql = if let Some(code) = sql.strip_prefix("/*!") {
            // MySQL runs the text in this kind of comment. It may start with a version number.
            code.trim_start_matches(|c: char| c.is_ascii_digit())
        } else if let Some(comment) = sql.strip_prefix("/*") {
            comment.split_once("*/")?.1
        } else if sql.starts_with("--") || sql.starts_with('#') {
            sql.split_once('\n')?.1
        } else {
            return sql.split(|c: char| !c.is_alphanumeric() && c != '_').next();
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_counts_only_as_the_first_word_of_a_statement() {
        for sql in ["USE a", "SET x = 1;\nuse`a`", "'use a'", "use/**/a", "/*! USE a */"] {
            assert!(has_use_statement(sql), "{sql}");
        }
        for sql in ["/*!50000 USE a */", "/* tenant */ USE a", "-- one\n# two\nUSE a"] {
            assert!(has_use_statement(sql), "{sql}");
        }
        for sql in ["", "SET use_x = 1", "use_x()", "SELECT 'use'", "-- use UTF-8\nSET NAMES utf8"]
        {
            assert!(!has_use_statement(sql), "{sql}");
        }
    }
}
