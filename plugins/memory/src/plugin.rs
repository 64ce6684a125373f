use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use rollkeep_api::{
    Access, Capabilities, Plugin, Registry, Result, Setting, Settings, async_trait, link_plugin,
};

use crate::{connection::ConnectionId, session::MemorySession, store::Store};

/// The `memory` back end. You need this type only to wrap it in a plugin of your own.
#[derive(Debug, Clone, Copy, Default)]
pub struct MemoryPlugin;

link_plugin!(MemoryPlugin);

static NAMED_STORES: Mutex<BTreeMap<String, Arc<Store>>> = Mutex::new(BTreeMap::new());

#[async_trait]
impl Plugin for MemoryPlugin {
    fn name(&self) -> &'static str {
        "memory"
    }

    fn schemes(&self) -> &'static [&'static str] {
        &["memory"]
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_ttl(Duration::ZERO).with_ending_other_sessions()
    }

    fn prepare(&self, settings: &mut Settings) -> Result<()> {
        // The name is chosen here, not in `open`, so that a client's later sessions find its store.
        if store_name(settings)?.is_empty() {
            let url = format!("memory:unnamed-{}", Store::unique_number());
            settings.set(&Setting::URL, url, settings.origin(&Setting::URL).clone());
        }
        ConnectionId::assign(settings);
        Ok(())
    }

    async fn open(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        open(settings, Access::ReadWrite)
    }

    async fn open_read_only(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        open(settings, Access::ReadOnly)
    }
}

fn open(settings: &Settings, access: Access) -> Result<Box<dyn Registry>> {
    let timeout = settings.duration(&Setting::SESSION_TIMEOUT)?;
    let (store, connection) = (named_store(settings)?, ConnectionId::of(settings));
    Ok(Box::new(MemorySession::open(store, connection, timeout, access)?))
}

pub(crate) fn named_store(settings: &Settings) -> Result<Arc<Store>> {
    Ok(NAMED_STORES.lock().entry(store_name(settings)?).or_default().clone())
}

fn store_name(settings: &Settings) -> Result<String> {
    let name = |url: rollkeep_api::StoreUrl| match url.hosts() {
        [] => url.path().to_owned(),
        [host, ..] => format!("{host}{}", url.path()),
    };
    Ok(settings.url()?.map(name).unwrap_or_default())
}
