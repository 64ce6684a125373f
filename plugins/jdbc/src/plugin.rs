//! The plugins: one for each dialect, and `jdbc` for whichever the URL means.

use std::sync::Arc;

use rollkeep_api::{
    Capabilities, Error, ErrorKind, Plugin, Registry, Result, Setting, Settings, StoreUrl,
    async_trait, link_plugin,
};

use crate::{
    connect::database::Database,
    liveness::{
        expiry::TTL_SLACK,
        former_location::{self, LocationPair},
    },
    session::SqlSession,
    settings::{self, CONFIRM_LOCATION, Options},
    sql::{dialect::Dialect, schema::TableNames},
};

/// A kind of database, or a way to reach one.
pub trait Driver: Send + Sync + 'static {
    /// See [`Plugin::name`].
    const NAME: &'static str;
    /// See [`Plugin::aliases`].
    const ALIASES: &'static [&'static str] = &[];
    /// See [`Plugin::schemes`].
    const SCHEMES: &'static [&'static str] = &[];
    /// Its SQL.
    const DIALECT: &'static Dialect;

    /// Checks the settings and returns the database that they name, without connecting.
    fn database(&self, settings: &Settings) -> Result<Arc<dyn Database>>;

    /// Like [`database`](Self::database), for a session that only reads. Connecting to it creates
    /// nothing. If there is nothing to connect to until another client creates it, connecting fails
    /// with [`Fault::NoTable`](crate::Fault::NoTable).
    fn read_only_database(&self, settings: &Settings) -> Result<Arc<dyn Database>> {
        self.database(settings)
    }

    /// The quoted name of the schema in `current-schema`.
    fn schema(_settings: &Settings) -> Result<Option<String>> {
        Ok(None)
    }

    /// The quoted name of the tables' schema, where the URL's parameters can name it too.
    fn schema_in_use(settings: &Settings) -> Result<Option<String>> {
        Self::schema(settings)
    }

    /// Checks what [`database`](Self::database) does not, adds warnings, and records where the
    /// data is.
    fn prepare(&self, _settings: &mut Settings) -> Result<()> {
        Ok(())
    }

    /// Where the settings put the data, and where release 0.1.0 did. `None` if that release could
    /// not connect with them, or if they cannot differ.
    fn locations(&self, _settings: &Settings) -> Result<Option<LocationPair>> {
        Ok(None)
    }

    /// The store's URL, which must have one of the driver's schemes.
    fn url(settings: &Settings) -> Result<StoreUrl> {
        let url = required_url(settings)?;
        if Self::SCHEMES.contains(&url.scheme()) {
            return Ok(url);
        }
        let schemes = Self::SCHEMES.join(" or ");
        let expected = format!("a {schemes} URL, since the type is {}", Self::NAME);
        Err(settings.invalid(&Setting::URL, &expected))
    }
}

/// The back end for a [`Driver`].
#[derive(Debug)]
pub struct SqlPlugin<D>(pub D);

#[async_trait]
impl<D: Driver> Plugin for SqlPlugin<D> {
    fn name(&self) -> &'static str {
        D::NAME
    }

    fn aliases(&self) -> &'static [&'static str] {
        D::ALIASES
    }

    fn schemes(&self) -> &'static [&'static str] {
        D::SCHEMES
    }

    fn capabilities(&self) -> Capabilities {
        capabilities()
    }

    fn settings(&self) -> Vec<Setting> {
        settings::table()
    }

    fn prepare(&self, settings: &mut Settings) -> Result<()> {
        settings::derive_from_terms(settings)?;
        Options::read(settings, D::DIALECT)?;
        settings.flag(&CONFIRM_LOCATION)?;
        D::schema_in_use(settings)?;
        if self.0.read_only_database(settings)?.has_pool() && settings.flag(&Setting::OWN_THREAD)? {
            let expected = "false, because the pool's connections need the application's runtime";
            return Err(settings.invalid(&Setting::OWN_THREAD, expected));
        }
        self.0.prepare(settings)
    }

    fn setup_sql(&self, settings: &Settings) -> Result<Option<String>> {
        let prefix = Options::read(settings, D::DIALECT)?.prefix;
        let mut script = vec![D::DIALECT.schema.to_owned()];
        script.extend(D::DIALECT.routine().map(|routine| (routine.create)()));
        Ok(Some(TableNames::new(D::schema_in_use(settings)?, prefix).fill(&script.join("\n"))))
    }

    async fn open(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        let options = Options::read(settings, D::DIALECT)?;
        self.check_location(settings, &options).await?;
        Self::open_session(self.0.database(settings)?, settings, options).await
    }

    async fn reopen(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        let options = Options { is_reopening: true, ..Options::read(settings, D::DIALECT)? };
        Self::open_session(self.0.database(settings)?, settings, options).await
    }

    async fn open_read_only(&self, settings: &Settings) -> Result<Box<dyn Registry>> {
        let options = Options { is_read_only: true, ..Options::read(settings, D::DIALECT)? };
        self.check_location(settings, &options).await?;
        Self::open_session(self.0.read_only_database(settings)?, settings, options).await
    }
}

impl<D: Driver> SqlPlugin<D> {
    async fn check_location(&self, settings: &Settings, options: &Options) -> Result<()> {
        let Some(locations) = self.0.locations(settings)? else { return Ok(()) };
        former_location::check(&locations, D::DIALECT, settings, options).await
    }

    async fn open_session(
        database: Arc<dyn Database>,
        settings: &Settings,
        options: Options,
    ) -> Result<Box<dyn Registry>> {
        let schema = match D::schema_in_use(settings)? {
            None => database.schema().await?,
            named => named,
        };
        Ok(Box::new(SqlSession::open(D::DIALECT, database, schema, options).await?))
    }
}

/// The `jdbc` type, which stands for the SQL back end that the URL's scheme picks.
#[derive(Debug, Clone, Copy, Default)]
pub struct JdbcPlugin;

link_plugin!(JdbcPlugin);

#[async_trait]
impl Plugin for JdbcPlugin {
    fn name(&self) -> &'static str {
        "jdbc"
    }

    fn capabilities(&self) -> Capabilities {
        capabilities()
    }

    fn settings(&self) -> Vec<Setting> {
        settings::table()
    }

    fn delegate(&self, settings: &Settings) -> Result<Option<String>> {
        Ok(Some(required_url(settings)?.scheme().to_owned()))
    }

    async fn open(&self, _: &Settings) -> Result<Box<dyn Registry>> {
        let message = "jdbc is no database itself: open the back end that it delegates to";
        Err(Error::new(ErrorKind::Config, message))
    }
}

fn capabilities() -> Capabilities {
    Capabilities::default().with_ttl(TTL_SLACK).with_history().with_ending_other_sessions()
}

fn required_url(settings: &Settings) -> Result<StoreUrl> {
    let message = "no database is configured: set registry.url, registry.hikari-config.jdbc-url \
                   or spring.datasource.url";
    settings.url()?.ok_or_else(|| Error::new(ErrorKind::Config, message))
}
