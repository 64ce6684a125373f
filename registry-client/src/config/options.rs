//! Parses and checks the settings that the client itself uses.

use std::time::Duration;

use rollkeep_api::{Error, Namespace, Origin, Result, Setting, Settings};

use crate::reserved::is_hidden;

const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// With three intervals in a timeout, a session survives two lost heartbeats.
const INTERVALS_PER_TIMEOUT: u32 = 3;

#[derive(Debug, Clone)]
pub(crate) struct Options {
    pub(crate) namespace: Namespace,
    pub(crate) client_name: String,
    pub(crate) heartbeat_interval: Duration,
    pub(crate) session_timeout: Duration,
    pub(crate) connection_timeout: Duration,
    pub(crate) request_timeout: Duration,
    /// How long a disconnected client tries to reconnect. `None` means no limit, zero no attempt.
    pub(crate) max_waiting_time: Option<Duration>,
    pub(crate) has_own_thread: bool,
}

impl Options {
    /// Reads the options, and stores the values that it derives in `settings`.
    pub(super) fn read(settings: &mut Settings) -> Result<Self> {
        let (heartbeat_interval, session_timeout) = session_timing(settings)?;
        Ok(Self {
            namespace: namespace(settings)?,
            client_name: client_name(settings),
            heartbeat_interval,
            session_timeout,
            connection_timeout: nonzero_duration(settings, &Setting::CONNECTION_TIMEOUT)?,
            request_timeout: nonzero_duration(settings, &Setting::REQUEST_TIMEOUT)?,
            max_waiting_time: max_waiting_time(settings)?,
            has_own_thread: settings.flag(&Setting::OWN_THREAD)?,
        })
    }
}

/// A program's own defaults for the session.
#[derive(Clone, Copy)]
pub(super) struct SessionDefaults {
    pub timeout: Duration,
    pub heartbeat_interval: Duration,
}

impl SessionDefaults {
    /// Fills in what no source has set.
    pub fn apply(self, settings: &mut Settings) -> Result<()> {
        let (interval, timeout) = (&Setting::HEARTBEAT_INTERVAL, &Setting::SESSION_TIMEOUT);
        if !settings.is_set(interval) {
            settings.set(interval, as_text(self.heartbeat_interval), Origin::Default);
        }
        if !settings.is_set(timeout) {
            let least = settings.duration(interval)? * INTERVALS_PER_TIMEOUT;
            settings.set(timeout, as_text(self.timeout.max(least)), Origin::Default);
        }
        Ok(())
    }
}

fn namespace(settings: &Settings) -> Result<Namespace> {
    let namespace = settings.namespace()?;
    if is_hidden(namespace.root()) {
        let expected = "a path outside /.registry and /zookeeper, which are reserved";
        return Err(settings.invalid(&Setting::NAMESPACE, expected));
    }
    Ok(namespace)
}

fn session_timing(settings: &mut Settings) -> Result<(Duration, Duration)> {
    let (interval_setting, timeout_setting) =
        (&Setting::HEARTBEAT_INTERVAL, &Setting::SESSION_TIMEOUT);
    let interval = settings.duration(interval_setting)?;
    let timeout = settings.duration(timeout_setting)?;
    if interval < MIN_INTERVAL {
        return Err(too_short(settings, interval_setting, &format!("{MIN_INTERVAL:?}")));
    }
    if timeout >= interval * INTERVALS_PER_TIMEOUT {
        return Ok((interval, timeout));
    }

    let is_fixed = settings.is_set(interval_setting);
    let shortest = if is_fixed { interval } else { MIN_INTERVAL };
    let least = shortest * INTERVALS_PER_TIMEOUT;
    if timeout < least {
        let whose = if is_fixed { interval_setting.name } else { "the shortest interval" };
        let least = format!("{least:?}, which is three heartbeats of {shortest:?} ({whose})");
        return Err(too_short(settings, timeout_setting, &least));
    }
    let text = as_text(timeout / INTERVALS_PER_TIMEOUT);
    settings.set(interval_setting, text, Origin::Derived(timeout_setting.name.to_owned()));
    Ok((settings.duration(interval_setting)?, timeout))
}

fn as_text(duration: Duration) -> String {
    match duration.subsec_millis() {
        0 => format!("{}s", duration.as_secs()),
        _ => format!("{}ms", duration.as_millis()),
    }
}

fn nonzero_duration(settings: &Settings, setting: &Setting) -> Result<Duration> {
    let duration = settings.duration(setting)?;
    if duration.is_zero() {
        return Err(settings.invalid(setting, "a duration above zero"));
    }
    Ok(duration)
}

fn too_short(settings: &Settings, setting: &Setting, least: &str) -> Error {
    let unit = match settings.text(setting).map(str::parse::<u64>) {
        Some(Ok(number)) => format!("; a bare {number} is {number} ms, and seconds are {number}s"),
        _ => String::new(),
    };
    settings.invalid(setting, &format!("at least {least}{unit}"))
}

fn client_name(settings: &mut Settings) -> String {
    if let Some(name) = settings.text(&Setting::CLIENT_NAME) {
        return name.to_owned();
    }
    let name = format!("{}:{}", gethostname::gethostname().display(), std::process::id());
    settings.set(&Setting::CLIENT_NAME, &name, Origin::Default);
    name
}

fn max_waiting_time(settings: &Settings) -> Result<Option<Duration>> {
    let limit = settings.duration(&Setting::MAX_WAITING_TIME)?;
    let waiting = Some(limit).filter(|limit| !limit.is_zero());
    let strategies = [("waiting", waiting), ("stop", Some(Duration::ZERO))];
    Ok(settings.choice(&Setting::DISCONNECT_STRATEGY, &strategies)?.flatten())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_programs_session_defaults_yield_to_each_source_and_reach_the_next_store() {
        let plain = Config::from("memory:").without_environment();
        let cases = [
            (plain.clone(), (6, 1)),
            (plain.clone().url("memory:?session-timeout=3s"), (3, 1)),
            (plain.clone().environment([("REGISTRY_SESSION_TIMEOUT", "30s")]), (30, 1)),
            (plain.clone().set("heartbeat-refresh-interval", "2s"), (6, 2)),
            (plain.clone().set("heartbeat-refresh-interval", "5s"), (15, 5)),
        ];
        for (config, expected) in cases {
            let config = config.default_session(Duration::from_secs(6), Duration::from_secs(1));
            let resolved = config.set("next", "memory:next").resolve().unwrap();
            for options in [resolved.options(), resolved.next().unwrap().options()] {
                let Options { session_timeout, heartbeat_interval, .. } = options;
                assert_eq!((session_timeout.as_secs(), heartbeat_interval.as_secs()), expected);
            }
        }
    }
}
