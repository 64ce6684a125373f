//! Draws `top`.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Color, Stylize},
    text::Line,
    widgets::{Block, Row, Table},
};
use rollkeep::{Client, ConnectionState, Entry, Event, Key};

use super::Model;
use crate::{
    durations,
    escape::{escape_controls, escape_value},
    lock_table,
};

/// Only this many bytes of a value are formatted, because no more fit on a line.
const SHOWN_BYTES: usize = 400;
/// The width that borders, gaps, the version and the owner take in the pane of keys.
const FIXED_COLUMNS: usize = 33;
const SESSION: Constraint = Constraint::Length(16);

pub(super) fn draw(frame: &mut Frame<'_>, client: &Client, key: &Key, model: &Model) {
    use Constraint::{Fill, Length};
    // A short list takes only the lines that it needs: its rows, a header and two borders.
    let fitted_height = |rows: usize| {
        Length(u16::try_from(rows + 3).unwrap_or(u16::MAX).min(frame.area().height / 4))
    };
    let heights = [
        Length(1),
        fitted_height(model.clients.len()),
        fitted_height(model.locks.len()),
        Fill(3),
        Fill(2),
    ];
    let [status, clients, locks, keys, events] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(status_line(client, key), status);

    let rows = model.clients.iter().map(|(it, ages)| {
        let [connected, heartbeat] = [ages.session, ages.heartbeat].map(durations::ago);
        [
            it.session.to_string(),
            durations::human(it.timeout),
            it.name.clone(),
            connected,
            heartbeat,
        ]
    });
    let columns = [
        ("SESSION", SESSION),
        ("TIMEOUT", Length(7)),
        ("NAME", Fill(1)),
        ("CONNECTED", Length(11)),
        ("HEARTBEAT", Length(11)),
    ];
    pane(frame, clients, &format!("Clients ({})", model.clients.len()), columns, rows);

    // There is no room for the last columns of `rollkeep locks`.
    let widths = [Fill(2), Length(12), Length(12), SESSION, Fill(1), Length(8)];
    let columns: [_; 6] =
        std::array::from_fn(|index| (lock_table::Row::HEADER[index], widths[index]));
    let title = format!("Lock tickets ({})", model.locks.len());
    let rows = model.locks.iter().map(|row| {
        let [shown @ .., _, _] = row.cells();
        shown
    });
    pane(frame, locks, &title, columns, rows);

    let key_width = usize::from(keys.width).saturating_sub(FIXED_COLUMNS) / 2;
    let rows = model.entries.iter().skip(model.scroll).map(|entry| {
        let owner = match entry.owner {
            None => "-".to_owned(),
            Some(_) if entry.has_ttl() => "ttl".to_owned(),
            Some(session) => session.to_string(),
        };
        [shorten_key(&entry.key, key_width), entry.version.to_string(), owner, value(entry)]
    });
    let columns =
        [("KEY", Fill(1)), ("VERSION", Length(12)), ("OWNER", SESSION), ("VALUE", Fill(1))];
    pane(frame, keys, &format!("Keys ({})", model.entries.len()), columns, rows);

    let rows = model.events.iter().filter_map(|(time, event)| {
        let (entry, name) = match event {
            Event::Added { entry, .. } => (entry, "added"),
            Event::Updated { entry, .. } => (entry, "updated"),
            _ => (event.entry()?, "removed"),
        };
        Some([
            time.strftime("%H:%M:%S").to_string(),
            name.to_owned(),
            shorten_key(&entry.key, key_width),
            value(entry),
        ])
    });
    let columns = [("UTC", Length(8)), ("EVENT", Length(7)), ("KEY", Fill(1)), ("VALUE", Fill(1))];
    pane(frame, events, "Events", columns, rows);
}

fn status_line(client: &Client, key: &Key) -> Line<'static> {
    let state = client.state();
    let color = match state {
        ConnectionState::Connected => Color::Green,
        ConnectionState::Suspended => Color::Yellow,
        _ => Color::Red,
    };
    let location =
        format!(" {} {}  ", client.config().plugin().name(), escape_controls(key.as_str()));
    Line::from(vec![
        location.bold(),
        state.to_string().fg(color),
        "  q quits, arrows scroll the keys".dim(),
    ])
}

fn pane<const N: usize>(
    frame: &mut Frame<'_>,
    area: Rect,
    title: &str,
    columns: [(&str, Constraint); N],
    rows: impl Iterator<Item = [String; N]>,
) {
    let rows = rows
        .take(area.height.into())
        .map(|cells| Row::new(cells.map(|cell| escape_controls(&cell))));
    let table = Table::new(rows, columns.map(|(_, width)| width))
        .header(Row::new(columns.map(|(name, _)| name)).dim())
        .block(Block::bordered().title(format!(" {title} ")));
    frame.render_widget(table, area);
}

/// Cuts off the start of a key that is too long, because sibling keys differ at the end.
fn shorten_key(key: &Key, key_width: usize) -> String {
    match key.as_str().chars().count().saturating_sub(key_width) {
        0 => key.to_string(),
        excess => std::iter::once('…').chain(key.as_str().chars().skip(excess + 1)).collect(),
    }
}

fn value(entry: &Entry) -> String {
    escape_value(&entry.value[..entry.value.len().min(SHOWN_BYTES)])
}
