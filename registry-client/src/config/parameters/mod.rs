//! Checks that every URL parameter is honoured, refused, or named in a warning. One that decides
//! where the data is, or how secure the connection is, must be honoured or refused. The same holds
//! for a key or a variable with that meaning.

mod keys;
mod rule;
mod table;

use rollkeep_api::{Result, Setting, Settings, StoreUrl};

use self::{
    rule::{Verdict, is_off},
    table::{Row, Treatment},
};
use super::{
    backends::{Backend, Backends},
    error::config_error,
    names::{MAX_TYPOS, lookup, names, nearest, printable, redacted, relaxed, suggests_secret},
    section::{Section, is_account},
    spring_pool,
    warnings::truncate,
};

/// A name that contains one of these words is taken to be a security setting.
const SECURITY_WORDS: &[&str] =
    &["ssl", "tls", "secure", "cert", "keystore", "truststore", "channelbinding", "gssenc"];
/// With one of these in a security setting's name, `false` asks for a protection.
const NEGATIONS: &[&str] = &[
    "disable", "insecure", "skip", "ignore", "allow", "accept", "trust", "fallback", "optional",
    "nossl", "notls", "noverif",
];
const WRONG_SEPARATOR: &str =
    "its value runs on into a password, so write & between the parameters";
/// No driver defines this many. The limit bounds the searches for the nearest known name.
const MAX_PARAMETERS: usize = 500;

/// The parameters that mean true when they have no `=`, as `ssl` does in `?ssl`.
pub(super) fn switches(backend: &Backend) -> Vec<String> {
    let rows = table::rows(backend);
    let switches = rows.iter().filter(|row| row.treatment == Treatment::Switch);
    switches.flat_map(Row::parameters).map(relaxed).collect()
}

/// Refuses the important parameters that cannot be honoured, and returns warnings for the others.
pub(super) fn check(
    section: &Section,
    backends: &Backends,
    backend: &Backend,
    settings: &mut Settings,
) -> Result<Vec<String>> {
    let (store, rows) = (table::store(backend), table::rows(backend));
    let checker = Checker { store, rows, keys: backend.table(), url: settings.url()? };
    let mut warnings = Vec::new();
    for setting in checker.keys.iter().filter(|setting| setting.name.ends_with("url")) {
        // The back end reports a URL that is not valid.
        if let Some(Ok(url)) = settings.text(setting).map(StoreUrl::parse) {
            // A back end on an application's pool has no schemes, and does not use the URL.
            if backend.schemes().contains(&url.scheme()) {
                url.refuse_failover_mode()
                    .map_err(|why| settings.invalid(setting, why.expected()))?;
            }
            warnings.extend(checker.check_url(&section.root, setting, &url)?);
        }
    }
    warnings.extend(checker.check_variables(section)?);
    // A back end on an application's pool does not use the URL.
    if !backend.schemes().is_empty() {
        let pools_url =
            section.properties_below(spring_pool::ROOT).filter(|it| it.2 == "jdbcurl").last();
        spring_pool::check_url(
            settings,
            pools_url.map(|(it, origin, _)| (section.expanded(it, &origin), origin)),
        )?;
    }
    checker.check_schema_keys(settings)?;
    warnings.extend(checker.check_keys(section, backends.known_keys(), settings)?);
    Ok(truncate(warnings, "parameters"))
}

/// The parameters and settings of one back end.
struct Checker {
    store: &'static str,
    rows: Vec<Row>,
    keys: Vec<Setting>,
    /// The store's main URL.
    url: Option<StoreUrl>,
}

