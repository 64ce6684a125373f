//! A client whose link a case controls.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use futures::{FutureExt, StreamExt};
use rollkeep::{
    Client, Config, ConnectionState, StateChange, StateChanges, Transaction, api::Setting,
};
use tokio::time::{Instant, sleep};

use crate::{
    check::{WAIT_LIMIT, mismatch, soon},
    context::{Context, milliseconds},
    proxy::{Fault, FaultSwitch, Proxy},
};

/// Stores differ in how many requests a write takes, so cases hold each of the first few in turn.
pub(crate) const REQUESTS_PER_WRITE: usize = 5;

/// A way to the store: through a proxy if the target has an address, or else around each call.
pub(crate) struct Route {
    pub(crate) link: FaultSwitch,
    config: Config,
    is_read_only: bool,
    proxy: Option<Proxy>,
    cx: Context,
}

impl Route {
    /// Its clients have the short session timeout, and give a call up after as long.
    pub(crate) async fn new(cx: &Context) -> Result<Self> {
        let proxy = match cx.address() {
            Some(address) => Some(Proxy::start(address.to_string()).await?),
            None => None,
        };
        let link = proxy.as_ref().map(|proxy| proxy.link().clone()).unwrap_or_default();
        let config = proxy.as_ref().and_then(|proxy| cx.config_via(proxy.address()));
        let config = config.unwrap_or_else(|| cx.config());
        let route = Self { link, config, is_read_only: false, proxy, cx: cx.clone() };
        Ok(route.with(&Setting::REQUEST_TIMEOUT, cx.timeout()))
    }

    pub(crate) fn with(self, setting: &Setting, duration: Duration) -> Self {
        self.set(setting, &milliseconds(duration))
    }

    pub(crate) fn set(self, setting: &Setting, value: &str) -> Self {
        Self { config: self.config.set(setting.name, value), ..self }
    }

    pub(crate) fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    pub(crate) fn config(&self) -> Result<Config> {
        Ok(if self.proxy.is_some() { self.config.clone() } else { self.link.wrap(&self.config)? })
    }

    /// A client that is closed, over a healed link, when the case ends.
    pub(crate) async fn connect(self) -> Result<Remote> {
        let cx = self.cx.clone();
        let remote = self.connect_briefly().await?;
        let (client, link, proxy) =
            (remote.client.clone(), remote.link.clone(), remote.proxy.clone());
        cx.at_the_end(async move {
            link.heal();
            let _ = client.close().await;
            drop(proxy);
        });
        Ok(remote)
    }

    /// A client that its caller closes, for a case that makes any number of them.
    pub(crate) async fn connect_briefly(self) -> Result<Remote> {
        let client = match self.is_read_only {
            true => Client::connect_read_only(self.config()?).await?,
            false => Client::connect(self.config()?).await?,
        };
        Ok(Remote {
            changes: client.state_changes(),
            client,
            link: self.link,
            proxy: self.proxy.map(Arc::new),
        })
    }
}

pub(crate) struct Remote {
    pub(crate) client: Client,
    pub(crate) link: FaultSwitch,
    changes: StateChanges,
    proxy: Option<Arc<Proxy>>,
}

impl Remote {
    /// A client whose session ends soon after its link fails.
    pub(crate) async fn fragile(cx: &Context) -> Result<Self> {
        Route::new(cx).await?.connect().await
    }

    /// A client whose session outlasts a fault, so that expiry cannot hide keys that were left behind.
    pub(crate) async fn steady(cx: &Context) -> Result<Self> {
        let route = Route::new(cx).await?.with(&Setting::SESSION_TIMEOUT, 10 * cx.timeout());
        route.connect().await
    }

    /// A steady client whose calls outlast the stalls that other processes cause in the store.
    pub(crate) async fn patient(cx: &Context) -> Result<Self> {
        let route = Route::new(cx).await?.with(&Setting::SESSION_TIMEOUT, 10 * cx.timeout());
        route.with(&Setting::REQUEST_TIMEOUT, WAIT_LIMIT).connect().await
    }

