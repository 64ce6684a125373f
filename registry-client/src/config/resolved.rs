use rollkeep_api::{Plugin, Result, Setting, Settings};

use super::{
    Options,
    backends::{Backend, Catalog},
    next, parameters,
    section::Block,
    selection::{TYPE, select},
    warnings::warnings,
};

/// A checked [`Config`](super::Config): one back end and the settings in effect.
#[derive(Debug, Clone)]
pub struct Resolved {
    backend: Backend,
    settings: Settings,
    options: Options,
    warnings: Vec<String>,
    next: Option<Box<Self>>,
}

impl Resolved {
    /// The back end.
    pub fn plugin(&self) -> &dyn Plugin {
        &*self.backend
    }

    /// The settings, as the back end is given them.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Every setting that the back end takes: `type`, the common ones, then its own. To print their
    /// values, use [`Settings::shown`].
    pub fn table(&self) -> Vec<Setting> {
        [TYPE].into_iter().chain(self.backend.table()).collect()
    }

    /// What looks like a mistake but does not stop the client, such as an unknown key.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The store that `registry.next` names, to which the client follows a
    /// [migration](crate::migration).
    pub fn next(&self) -> Option<&Self> {
        self.next.as_deref()
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(super) fn new(block: Block<'_>, catalog: &Catalog) -> Result<Self> {
        let mut resolved = Self::of_one_store(block, catalog)?;
        resolved.next = next::resolve(block, &resolved.settings, catalog)?.map(Box::new);
        resolved.warnings.extend(resolved.next.iter().flat_map(|next| next.warnings.clone()));
        Ok(resolved)
    }

    pub(super) fn of_one_store(block: Block<'_>, catalog: &Catalog) -> Result<Self> {
        let (backend, mut settings) = select(block, catalog)?;
        let about_parameters = parameters::check(block, catalog, &backend, &settings)?;
        backend.prepare(&mut settings)?;
        let options = Options::settle(&mut settings)?;
        let warnings = [warnings(block, catalog, &backend, &settings), about_parameters].concat();
        Ok(Self { backend, settings, options, warnings, next: None })
    }
}
