//! `rollkeep top`: shows clients, locks, keys and events, live. This file collects the data and
//! reads the keyboard.

mod screen;

use std::{collections::VecDeque, io::IsTerminal, time::Duration};

use clap::Args;
use futures::{FutureExt, StreamExt, future::OptionFuture};
use ratatui::crossterm::event::{self, Event as Input, KeyCode, KeyModifiers};
use rollkeep::{Client, ClientInfo, Entry, Event, Key, Scope, SessionAges, TicketKind};
use tokio::time::{MissedTickBehavior, interval};

use crate::{
    client_list::clients_with_ages,
    context::Context,
    error::{CliError, CliResult, ok_if_signalled},
    lock_table,
};

const FRAME_INTERVAL: Duration = Duration::from_millis(100);
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const EVENTS_KEPT: usize = 100;
const PAGE: usize = 10;

#[derive(Args)]
pub struct Top {
    /// Show only the keys and locks at and below this key
    #[arg(default_value = "/")]
    key: String,
}

#[derive(Default)]
struct Model {
    entries: Vec<Entry>,
    /// The latest first, with the time that each arrived.
    events: VecDeque<(jiff::Timestamp, Event)>,
    is_synced: bool,
    clients: Vec<(ClientInfo, SessionAges)>,
    locks: Vec<lock_table::Row>,
    /// How many keys are scrolled past.
    scroll: usize,
}

impl Top {
    pub async fn run(self, context: &mut Context) -> CliResult {
        let key = Key::parse(&self.key)?;
        if !std::io::stdout().is_terminal() || context.output.is_json {
            return Err(CliError::usage(
                "top needs a terminal and has no --json. Scripts can use watch, clients or locks",
            ));
        }
        let show = context.with_reader(async |client, _| show(client, &key).await);
        ok_if_signalled(show.await)
    }
}

/// Restores the terminal when it is dropped, so also after an error or a signal.
struct RestoreTerminal;

impl Drop for RestoreTerminal {
    fn drop(&mut self) {
        ratatui::restore();
    }
}

async fn show(client: &Client, key: &Key) -> CliResult {
    let unusable = |cause| CliError::failed(format_args!("cannot use the terminal: {cause}"));
    let mut events = client.subscribe(key, Scope::Tree).await?;
    // Unlike the events, a mirror also has the new versions and owners after a migration.
    let mut mirror = client.mirror(key).await?;
    let _restore = RestoreTerminal;
    let mut terminal = ratatui::try_init().map_err(unusable)?;
    let mut model = Model { entries: mirror.entries(), ..Model::default() };
    let [mut frames, mut refreshes] = [FRAME_INTERVAL, REFRESH_INTERVAL].map(interval);
    frames.set_missed_tick_behavior(MissedTickBehavior::Delay);
    refreshes.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // The running read of clients and locks. It is a branch of the `select!`, so that a store that
    // hangs does not freeze the screen.
    let mut refresh = None;
    loop {
        tokio::select! {
            _ = frames.tick() => {
                // If SIGHUP is ignored, the process outlives its terminal. `event::poll` would then
                // never return.
                if !std::io::stdout().is_terminal() {
                    return Err(CliError::failed("the terminal was closed"));
                }
                while event::poll(Duration::ZERO).map_err(unusable)? {
                    if !model.handle(&event::read().map_err(unusable)?) {
                        return Ok(());
                    }
                }
                if mirror.changed().now_or_never().is_some() {
                    model.entries = mirror.entries();
                }
                terminal.draw(|frame| screen::draw(frame, client, key, &model)).map_err(unusable)?;
            }
            _ = refreshes.tick(), if refresh.is_none() => {
                let tickets = model.entries.iter().map(|entry| &entry.key).filter(|key| TicketKind::from_name(key.name()).is_some());
                let locks = lock_table::rows(client, tickets.filter_map(Key::parent).collect());
                refresh = Some(futures::future::try_join(clients_with_ages(client), locks).boxed_local());
            }
            Some(refreshed) = OptionFuture::from(refresh.as_mut()) => {
                refresh = None;
                if let Ok((clients, locks)) = refreshed {
                    (model.clients, model.locks) = (clients, locks);
                }
            }
            event = events.next() => match event {
                Some(event) => model.apply(event?),
                None => return Ok(()),
            },
        }
    }
}

impl Model {
    fn apply(&mut self, event: Event) {
        if event == Event::Synced {
            self.is_synced = true;
        } else if self.is_synced {
            self.events.truncate(EVENTS_KEPT - 1);
            self.events.push_front((jiff::Timestamp::now(), event));
        }
    }

    /// Handles a key press. Returns false if the user wants to quit.
    fn handle(&mut self, input: &Input) -> bool {
        let Some(press) = input.as_key_press_event() else { return true };
        let scroll = match press.code {
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('c') if press.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Up | KeyCode::Char('k') => self.scroll.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.scroll + 1,
            KeyCode::PageUp => self.scroll.saturating_sub(PAGE),
            KeyCode::PageDown => self.scroll + PAGE,
            KeyCode::Home => 0,
            KeyCode::End => self.entries.len().saturating_sub(PAGE),
            _ => self.scroll,
        };
        self.scroll = scroll.min(self.entries.len().saturating_sub(1));
        true
    }
}
