//! Fails one client's link at random.

use std::{ops::Range, time::Duration};

use fastrand::Rng;
use tokio::time::{Instant, sleep, timeout_at};

use super::record::{Injection, Recorder};
use crate::{
    faults::remote::REQUESTS_PER_WRITE,
    proxy::{Fault, FaultSwitch},
};

pub(super) struct Nemesis<'a> {
    pub recorder: &'a Recorder,
    pub client: u32,
    pub link: &'a FaultSwitch,
    /// How long a fault must last to end the client's session.
    pub expiry: Duration,
    pub rng: Rng,
}

impl Nemesis<'_> {
    /// Leaves the link healed, with nothing held.
    pub(super) async fn run_until(mut self, end: Instant) {
        // So that even one round has an expiry.
        let mut is_fatal = self.client == 0;
        while timeout_at(end, self.await_progress()).await.is_ok() {
            let fault = self.pick(is_fatal);
            let length =
                self.milliseconds(20..400) + if is_fatal { self.expiry } else { Duration::ZERO };
            let start = self.recorder.now();
            self.link.set(fault);
            let _ = timeout_at(end, sleep(length)).await;
            // A silenced connection costs its client seconds, in which it tests nothing.
            if matches!(fault, Fault::BlackHole | Fault::DropReplies) && self.rng.u8(..4) > 0 {
                self.link.set(Fault::Cut);
            }
            self.link.heal();
            if matches!(fault, Fault::HoldRequests { .. }) {
                let _ = timeout_at(end, sleep(self.expiry.mul_f64(self.rng.f64()))).await;
                self.link.deliver();
            }
            let injection =
                Injection { client: self.client, start, end: self.recorder.now(), fault };
            self.recorder.history().faults.push(injection);
            is_fatal = self.rng.u8(..15) == 0;
        }
    }

    /// Lets the client get some work done, so that a slow store is not only ever recovering.
    async fn await_progress(&mut self) {
        let goal = self.recorder.calls(self.client) + self.rng.usize(5..100);
        while self.recorder.calls(self.client) < goal {
            sleep(Duration::from_millis(5)).await;
        }
    }

    fn pick(&mut self, is_fatal: bool) -> Fault {
        match self.rng.u8(..if is_fatal { 3 } else { 6 }) {
            0 => Fault::Cut,
            1 => Fault::BlackHole,
            2 => Fault::DropReplies,
            3 => Fault::Delay(self.milliseconds(1..80)),
            4 => Fault::HoldRequests { after: self.rng.usize(..REQUESTS_PER_WRITE) },
            _ => Fault::HoldReplies,
        }
    }

    fn milliseconds(&mut self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.rng.u64(range))
    }
}
