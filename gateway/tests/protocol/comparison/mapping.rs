//! Compares two messages whose zxids, times and session ids differ by nature.

use std::{
    collections::{BTreeMap, HashMap},
    time::{SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};

use super::Pair;
use crate::client::{Message, Request, Stat};

pub struct Mapping {
    /// The gateway's zxid at each of ZooKeeper's. Several may share one, since only ZooKeeper
    /// spends a zxid on a write that changes nothing.
    zxids: BTreeMap<i64, i64>,
    /// The first of ZooKeeper's zxids for each of the gateway's.
    first_zxids: HashMap<i64, i64>,
    /// The zxids in `Stat`s and events.
    changes: OneToOne,
    sessions: OneToOne,
    /// The time that the gateway gives to each of its zxids.
    times: HashMap<i64, i64>,
    start_time: i64,
}

impl Mapping {
    pub fn new() -> Self {
        // Both servers use these for "none".
        let fixed = [(-1, -1), (0, 0)];
        Self {
            zxids: fixed.into(),
            first_zxids: fixed.into(),
            changes: OneToOne::new(),
            sessions: OneToOne::new(),
            times: [(0, 0)].into(),
            start_time: now(),
        }
    }

    pub fn add_session(&mut self, ids: Pair<i64>) -> Result<()> {
        self.sessions.add(ids).context("the session ids do not correspond")
    }

    /// The request with ZooKeeper's zxid in place of the gateway's.
    pub fn for_zookeeper(&self, mut request: Request) -> Result<Request> {
        if let Request::SetWatches { seen_zxid, .. } = &mut request {
            *seen_zxid = *self.first_zxids.get(seen_zxid).context("a zxid was never compared")?;
        }
        Ok(request)
    }

    pub fn compare(&mut self, messages: Pair<&Message>) -> Result<()> {
        let (mut real, mut gateway) = (messages.real.clone(), messages.gateway.clone());
        match (&mut real, &mut gateway) {
            (Message::Event(real), Message::Event(gateway)) if real.path == gateway.path => {
                self.add_change(Pair { real: real.zxid, gateway: gateway.zxid })?;
                gateway.zxid = real.zxid;
            }
            (Message::Reply(real), Message::Reply(gateway)) if real.code == gateway.code => {
                self.add_zxid(Pair { real: real.zxid, gateway: gateway.zxid })?;
                gateway.zxid = real.zxid;
                for (real, gateway) in real.body.stats().into_iter().zip(gateway.body.stats()) {
                    *gateway = self.translate(real, gateway)?;
                }
            }
            _ => {}
        }
        ensure!(real == gateway, "the answers differ");
        Ok(())
    }

    /// The gateway's `Stat`, with ZooKeeper's value in each field that corresponds.
    fn translate(&mut self, real: &Stat, gateway: &Stat) -> Result<Stat> {
        let Stat { czxid, mzxid, pzxid, ctime, mtime, ephemeral_owner, .. } = *real;
        self.add_change(Pair { real: czxid, gateway: gateway.czxid }).context("czxid")?;
        self.add_change(Pair { real: mzxid, gateway: gateway.mzxid }).context("mzxid")?;
        self.add_change(Pair { real: pzxid, gateway: gateway.pzxid }).context("pzxid")?;
        self.add_time(gateway.czxid, gateway.ctime).context("ctime")?;
        self.add_time(gateway.mzxid, gateway.mtime).context("mtime")?;
        self.add_session(Pair { real: ephemeral_owner, gateway: gateway.ephemeral_owner })?;
        Ok(Stat { czxid, mzxid, pzxid, ctime, mtime, ephemeral_owner, ..*gateway })
    }

    fn add_change(&mut self, zxids: Pair<i64>) -> Result<()> {
        self.changes.add(zxids)?;
        self.add_zxid(zxids)
    }

    fn add_zxid(&mut self, Pair { real, gateway }: Pair<i64>) -> Result<()> {
        let earlier = self.zxids.range(..=real).next_back().map_or(i64::MIN, |it| *it.1);
        let later = self.zxids.range(real..).next().map_or(i64::MAX, |it| *it.1);
        ensure!((earlier..=later).contains(&gateway), "{gateway} is not in {earlier}..={later}");
        self.zxids.insert(real, gateway);
        self.first_zxids.entry(gateway).or_insert(real);
        Ok(())
    }

    fn add_time(&mut self, zxid: i64, time: i64) -> Result<()> {
        let known = *self.times.entry(zxid).or_insert(time);
        ensure!(known == time, "zxid {zxid} had the time {known}");
        ensure!(zxid == 0 || (self.start_time..=now()).contains(&time), "it is outside the run");
        Ok(())
    }
}

struct OneToOne(Pair<HashMap<i64, i64>>);

impl OneToOne {
    /// At first only 0 corresponds to 0.
    fn new() -> Self {
        Self(Pair { real: [(0, 0)].into(), gateway: [(0, 0)].into() })
    }

    fn add(&mut self, Pair { real, gateway }: Pair<i64>) -> Result<()> {
        let known = *self.0.real.entry(real).or_insert(gateway);
        ensure!(known == gateway, "ZooKeeper's {real} was the gateway's {known}");
        let known = *self.0.gateway.entry(gateway).or_insert(real);
        ensure!(known == real, "the gateway's {gateway} was ZooKeeper's {known}");
        Ok(())
    }
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64
}
