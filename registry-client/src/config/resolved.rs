//! The result of reading and checking a configuration.

use rollkeep_api::{Plugin, Result, Setting, Settings};

use super::{
    backends::{Backend, Backends},
    names::TYPE,
    next,
    options::{Options, SessionDefaults},
    parameters,
    section::Section,
    selection::select,
    spring_pool,
    warnings::warnings,
};

/// The back end and the settings in effect, as [`Config::resolve`](super::Config::resolve) returns
/// them.
#[derive(Debug, Clone)]
pub struct Resolved {
    backend: Backend,
    settings: Settings,
    options: Options,
    warnings: Vec<String>,
    next: Option<Box<Self>>,
}

impl Resolved {
    /// The back end that was selected.
    pub fn plugin(&self) -> &dyn Plugin {
        &*self.backend
    }

    /// The settings that the back end receives.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Lists every setting that the back end has: first `type`, then those that all back ends
    /// share, then its own. To print their values without secrets, use [`Settings::shown`].
    pub fn table(&self) -> Vec<Setting> {
        [TYPE].into_iter().chain(self.backend.table()).collect()
    }

    /// Describes likely mistakes that do not stop the client, such as an unknown key. The client
    /// logs them when it connects.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The configuration in `registry.next`, if there is one. The client switches to that store
    /// after a [migration](crate::migration).
    pub fn next(&self) -> Option<&Self> {
        self.next.as_deref()
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(super) fn new(
        mut section: Section,
        backends: &Backends,
        defaults: Option<SessionDefaults>,
    ) -> Result<Self> {
        let mut resolved = Self::for_one_store(&mut section, backends, defaults)?;
        if let Some(mut section) = next::section(section, &resolved.settings)? {
            let next = Self::for_one_store(&mut section, backends, defaults)?;
            if next.options.has_own_thread != resolved.options.has_own_thread {
                let expected = "the same as registry.own-thread, because a client keeps its thread";
                return Err(next.settings.invalid(&Setting::OWN_THREAD, expected));
            }
            let next = resolved.next.insert(next.into());
            resolved.warnings.extend_from_slice(&next.warnings);
        }
        Ok(resolved)
    }

    fn for_one_store(
        section: &mut Section,
        backends: &Backends,
        defaults: Option<SessionDefaults>,
    ) -> Result<Self> {
        let (backend, mut settings) = select(section, backends)?;
        let url_warnings = parameters::check(section, backends, &backend, &mut settings)?;
        backend.prepare(&mut settings)?;
        spring_pool::check_schema(&settings)?;
        if let Some(defaults) = defaults {
            defaults.apply(&mut settings)?;
        }
        let options = Options::read(&mut settings)?;
        let warnings = [warnings(section, backends, &backend, &settings)?, url_warnings].concat();
        Ok(Self { backend, settings, options, warnings, next: None })
    }
}
