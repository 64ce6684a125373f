//! Publishes the service's statistics through the `metrics` crate.

use metrics::{counter, gauge};

use crate::service::{Statistics, Traffic};

/// Sets the gauges to zero when it is dropped, because a standby has no tree.
#[derive(Debug, Default)]
pub(super) struct Publisher {
    published: Traffic,
}

impl Publisher {
    pub(super) fn publish(&mut self, now: &Statistics) {
        set_gauges(now);
        let (before, now) = (self.published, now.traffic);
        counter!("rollkeep_gateway_requests_total").increment(now.received - before.received);
        counter!("rollkeep_gateway_events_total").increment(now.events - before.events);
        self.published = now;
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        set_gauges(&Statistics::default());
    }
}

fn set_gauges(now: &Statistics) {
    for (name, value) in [
        ("rollkeep_gateway_nodes", now.nodes),
        ("rollkeep_gateway_ephemeral_nodes", now.ephemerals),
        ("rollkeep_gateway_data_bytes", now.bytes),
        ("rollkeep_gateway_sessions", now.sessions),
        ("rollkeep_gateway_connections", now.connections),
        ("rollkeep_gateway_watches", now.watches),
        ("rollkeep_gateway_unanswered_requests", now.unanswered),
    ] {
        gauge!(name).set(value as f64);
    }
}
