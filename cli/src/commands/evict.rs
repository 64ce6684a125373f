//! `rollkeep evict`: ends a client's session.

use std::collections::BTreeSet;

use clap::Args;
use futures::TryStreamExt;
use rollkeep::{Client, Eviction, Key, SessionAges, SessionId};
use serde::Serialize;

use crate::{
    context::Context,
    error::{CliError, CliResult},
    escape::escape_controls,
    output::Output,
};

#[derive(Args)]
#[command(after_help = "The client may still be working when another one gets its lock. \
                        If it is still running, it connects again with a new session.")]
pub struct Evict {
    /// The session's id as `clients` and `locks` print it, in hexadecimal or in decimal
    #[arg(value_parser = SessionArgument::parse)]
    session: SessionArgument,
}

#[derive(Serialize)]
struct Report<'e> {
    session: SessionId,
    name: Option<&'e str>,
    ended_session: bool,
    locks: &'e [Key],
    keys: Vec<&'e Key>,
}

impl Evict {
    pub async fn run(self, context: &mut Context) -> CliResult {
        context
            .with_client(async |client, output| {
                let session = match self.session.readings[..] {
                    [only] => only,
                    ref both => self.session.choose(&existing_sessions(client, both).await?)?,
                };
                let eviction = client.evict(session).await?.ok_or_else(|| self.session.absent())?;
                Report::new(session, &eviction).print(output).await
            })
            .await
    }
}

/// Returns a set in which to look up which of the `candidates` are sessions of this namespace.
///
/// Only a scan of all keys finds a session that has no client record, and the eviction makes a scan
/// of its own. So this skips the scan if one candidate is a client, and the store knows of no other.
async fn existing_sessions(
    client: &Client,
    candidates: &[SessionId],
) -> CliResult<BTreeSet<SessionId>> {
    let mut sessions: BTreeSet<_> = client.clients().await?.iter().map(|it| it.session).collect();
    let others: Vec<_> = candidates.iter().copied().filter(|id| !sessions.contains(id)).collect();
    let is_known = |ages: &SessionAges| ages.session.or(ages.heartbeat).is_some();
    if others.len() == candidates.len() || client.session_ages(&others).await?.iter().any(is_known)
    {
        let owners = client.scan("/").try_filter_map(async |entry| Ok(entry.owner));
        sessions.extend(owners.try_collect::<BTreeSet<_>>().await?);
    }
    Ok(sessions)
}

impl<'e> Report<'e> {
    fn new(session: SessionId, eviction: &'e Eviction) -> Self {
        Self {
            session,
            name: eviction.name.as_deref(),
            ended_session: eviction.ended_session,
            locks: &eviction.locks,
            keys: eviction.keys.iter().map(|entry| &entry.key).collect(),
        }
    }

    async fn print(&self, output: &mut Output) -> CliResult {
        if output.is_json {
            return output.json(self).await;
        }
        let name = self.name.map(|name| format!(" ({name})")).unwrap_or_default();
        let mut lines = vec![format!("evicted {}{name}", self.session)];
        lines.extend(self.locks.iter().map(|lock| format!("removed its ticket for {lock}")));
        lines.extend(self.keys.iter().map(|key| format!("removed its key {key}")));
        if self.locks.is_empty() && self.keys.is_empty() {
            lines.push("it had no locks and no keys".to_owned());
        }
        if !self.ended_session {
            lines.push(
                "the session itself stays, because this store cannot end another client's session"
                    .to_owned(),
            );
        }
        for line in lines {
            output.line(escape_controls(&line)).await?;
        }
        Ok(())
    }
}

/// A session's id as the user wrote it. Text with only the digits 0 to 9 has two readings.
#[derive(Clone)]
struct SessionArgument {
    text: String,
    readings: Vec<SessionId>,
}

impl SessionArgument {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let digits = text.strip_prefix("0x").unwrap_or(text);
        let hexadecimal = digits.parse::<SessionId>().ok();
        // The tables write no zero in front of a number, but `clients` does.
        let decimal = text.parse().ok().filter(|_| !text.starts_with('0')).map(SessionId::new);
        let mut readings: Vec<SessionId> = hexadecimal.into_iter().chain(decimal).collect();
        readings.dedup();
        if readings.is_empty() || !digits.bytes().all(|it| it.is_ascii_hexdigit()) {
            return Err(
                "expected a session's id from `rollkeep clients`, in hexadecimal or decimal",
            );
        }
        Ok(Self { text: text.to_owned(), readings })
    }

    /// The one reading that names a session which exists.
    fn choose(&self, existing: &BTreeSet<SessionId>) -> CliResult<SessionId> {
        let mut found = self.readings.iter().filter(|id| existing.contains(id));
        match (found.next(), found.next()) {
            (None, _) => Err(self.absent()),
            (Some(only), None) => Ok(*only),
            (Some(one), Some(other)) => Err(CliError::usage(format_args!(
                "{} names one session in hexadecimal and another in decimal: \
                 write 0x{one} or 0x{other}",
                self.text
            ))),
        }
    }

    fn absent(&self) -> CliError {
        CliError::answer_is_no(format_args!("there is no session {} in this namespace", self.text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_read_as_hexadecimal_and_as_decimal() {
        let forms: [(&str, &[u64]); 6] = [
            ("00000000000000ff", &[255]),
            ("0000000000000255", &[0x255]),
            ("0x255", &[0x255]),
            ("255", &[0x255, 255]),
            ("7", &[7]),
            ("7587883311154921734", &[7_587_883_311_154_921_734]),
        ];
        for (text, expected) in forms {
            let readings = SessionArgument::parse(text).unwrap().readings;
            assert_eq!(readings.iter().map(|id| id.get()).collect::<Vec<_>>(), expected, "{text}");
        }
        for text in ["", "0x", "web-1", "+255", "-255", "18446744073709551616"] {
            assert!(SessionArgument::parse(text).is_err(), "{text}");
        }
    }

    #[tokio::test]
    async fn the_keys_are_scanned_only_if_the_clients_do_not_decide() {
        let client = Client::connect("memory:evict-scan").await.unwrap();
        let elsewhere = Client::connect("memory:evict-scan?namespace=other").await.unwrap();
        // The owner of this key is no client, so only a scan finds it.
        client.put_with_ttl("/flag", "", std::time::Duration::from_secs(600)).await.unwrap();
        let (own, absent) = (client.session().id, SessionId::new(1 << 60));
        for (candidates, scans) in [
            ([own, absent], false),
            ([own, elsewhere.session().id], true),
            ([absent, SessionId::new(1 << 61)], true),
        ] {
            let found = existing_sessions(&client, &candidates).await.unwrap();
            assert!(found.contains(&own));
            assert_eq!(found.contains(&SessionId::TTL), scans, "{candidates:?}");
        }
    }

    #[test]
    fn the_sessions_that_exist_decide_between_two_readings() {
        let argument = SessionArgument::parse("255").unwrap();
        let choose =
            |ids: &[u64]| argument.choose(&ids.iter().copied().map(SessionId::new).collect());
        assert_eq!(choose(&[1, 255]).unwrap().get(), 255);
        assert_eq!(choose(&[1, 0x255]).unwrap().get(), 0x255);
        assert!(matches!(choose(&[1]), Err(CliError::Message(1, _))));
        let Err(CliError::Message(2, message)) = choose(&[255, 0x255]) else { panic!() };
        assert!(message.ends_with("0x0000000000000255 or 0x00000000000000ff"), "{message}");
    }
}
