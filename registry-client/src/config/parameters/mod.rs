//! Makes sure that no URL parameter is dropped silently: each is honoured, refused, or named in a
//! warning. One that decides where the data is, or how safe the link is, is never only warned about,
//! and neither is a key or a variable with that meaning.

mod table;

use rollkeep_api::{Result, Setting, Settings, StoreUrl};

use self::table::{Row, Treatment};
use super::{
    backends::{Backend, Catalog},
    refusal,
    section::{Block, named, names},
    source::{Value, relaxed},
    warnings::{KnownKeys, by_segment, capped, keys_below_root, nearest, plain_start},
};

/// A name with one of these in it asks for a kind of security.
const SECURITY_WORDS: &[&str] =
    &["ssl", "tls", "secure", "cert", "keystore", "truststore", "channelbinding", "gssenc"];
/// Where Hikari's configuration holds the driver's parameters, with each segment relaxed.
const DRIVER_PROPERTIES: &str = "hikariconfig.datasourceproperties.";
/// A name that needs more edits than this to become a known one is not a typing mistake.
const MOST_TYPOS: usize = 2;
/// More than any driver defines. Each unknown one costs a search for the nearest name.
const MOST_PARAMETERS: usize = 500;

/// The parameters that mean true when they have no value, as `ssl` does in `?ssl`.
pub(super) fn switches(backend: &Backend) -> Vec<String> {
    let rows = table::rows(backend);
    let switches = rows.iter().filter(|row| row.treatment == Treatment::Switch);
    switches.flat_map(Row::parameters).map(relaxed).collect()
}

/// Refuses what cannot be honoured and matters, and gives a warning for the rest.
pub(super) fn check(
    block: Block<'_>,
    catalog: &Catalog,
    backend: &Backend,
    settings: &Settings,
) -> Result<Vec<String>> {
    let rule =
        Rule { store: table::store(backend), rows: table::rows(backend), keys: backend.table() };
    let mut warnings = Vec::new();
    for setting in rule.keys.iter().filter(|setting| setting.name.ends_with("url")) {
        // The back end reports a URL that is not valid.
        if let Some(Ok(url)) = settings.text(setting).map(StoreUrl::parse) {
            warnings.extend(rule.check_url(block.root, setting, &url)?);
        }
    }
    warnings.extend(rule.check_variables(block, settings.url()?.as_ref())?);
    rule.check_keys(block, &KnownKeys::new(catalog))?;
    Ok(capped(warnings, "parameters"))
}

/// What one back end knows.
struct Rule {
    store: &'static str,
    rows: Vec<Row>,
    keys: Vec<Setting>,
}

impl Rule {
    fn check_url(&self, root: &str, source: &Setting, url: &StoreUrl) -> Result<Vec<String>> {
        let is_main = source.name == Setting::URL.name;
        let owner = if is_main { "the URL" } else { source.name };
        if url.parameters().count() > MOST_PARAMETERS {
            return Err(refusal(format!("{owner} has more than {MOST_PARAMETERS} parameters")));
        }
        let mut warnings = Vec::new();
        let mut follows_secret = false;
        for (number, (name, value)) in (1..).zip(url.parameters()) {
            let (row, key) = (self.row(name), named(&self.keys, name).map(|(key, _)| key));
            let subject = format!("{owner}'s parameter {:?}", plain_start(name));
            match (row, key) {
                (Some(row), _) if row.refuses(value) => return cannot(&subject, row.note),
                (Some(row), _) if row.treatment == Treatment::Warn => {
                    warnings.push(format!("{subject} has no effect: {}", row.note));
                }
                (_, Some(key)) if key.name == Setting::URL.name => {
                    return cannot(&subject, "a URL cannot name another one");
                }
                (None, Some(key)) if !is_main && !is_about_the_link(key) => {
                    warnings.push(format!("{subject} has no effect: write it in the main URL"));
                }
                (Some(_), _) | (_, Some(_)) => {}
                (None, None) => {
                    let (typos, nearest) = self.nearest(name);
                    // An unescaped & cuts a password, and the rest of it then looks like a name.
                    let subject = if follows_secret
                        && (typos > MOST_TYPOS || name.len() <= 3 * typos)
                    {
                        format!(
                            "{owner}'s parameter number {number} (not shown, as it may be a part \
                             of the password before it, in which & is written %26)"
                        )
                    } else {
                        subject
                    };
                    if let Some(advice) = self.security_advice(name, value) {
                        return cannot(&subject, advice);
                    }
                    let nearest = match named(&self.keys, nearest) {
                        Some(_) => format!("key is {root}.{nearest}"),
                        None => format!("parameter is {nearest}"),
                    };
                    warnings.push(format!("{subject} is unknown: the nearest {nearest}"));
                    continue;
                }
            }
            follows_secret = key.is_some_and(|key| key.is_secret);
        }
        Ok(warnings)
    }

