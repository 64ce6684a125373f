//! Checks that every URL parameter is honoured, refused, or named in a warning. One that decides
//! where the data is, or how secure the connection is, must be honoured or refused. The same holds
//! for a key or a variable with that meaning.

mod keys;
mod rule;
mod table;

use rollkeep_api::{Result, Setting, Settings, StoreUrl};

use self::{
    rule::is_off,
    table::{Row, Treatment},
};
use super::{
    backends::{Backend, Backends},
    error::{config_error, refuse},
    names::{is_typo, lookup, names, nearest, printable, redacted, relaxed, suggests_secret},
    section::{Section, is_account},
    warnings::truncate,
};

/// A name that contains one of these words is taken to be a security setting.
const SECURITY_WORDS: &[&str] =
    &["ssl", "tls", "secure", "cert", "keystore", "truststore", "channelbinding", "gssenc"];
/// If a security setting's name has one of these words, as `skip-verify` does, then `false` turns
/// a protection on.
const NEGATIONS: &[&str] = &[
    "disable", "insecure", "skip", "ignore", "allow", "accept", "trust", "fallback", "optional",
    "nossl", "notls", "noverif",
];
const WRONG_SEPARATOR: &str =
    "its value seems to include a password parameter, so write & between the parameters";
const NOT_SHOWN: &str =
    "not shown, because it may be a part of the password before it; in a password, write & as %26";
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
    let checker = Checker { section, store, rows, keys: backend.table(), url: settings.url()? };
    let mut warnings = Vec::new();
    for setting in checker.keys.iter().filter(|setting| setting.name.ends_with("url")) {
        // The back end reports a URL that is not valid.
        if let Some(Ok(url)) = settings.text(setting).map(StoreUrl::parse) {
            // A back end on an application's pool has no schemes, and does not use the URL.
            if backend.schemes().contains(&url.scheme()) {
                url.refuse_failover_mode()
                    .map_err(|why| settings.invalid(setting, why.expected()))?;
            }
            warnings.extend(checker.check_url(setting, &url)?);
        }
    }
    warnings.extend(checker.check_variables()?);
    if !backend.schemes().is_empty() {
        checker.check_pool_url(settings)?;
    }
    checker.check_schema_keys(settings)?;
    warnings.extend(checker.check_keys(backends, settings)?);
    Ok(truncate(warnings, "parameters"))
}

/// Checks one section against the parameters and settings of one back end.
struct Checker<'s> {
    section: &'s Section,
    store: &'static str,
    rows: Vec<Row>,
    keys: Vec<Setting>,
    /// The store's main URL.
    url: Option<StoreUrl>,
}

impl Checker<'_> {
    /// Checks the parameters of the URL that the setting `source` holds.
    fn check_url(&self, source: &Setting, url: &StoreUrl) -> Result<Vec<String>> {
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
            let may_have_password = key.is_some_and(|it| it.is_secret || it.name.ends_with("url"));
            let runs_into_password = !may_have_password && StoreUrl::has_password_inside(value);
            if row.is_none() && key.is_none() {
                // An unescaped & ends a password early, and the rest then looks like a name.
                let shown = if follows_secret && !is_typo(name, self.nearest(name).0) {
                    format!("number {number} ({NOT_SHOWN})")
                } else {
                    format!("{:?}", redacted(name))
                };
                let subject = format!("{owner}'s parameter {shown}");
                warnings.push(self.check_unknown(&subject, name, value)?);
                follows_secret |= runs_into_password || suggests_secret(name);
                continue;
            }

            let subject = format!("{owner}'s parameter {:?}", printable(name));
            let note = row.map_or(Ok(None), |row| row.check(&subject, value, Some(url)))?;
            let why_ignored = match (row, key) {
                _ if note.is_some() => note,
                (_, Some(key)) if key.name == Setting::URL.name => {
                    return refuse(&subject, "a URL cannot name another one");
                }
                (_, Some(key)) if runs_into_password && key.is_ignored => Some(WRONG_SEPARATOR),
                // The value would be printed, or sent to the server as a name.
                _ if runs_into_password => return refuse(&subject, WRONG_SEPARATOR),
                (None, Some(key)) if !is_main && !is_per_connection(key) => {
                    Some("write it in the main URL")
                }
                (Some(row), _) if written.is_none() && row.treatment == Treatment::Key => {
                    Some("it needs = and a value")
                }
                _ => None,
            };
            warnings.extend(why_ignored.map(|why| format!("{subject} has no effect: {why}")));
            follows_secret = runs_into_password || key.is_some_and(|key| key.is_secret);
        }
        Ok(warnings)
    }

    /// Returns the warning for a parameter that is not known, unless it must be refused.
    fn check_unknown(&self, subject: &str, name: &str, value: &str) -> Result<String> {
        if !turns_off(name, value) {
            self.refuse_security_setting(subject, name, value)?;
        }
        let (_, nearest) = self.nearest(name);
        let nearest = match lookup(&self.keys, nearest) {
            Some(_) => format!("key is {}.{nearest}", self.section.root),
            None => format!("parameter is {nearest}"),
        };
        Ok(format!("{subject} is unknown: the nearest {nearest}"))
    }

    /// As in libpq, a variable is used only if the URL does not have its parameter.
    fn check_variables(&self) -> Result<Vec<String>> {
        let url = self.url.as_ref();
        let is_in_url = |row: &Row| {
            url.is_some_and(|url| url.parameters().any(|(it, _)| row.has_parameter(it)))
        };
        let mut warnings = Vec::new();
        for row in self.rows.iter().filter(|row| !is_in_url(row)) {
            for name in row.variables() {
                if let Some(value) = self.section.variables.get(name).filter(|it| !it.is_empty()) {
                    let subject = format!("the variable {name}");
                    let note = row.check(&subject, value, url)?;
                    warnings.extend(note.map(|why| format!("{subject} has no effect: {why}")));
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

    /// Fails if an unknown name looks like a setting for network security, and says what to write.
    fn refuse_security_setting(&self, subject: &str, name: &str, value: &str) -> Result<()> {
        let name = relaxed(name);
        let is_security = SECURITY_WORDS.iter().any(|word| name.contains(word));
        let advice = match self.store {
            "postgres" | "mysql" if !["disable", "prefer"].contains(&value) => {
                "TLS is set with sslmode, sslrootcert, sslcert and sslkey, whose files must be PEM"
            }
            "zookeeper" | "etcd" => {
                "TLS is set up with tls, cert-file, key-cert-chain-file and key-file"
            }
            _ => return Ok(()),
        };
        if is_security { refuse(subject, advice) } else { Ok(()) }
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
