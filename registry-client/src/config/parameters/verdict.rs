//! The rules for the parameters whose treatment depends on their value and on the rest of the URL.

use rollkeep_api::StoreUrl;

use crate::config::names::relaxed;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Pass,
    Warn,
    Refuse,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    /// MySQL's `protocol` passes as `tcp`, or as `socket` if the URL names a socket.
    Protocol,
}

impl Rule {
    /// The rule with this name in the table.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "protocol" => Self::Protocol,
            _ => return None,
        })
    }

    pub fn verdict(self, value: &str, url: &StoreUrl) -> Verdict {
        let lower = value.to_ascii_lowercase();
        let (is_acceptable, if_acceptable) = match self {
            Self::Protocol => {
                let socket = parameter(url, &["socket", "unixsocket", "localsocket", "socketpath"]);
                (lower == "tcp" || (lower == "socket" && socket.is_some()), Verdict::Pass)
            }
        };
        if is_acceptable { if_acceptable } else { Verdict::Refuse }
    }
}

pub(super) fn is_off(value: &str) -> bool {
    ["false", "no", "off", "0"].iter().any(|off| off.eq_ignore_ascii_case(value.trim()))
}

/// The last value that is not empty, of the parameters with any of these relaxed names.
fn parameter<'u>(url: &'u StoreUrl, names: &[&str]) -> Option<&'u str> {
    let named = url.parameters().filter(|(name, _)| names.contains(&relaxed(name).as_str()));
    named.map(|(_, value)| value.trim()).filter(|value| !value.is_empty()).last()
}