    /// As in libpq, a variable counts only where the URL lacks its parameter.
    fn check_variables(&self, block: Block<'_>, url: Option<&StoreUrl>) -> Result<Vec<String>> {
        let is_in_url = |row: &Row| {
            url.is_some_and(|url| url.parameters().any(|(it, _)| row.has_parameter(it)))
        };
        let mut warnings = Vec::new();
        for row in self.rows.iter().filter(|row| !is_in_url(row)) {
            for name in row.variables() {
                let Some(value) = block.variables.get(name).filter(|it| !it.is_empty()) else {
                    continue;
                };
                if row.refuses(value) {
                    return cannot(&format!("the variable {name}"), row.note);
                } else if row.treatment == Treatment::Warn {
                    warnings.push(format!("the variable {name} has no effect: {}", row.note));
                }
            }
        }
        Ok(warnings)
    }

    /// Refuses keys such as `registry.schema`, which no back end has but which a user would take to
    /// choose a place or a protection.
    fn check_keys(&self, block: Block<'_>, known: &KnownKeys) -> Result<()> {
        for (layer, assignment, path) in keys_below_root(block) {
            let (Value::Text(value) | Value::List(value)) = &assignment.value else { continue };
            let Some(name) = self.parameter_in(&path).filter(|_| !value.trim().is_empty()) else {
                continue;
            };
            // All of the driver's properties count as known, since most of them are harmless.
            let is_property = path.starts_with(DRIVER_PROPERTIES);
            if named(&self.keys, &path).is_some() || (known.contains(&path) && !is_property) {
                continue;
            }
            let advice = match self.row(name) {
                Some(row) if row.treatment == Treatment::Honour => {
                    Some("it is read only as a parameter of the URL")
                }
                Some(row) if row.refuses(value) => Some(row.note),
                Some(row) if !matches!(row.treatment, Treatment::Key | Treatment::Switch) => None,
                _ => self.security_advice(name.split('.').next().unwrap_or(name), value),
            };
            if let Some(advice) = advice {
                let (key, origin) = (plain_start(&assignment.key), layer.origin_of(assignment));
                return cannot(&format!("{key} (from {origin})"), advice);
            }
        }
        Ok(())
    }

    /// The key without the group that it is in. `None` if that is another back end's group.
    fn parameter_in<'p>(&self, path: &'p str) -> Option<&'p str> {
        let groups = [DRIVER_PROPERTIES, "hikariconfig.", "zookeeper."];
        let Some(group) = groups.into_iter().find(|group| path.starts_with(group)) else {
            return Some(path);
        };
        let is_own = self.keys.iter().flat_map(names).any(|it| by_segment(it).starts_with(group));
        path.strip_prefix(group).filter(|_| is_own)
    }

    fn row(&self, parameter: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.has_parameter(parameter))
    }

    fn nearest(&self, parameter: &str) -> (usize, &'static str) {
        let usable = self.rows.iter().filter(|row| row.treatment != Treatment::Refuse);
        let known = self.keys.iter().flat_map(names).chain(usable.flat_map(Row::parameters));
        nearest(plain_start(parameter), known)
    }

    /// What to write instead, if an unknown name asks for security on a network link.
    fn security_advice(&self, name: &str, value: &str) -> Option<&'static str> {
        let name = relaxed(name);
        let is_security = SECURITY_WORDS.iter().any(|word| name.contains(word));
        let advice = match self.store {
            "postgres" | "mysql" if !["disable", "prefer"].contains(&value) => {
                "TLS is set with sslmode, sslrootcert, sslcert and sslkey, and files in PEM"
            }
            "zookeeper" | "etcd" => {
                "TLS is set up with tls, cert-file, key-cert-chain-file and key-file"
            }
            _ => return None,
        };
        is_security.then_some(advice)
    }
}

/// Whether a second URL can have its own value of this key.
fn is_about_the_link(key: &Setting) -> bool {
    let is_account = [Setting::USER.name, Setting::PASSWORD.name].contains(&key.name);
    is_account || key.is_ignored || SECURITY_WORDS.iter().any(|word| key.name.contains(word))
}

fn cannot<T>(subject: &str, advice: &str) -> Result<T> {
    Err(refusal(format!("{subject} cannot be honoured: {advice}")))
}
