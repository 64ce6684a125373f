//! Decides when a watch may act on its list of members, and when that list may be wrong.

use std::{convert::Infallible, time::Duration};

use rollkeep::{Client, ConnectionState, group::GroupView};
use tokio::{sync::watch, time::Instant};

use super::listing::{Listing, Metadata};
use crate::error::CliResult;

/// After an outage, how long members have to come back before a list without them is believed.
const TIME_TO_RETURN: Duration = Duration::from_secs(10);

/// Keeps the latest members in `trusted`, or `None` while they are not known. Fails when the client
/// has ended.
///
/// A long outage ends the members' sessions too, and the watch may reconnect before they do. Acting
/// on that list would take every healthy server out of a proxy.
pub async fn publish(
    client: &Client,
    mut view: GroupView<Metadata>,
    trusted: &watch::Sender<Option<Listing>>,
) -> CliResult<Infallible> {
    let mut last_trusted: Option<Listing> = None;
    let mut was_cut_off = false;
    let mut wait_until: Option<Instant> = None;
    loop {
        let is_current =
            || client.state() == ConnectionState::Connected && view.stale_reason().is_none();
        // The view may start or finish catching up while it is read.
        let (was_current, listing) = (is_current(), Listing::of(&view)?);
        let listing = if was_current && is_current() {
            if std::mem::take(&mut was_cut_off) {
                wait_until = Some(Instant::now() + TIME_TO_RETURN);
            }
            let is_anyone_missing =
                last_trusted.as_ref().is_some_and(|last| !listing.has_all_names_of(last));
            wait_until = wait_until.filter(|end| is_anyone_missing && Instant::now() < *end);
            wait_until.is_none().then_some(listing)
        } else {
            (was_cut_off, wait_until) = (true, None);
            None
        };
        if listing.is_some() {
            last_trusted.clone_from(&listing);
        }
        if *trusted.borrow() != listing {
            trusted.send_replace(listing);
        }
        match wait_until {
            Some(end) => tokio::time::timeout_at(end, view.changed()).await.unwrap_or(Ok(()))?,
            None => view.changed().await?,
        }
    }
}
