//! Prints durations as people write them, in a form that the command's own options accept.

use std::time::Duration;

use jiff::{
    RoundMode, Span, SpanRound, Unit,
    fmt::friendly::{FractionalUnit, Spacing, SpanPrinter},
};

const UNKNOWN: &str = "unknown";
const SECOND: Duration = Duration::from_secs(1);
/// People write `60s` and `90s`, but `2m`.
const TWO_MINUTES: Duration = Duration::from_mins(2);
const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

/// Formats a duration to the millisecond, as in `200ms`, `1.5s`, `60s` or `1h30m`.
pub fn human(duration: Duration) -> String {
    format_down_to(duration, Unit::Millisecond)
}

/// Formats a measured duration, such as an age, with at most two units: `340ms`, `12s`, `5m3s` or
/// `2d7h`. It rounds down.
pub fn approximate(duration: Duration) -> String {
    let smallest = [(DAY, Unit::Hour), (HOUR, Unit::Minute), (SECOND, Unit::Second)]
        .into_iter()
        .find(|(from, _)| duration >= *from)
        .map_or(Unit::Millisecond, |(_, unit)| unit);
    format_down_to(duration, smallest)
}

/// Formats an age, or says that the store cannot tell it.
pub fn age(age: Option<Duration>) -> String {
    age.map_or_else(|| UNKNOWN.to_owned(), approximate)
}

/// Formats an age as a moment, such as `12s ago`, or says that the store cannot tell it.
pub fn ago(age: Option<Duration>) -> String {
    age.map_or_else(|| UNKNOWN.to_owned(), |age| format!("{} ago", approximate(age)))
}

fn format_down_to(duration: Duration, smallest: Unit) -> String {
    let largest = if duration < TWO_MINUTES { Unit::Second } else { Unit::Day };
    let rounding = SpanRound::new()
        .largest(largest)
        .smallest(smallest)
        .mode(RoundMode::Trunc)
        .days_are_24_hours();
    let printer = SpanPrinter::new()
        .spacing(Spacing::None)
        .fractional((duration >= SECOND).then_some(FractionalUnit::Second));
    match Span::try_from(duration).and_then(|span| span.round(rounding)) {
        Ok(span) => printer.span_to_string(&span),
        // A `Span` holds at most about 20,000 years.
        Err(_) => format!("{}s", duration.as_secs()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_written_so_that_it_can_be_read_back() {
        for text in ["0s", "200ms", "1s", "1.5s", "60s", "90s", "2m", "2m0.25s", "1h30m", "30d"] {
            let duration = rollkeep::api::parse_duration(text).unwrap();
            assert_eq!(human(duration), text);
        }
        assert_eq!(human(Duration::MAX), "18446744073709551615s");
    }

    #[test]
    fn an_age_has_at_most_two_units() {
        for (exact, shown) in [
            ("340ms", "340ms"),
            ("12.9s", "12s"),
            ("5m3.2s", "5m3s"),
            ("1h2m59s", "1h2m"),
            ("2d7h59m", "2d7h"),
        ] {
            assert_eq!(age(rollkeep::api::parse_duration(exact)), shown);
        }
        assert_eq!(age(None), "unknown");
    }
}