    /// Starts a fault, and forgets the state changes before it.
    pub(crate) fn fail(&mut self, fault: Fault) {
        while let Some(Some(_)) = self.changes.next().now_or_never() {}
        self.link.set(fault);
    }

    /// Waits for the client to report a change to `state`.
    pub(crate) async fn reports(&mut self, state: ConnectionState) -> Result<StateChange> {
        let mut heard = Vec::new();
        let hear = async {
            while let Some(change) = self.changes.next().await {
                if change.state() == state {
                    return Some(change);
                }
                heard.push(change.to_string());
            }
            None
        };
        let change = tokio::time::timeout(WAIT_LIMIT, hear).await.ok().flatten();
        change.ok_or_else(|| mismatch("the client's state changes", state, heard))
    }

    /// Heals the link, waits for the client to be back, and returns whether it kept its session.
    pub(crate) async fn recover(&mut self) -> Result<bool> {
        self.link.heal();
        let change = self.reports(ConnectionState::Connected).await?;
        Ok(matches!(change, StateChange::Reconnected { session_kept: true, .. }))
    }

    /// Waits until a write goes through again.
    pub(crate) async fn settle(&self) -> Result<()> {
        let deadline = Instant::now() + 2 * WAIT_LIMIT;
        while let Err(error) = self.client.commit(Transaction::new().put("/settled", "")).await {
            if Instant::now() >= deadline {
                bail!("the client did not recover once its link was healed: {error}");
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Makes a call, and loses the reply to the request that makes `has_landed` true.
    ///
    /// Replies wait in the link while `has_landed` asks the store, so this needs to know nothing
    /// of the protocol. `meanwhile` runs before the link is healed.
    pub(crate) async fn losing_the_reply<T>(
        &self,
        call: impl Future<Output = T>,
        has_landed: impl AsyncFn() -> Result<bool>,
        meanwhile: impl Future<Output = Result<()>>,
    ) -> Result<T> {
        self.link.set(Fault::HoldReplies);
        let lose = async {
            loop {
                let asked = Instant::now();
                if has_landed().await? {
                    break;
                }
                self.link.pass_replies(asked);
                sleep(Duration::from_millis(1)).await;
            }
            meanwhile.await?;
            self.link.set(Fault::Cut);
            self.link.heal();
            anyhow::Ok(())
        };
        let (result, lost) = tokio::join!(call, soon("the write reaching the store", lose));
        lost??;
        Ok(result)
    }

    /// Delivers the held requests, and returns once the store has dealt with them: it has answered
    /// or closed their connections, and has committed a later write of `peer`. The result says
    /// whether it answered. A store that closed the connection earlier cannot get them at all.
    pub(crate) async fn deliver_late_requests(&self, peer: &Client) -> Result<bool> {
        let delivered = self.link.deliver_and_wait();
        let answers =
            soon("the store's answer to a late request, or its hang-up", delivered).await?;
        peer.put("/after-the-late-request", "").await?;
        Ok(answers > 0)
    }

    /// Makes a call, passes its first `after` requests, and holds the rest back. The fault ends once
    /// a request is held. The result says whether one was.
    pub(crate) async fn holding_a_request<T>(
        &self,
        after: usize,
        call: impl Future<Output = T>,
    ) -> (T, bool) {
        self.link.set(Fault::HoldRequests { after });
        let mut call = pin!(call);
        let early = tokio::select! {
            result = &mut call => Some(result),
            () = self.link.holds_a_request() => None,
        };
        self.link.heal();
        match early {
            Some(result) => (result, false),
            None => (call.await, true),
        }
    }
}

/// Checks that some request was held, given whether each write was held and whether the store
/// answered it late, and notes how many the store answered.
pub(crate) fn report_late_requests(cx: &Context, writes: &[(bool, bool)]) -> Result<()> {
    let held = writes.iter().filter(|(was_held, _)| *was_held).count();
    let answered = writes.iter().filter(|&&outcome| outcome == (true, true)).count();
    ensure!(held > 0, "no request went over the link");
    if answered == 0 {
        cx.note("the store had closed the connection of every late request before it arrived");
    }
    Ok(())
}
