//! Turns an async function into a test on each of some stores.

use anyhow::{Result, anyhow};
use rollkeep_test_servers::{Kind, Need, Trial, trial};
use tokio::runtime::Builder;

use crate::site::Site;

/// Makes a [`Case`] named `module::function` from `async fn function(&Site) -> Result<()>`.
macro_rules! case {
    ($function:ident) => {{
        let module = module_path!().trim_start_matches("gateway::");
        $crate::case::Case::new(format!("{module}::{}", stringify!($function)), $function)
    }};
}
pub(crate) use case;

pub struct Case<Body> {
    name: String,
    needs: Vec<Need>,
    has_own_server: bool,
    body: Body,
}

impl<Body: AsyncFn(&Site) -> Result<()> + Clone + Send + 'static> Case<Body> {
    pub fn new(name: String, body: Body) -> Self {
        Self { name, needs: Vec::new(), has_own_server: false, body }
    }

    pub fn needs(mut self, needs: impl IntoIterator<Item = Need>) -> Self {
        self.needs.extend(needs);
        self
    }

    /// For a test that stops its store.
    pub fn with_own_server(self) -> Self {
        Self { has_own_server: true, ..self }
    }

    /// One test for each store, named `STORE::NAME`.
    pub fn on(self, kinds: &[Kind]) -> Vec<Trial> {
        let on_one = |&kind: &Kind| {
            let name = format!("{kind}::{}", self.name);
            let needs = [kind.linked(), kind.need()].into_iter().chain(self.needs.clone());
            let (has_own_server, body) = (self.has_own_server, self.body.clone());
            trial(name.clone(), needs, move || {
                let site = Site::new(name, kind, has_own_server)?;
                // Proxies run on the workers, so the test itself may block its thread.
                let runtime = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
                runtime.block_on(body(&site)).map_err(|why| anyhow!("{why:#}\n{}", site.logs()))
            })
        };
        kinds.iter().map(on_one).collect()
    }
}
