//! A connection to one member, and the login on it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use etcd_client::{Channel, Client, ConnectOptions, GetOptions, GetResponse, KvClient};
use rollkeep_api::{Error, ErrorKind, Host, Result, Setting, Settings};
use rollkeep_ensemble::{Dial, Tls};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::{
    error::{self, DriverError},
    layout::Layout,
    watch_stream::WatchStream,
};

/// The host name that every member's certificate must have.
pub(crate) const AUTHORITY: Setting = Setting::new("authority");
/// The largest reply that is decoded.
pub(crate) const REPLY_BYTES: usize = 64 << 20;
/// etcd hangs up on a client that pings more often than every five seconds.
const PING_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) type MemberConnection = rollkeep_ensemble::MemberConnection<Connection>;

pub(crate) struct Dialer {
    pub settings: Arc<Settings>,
    pub layout: Layout,
}

impl Dial for Dialer {
    type Connection = Connection;

    const PORT: u16 = 2379;
    /// The preface of HTTP/2, and an empty SETTINGS frame.
    const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

    fn tls(&self) -> Result<Option<Tls>> {
        let mut tls = Tls::load(&self.settings)?;
        if let (Some(tls), Some(authority)) = (&mut tls, self.settings.text(&AUTHORITY)) {
            let host = Host::parse_list(authority).ok().and_then(|mut hosts| hosts.pop());
            let host = host.ok_or_else(|| self.settings.invalid(&AUTHORITY, "a host name"))?;
            tls.server_name = Some(host.name);
        }
        Ok(tls)
    }

    async fn dial(
        &self,
        member: &Host,
        tls: Option<&Tls>,
        broken: CancellationToken,
    ) -> Result<Connection> {
        let endpoint = endpoint(member, tls).map_err(|cause| {
            Error::new(ErrorKind::Config, format!("cannot connect to {member}")).with_source(cause)
        })?;
        let channel = endpoint.connect().await.map_err(|cause| error::of_read(cause.into()))?;
        // Without a leader required, a watch on a member that is cut off would stay silent.
        let options = ConnectOptions::new().with_require_leader(true);
        let client = Client::from_channel(Channel::Tonic(channel), Some(options)).await;
        let client = client.map_err(error::of_read)?;
        let connection = Connection {
            kv: client.kv_client().max_decoding_message_size(REPLY_BYTES),
            client,
            layout: self.layout.clone(),
            watch_stream: Mutex::new(None),
            settings: self.settings.clone(),
            logins: AtomicU64::new(0),
            logging_in: Mutex::new(()),
            broken,
        };
        connection.log_in(0).await?;
        connection.probe().await?;
        Ok(connection)
    }
}

fn endpoint(member: &Host, tls: Option<&Tls>) -> Result<Endpoint, tonic::transport::Error> {
    let scheme = if tls.is_some() { "https" } else { "http" };
    let endpoint = Endpoint::from_shared(format!("{scheme}://{}", member.address(Dialer::PORT)))?
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_INTERVAL);
    let Some(tls) = tls else { return Ok(endpoint) };
    let mut config = ClientTlsConfig::new().domain_name(tls.name_of(member));
    config = match &tls.authorities {
        Some(pem) => config.ca_certificate(Certificate::from_pem(pem)),
        None => config.with_native_roots(),
    };
    if let Some((chain, key)) = &tls.identity {
        config = config.identity(Identity::from_pem(chain, key));
    }
    endpoint.tls_config(config)
}

pub(crate) struct Connection {
    pub client: Client,
    pub kv: KvClient,
    pub layout: Layout,
    /// The newest stream of watches. It is locked while another is being opened.
    pub watch_stream: Mutex<Option<Arc<WatchStream>>>,
    settings: Arc<Settings>,
    logins: AtomicU64,
    logging_in: Mutex<()>,
    broken: CancellationToken,
}

impl Connection {
    /// Makes a call, and once more after a new login if its token was refused. The outer error
    /// is the login's, so nothing was applied.
    pub async fn call<T, F>(&self, call: impl Fn() -> F) -> Result<Result<T, DriverError>>
    where
        F: Future<Output = Result<T, DriverError>>,
    {
        let login = self.logins();
        let mut result = call().await;
        if result.as_ref().is_err_and(error::is_stale_token) {
            self.log_in(login).await?;
            result = call().await;
        }
        if result.as_ref().is_err_and(error::blames_member) {
            self.broken.cancel();
        }
        Ok(result)
    }

    /// A linearizable read.
    pub async fn range(
        &self,
        key: &[u8],
        options: &GetOptions,
    ) -> Result<Result<GetResponse, DriverError>> {
        self.call(|| async { self.kv.clone().get(key, Some(options.clone())).await }).await
    }

    /// Proves that the member is in touch with a quorum, and gives the store's revision.
    pub async fn probe(&self) -> Result<i64> {
        let reply = self.range(&self.layout.probe(), &GetOptions::new().with_count_only()).await?;
        Ok(reply.map_err(error::of_read)?.header().map_or(0, |header| header.revision()))
    }

    /// How many logins there have been.
    pub fn logins(&self) -> u64 {
        self.logins.load(Ordering::Acquire)
    }

    /// Logs in with the password as it is now, unless another call has since `logins` was read.
    pub async fn log_in(&self, logins: u64) -> Result<()> {
        let Some(user) = self.settings.text(&Setting::USER) else { return Ok(()) };
        let _turn = self.logging_in.lock().await;
        if self.logins() == logins {
            let account = (user.to_owned(), self.settings.password()?.unwrap_or_default());
            match self.client.clone().update_user(Some(account)).await {
                Err(cause) if !error::says(&cause, "authentication is not enabled") => {
                    return Err(error::of_read(cause));
                }
                _ => self.logins.fetch_add(1, Ordering::Release),
            };
        }
        Ok(())
    }
}
