//! PostgreSQL's password file, with lines of `host:port:database:user:password`.

use std::{env, fs, io, path::PathBuf, sync::Once};

use rollkeep_api::{Settings, StoreUrl, sql_url::parameters};
use rollkeep_jdbc::{DEFAULT_SOCKET_DIRECTORIES, Failure, Fault, Server};

/// The password in the first line that matches. The file is `passfile` in the first of the URLs
/// that has one, or else `PGPASSFILE`, or else `~/.pgpass`.
pub(crate) fn find(
    urls: [&StoreUrl; 2],
    server: &Server,
    database: &str,
    user: &str,
) -> Result<Option<String>, Failure> {
    let in_url = urls.into_iter().find_map(|url| parameters(url, &["passfile"]).last());
    let path = in_url
        .map(PathBuf::from)
        .or_else(|| env::var_os("PGPASSFILE").filter(|it| !it.is_empty()).map(PathBuf::from))
        .or_else(|| Some(env::home_dir()?.join(".pgpass")));
    let Some(path) = path else { return Ok(None) };
    let problem = |cause| format!("the password file {} cannot be used: {cause}", path.display());
    let bytes = match fs::metadata(&path)
        .and_then(check_private)
        .and_then(|()| Settings::read_file(&path))
    {
        Ok(bytes) => bytes,
        Err(cause) if in_url.is_some() => return Err(Failure::new(Fault::Config, problem(cause))),
        // The server may ask for no password, so a file that the URL does not name stops nothing.
        Err(cause) => {
            static WARNING: Once = Once::new();
            if cause.kind() != io::ErrorKind::NotFound {
                WARNING.call_once(|| tracing::warn!("{}", problem(cause)));
            }
            return Ok(None);
        }
    };
    let is_default_socket = DEFAULT_SOCKET_DIRECTORIES.contains(&server.host.as_str());
    let host = if is_default_socket { "localhost" } else { &server.host };
    let wanted = [host, &server.port.to_string(), database, user];
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').lines().find_map(|line| password_in(line, wanted)))
}

/// libpq has the same conditions.
fn check_private(metadata: fs::Metadata) -> io::Result<()> {
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err(io::Error::other("others have access to it, so run chmod 600 on it"));
    }
    Ok(())
}

fn password_in(line: &str, wanted: [&str; 4]) -> Option<String> {
    let mut rest = Some(line).filter(|line| !line.starts_with('#'))?;
    for wanted in wanted {
        rest = match rest.strip_prefix("*:") {
            Some(after) => after,
            None => match field(rest) {
                (text, after) if text == wanted => after?,
                _ => return None,
            },
        };
    }
    Some(field(rest).0)
}

/// The text up to the first colon that has no backslash before it, and what follows that colon.
fn field(text: &str) -> (String, Option<&str>) {
    let (mut field, mut characters) = (String::new(), text.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    (field, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_matches_by_each_field_or_a_star() {
        for (line, password) in [
            (r"\:\:1:5432:app:me:a\:b\\", Some(r"a:b\")),
            ("*:*:*:*:secret:ignored", Some("secret")),
            (r"\*:*:*:*:secret", None),
            ("*:5433:*:*:secret", None),
            ("*:*:*:me", None),
            ("#*:*:*:*:secret", None),
        ] {
            assert_eq!(
                password_in(line, ["::1", "5432", "app", "me"]).as_deref(),
                password,
                "{line}"
            );
        }
    }
}