impl Checker {
    fn check_url(&self, root: &str, source: &Setting, url: &StoreUrl) -> Result<Vec<String>> {
        let is_main = source.name == Setting::URL.name;
        let owner = if is_main { "the URL" } else { source.name };
        if url.parameters().count() > MAX_PARAMETERS {
            return Err(config_error(format!("{owner} has more than {MAX_PARAMETERS} parameters")));
        }
        let mut warnings = Vec::new();
        let mut follows_secret = false;
        for (number, (name, written)) in (1..).zip(url.parameters_as_written()) {
            let value = written.unwrap_or_default();
            let (row, key) = (self.row(name), lookup(&self.keys, name).map(|(key, _)| key));
            let is_known = row.is_some() || key.is_some();
            let shown = if is_known { printable(name).to_owned() } else { redacted(name) };
            let subject = format!("{owner}'s parameter {shown:?}");
            let may_have_password = key.is_some_and(|it| it.is_secret || it.name.ends_with("url"));
            let runs_into_password = !may_have_password && StoreUrl::has_password_inside(value);
            let verdict = row.map(|row| row.verdict(value, Some(url)));
            match (row, key) {
                (Some(row), _) if verdict == Some(Verdict::Refuse) => {
                    return refuse(&subject, row.note);
                }
                (Some(row), _) if verdict == Some(Verdict::Warn) => {
                    warnings.push(format!("{subject} has no effect: {}", row.note));
                }
                (_, Some(key)) if key.name == Setting::URL.name => {
                    return refuse(&subject, "a URL cannot name another one");
                }
                (_, Some(key)) if runs_into_password && key.is_ignored => {
                    warnings.push(format!("{subject} has no effect: {WRONG_SEPARATOR}"));
                }
                // The value would be printed, or sent to the server as a name.
                _ if runs_into_password && is_known => return refuse(&subject, WRONG_SEPARATOR),
                (None, Some(key)) if !is_main && !is_per_connection(key) => {
                    warnings.push(format!("{subject} has no effect: write it in the main URL"));
                }
                (Some(row), _) if written.is_none() && row.treatment == Treatment::Key => {
                    warnings.push(format!("{subject} has no effect: it needs = and a value"));
                }
                (Some(_), _) | (_, Some(_)) => {}
                (None, None) => {
                    let (typos, nearest) = self.nearest(name);
                    // An unescaped & ends a password early, and the rest then looks like a name.
                    let subject = if follows_secret
                        && (typos > MAX_TYPOS || name.len() <= 3 * typos)
                    {
                        format!(
                            "{owner}'s parameter number {number} (not shown, as it may be a part \
                             of the password before it, in which & is written %26)"
                        )
                    } else {
                        subject
                    };
                    let advice = self.security_advice(name, value);
                    if let Some(advice) = advice.filter(|_| !turns_off(name, value)) {
                        return refuse(&subject, advice);
                    }
                    let nearest = match lookup(&self.keys, nearest) {
                        Some(_) => format!("key is {root}.{nearest}"),
                        None => format!("parameter is {nearest}"),
                    };
                    warnings.push(format!("{subject} is unknown: the nearest {nearest}"));
                    follows_secret |= runs_into_password || suggests_secret(name);
                    continue;
                }
            }
            follows_secret = runs_into_password || key.is_some_and(|key| key.is_secret);
        }
        Ok(warnings)
    }

    /// As in libpq, a variable is used only if the URL does not have its parameter.
    fn check_variables(&self, section: &Section) -> Result<Vec<String>> {
        let url = self.url.as_ref();
        let is_in_url = |row: &Row| {
            url.is_some_and(|url| url.parameters().any(|(it, _)| row.has_parameter(it)))
        };
        let mut warnings = Vec::new();
        for row in self.rows.iter().filter(|row| !is_in_url(row)) {
            for name in row.variables() {
                let Some(value) = section.variables.get(name).filter(|it| !it.is_empty()) else {
                    continue;
                };
                let subject = format!("the variable {name}");
                match row.verdict(value, url) {
                    Verdict::Refuse => return refuse(&subject, row.note),
                    Verdict::Warn => {
                        warnings.push(format!("{subject} has no effect: {}", row.note));
                    }
                    Verdict::Pass => {}
                }
            }
        }
        Ok(warnings)
    }

    fn row(&self, parameter: &str) -> Option<&Row> {
        self.rows.iter().find(|row| row.has_parameter(parameter))
    }

    fn nearest(&self, parameter: &str) -> (usize, &'static str) {
        let usable = self.rows.iter().filter(|row| row.treatment != Treatment::Refuse);
        let known = self.keys.iter().flat_map(names).chain(usable.flat_map(Row::parameters));
        let best = nearest(printable(parameter), known);
        // A refused parameter is named only if the user has clearly tried to write it.
        let any = nearest(printable(parameter), self.rows.iter().flat_map(Row::parameters));
        if any.0 <= best.0.min(1) && lookup(&self.keys, any.1).is_none() { any } else { best }
    }

    /// Says what to write instead, if an unknown name looks like a setting for network security.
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

/// Whether a security setting only turns a protection off, as `tls.enabled: false` does. Ignoring
/// it cannot make the connection less secure than the user expects.
fn turns_off(name: &str, value: &str) -> bool {
    let name = relaxed(name);
    is_off(value) && !NEGATIONS.iter().any(|word| name.contains(word))
}

/// Whether a second URL, such as `listen-url`, can have its own value for this key.
fn is_per_connection(key: &Setting) -> bool {
    is_account(key) || key.is_ignored || SECURITY_WORDS.iter().any(|word| key.name.contains(word))
}

fn refuse<T>(subject: &str, advice: &str) -> Result<T> {
    Err(config_error(format!("{subject} cannot be honoured: {advice}")))
}
