//! A server's certificate, kept up to date with its files, and the connections that it accepts.

use std::io;
use std::net::Shutdown;
use std::sync::Arc;
use std::time::Duration;

use gantry_model::tls::{ClientAuth, Mode, Settings};
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use socket2::SockRef;
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::{HANDSHAKE_BYTE, HTTP2, Pem, TlsError, UNBUFFERED, provider, self_signed};
use crate::Stream;

/// The first byte of HTTP/2's preface. A frame that began with it would be over 1 GiB long.
const PREFACE_BYTE: u8 = b'P';
const RELOAD_EVERY: Duration = Duration::from_secs(1);
/// As long as a server keeps any silent client.
const FIRST_BYTE_TIMEOUT: Duration = Duration::from_secs(120);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// What is held, encrypted, for a client that does not read.
const MAX_UNSENT_BYTES: usize = 32 << 10;

/// The default is that of a server without a certificate, which has TLS only for its peers and for gRPC.
#[derive(Clone, Default)]
pub struct ServerTls(Option<Arc<Enabled>>);

struct Enabled {
    settings: Settings,
    loaded: RwLock<Loaded>,
}

struct Loaded {
    files: PemFiles,
    acceptor: TlsAcceptor,
    expires_at: Option<i64>,
}

#[derive(PartialEq)]
struct PemFiles {
    certificate: Pem,
    key: Pem,
    authorities: Option<Pem>,
}

/// A new connection, and how it measures up to the server's settings.
pub struct Accepted {
    pub stream: Stream,
    /// It uses TLS, which this server has only for its peers.
    pub(crate) is_for_peers: bool,
    /// Why no client is served on it. Gantry's own servers still are, since they prove the cluster's secret.
    pub flaw: Option<&'static str>,
    /// The client speaks gRPC rather than remoting.
    pub is_http2: bool,
}

impl ServerTls {
    pub fn load(settings: Option<&Settings>) -> Result<Self, TlsError> {
        let Some(settings) = settings.cloned() else { return Ok(Self(None)) };
        let loaded = RwLock::new(PemFiles::read(&settings)?.load()?);
        Ok(Self(Some(Arc::new(Enabled { settings, loaded }))))
    }

    /// When the certificate in use expires, in seconds since 1970.
    pub fn expires_at(&self) -> Option<i64> {
        self.0.as_ref()?.loaded.read().expires_at
    }

    /// Takes up changed files for new connections. While they are unusable, the last good ones stay.
    pub async fn reload_forever(self) {
        let Some(enabled) = self.0 else { return std::future::pending().await };
        let (mut last_error, mut reported) = (None, None);
        loop {
            tokio::time::sleep(RELOAD_EVERY).await;
            let enabled = enabled.clone();
            let error = tokio::task::spawn_blocking(move || enabled.reload()).await.ok().and_then(Result::err);
            // Seen once, it may be only that the key was read before a renewal and the certificate after.
            if error == last_error && error != reported {
                reported.clone_from(&error);
                error.iter().for_each(|error| tracing::warn!(%error, "the last good certificate stays in use"));
            }
            last_error = error;
        }
    }

    pub async fn accept(&self, socket: TcpStream) -> io::Result<Accepted> {
        self.accept_with(socket, |acceptor| acceptor).await
    }

    /// As [`Self::accept`], on a port that speaks HTTP/1.1.
    pub async fn accept_http1(&self, socket: TcpStream) -> io::Result<Accepted> {
        let offer_http1 = |acceptor: TlsAcceptor| {
            let mut config = ServerConfig::clone(acceptor.config());
            config.alpn_protocols = vec![b"http/1.1".to_vec()];
            Arc::new(config).into()
        };
        self.accept_with(socket, offer_http1).await
    }

    async fn accept_with(&self, socket: TcpStream, adapt: fn(TlsAcceptor) -> TlsAcceptor) -> io::Result<Accepted> {
        let settings = self.0.as_ref().map(|enabled| &enabled.settings);
        let first = first_byte(&socket).await;
        if first != HANDSHAKE_BYTE {
            let is_enforced = settings.is_some_and(|settings| settings.mode == Mode::Enforcing);
            let flaw = is_enforced.then_some("this server takes only TLS connections");
            return Ok(Accepted {
                stream: Stream::Plain(socket),
                is_for_peers: false,
                flaw,
                is_http2: first == PREFACE_BYTE,
            });
        }
        let acceptor = self.0.as_ref().map_or_else(self_signed::acceptor, |it| it.loaded.read().acceptor.clone());
        let (acceptor, socket) = (adapt(acceptor), BufReader::with_capacity(UNBUFFERED, socket));
        // Boxed, so that plain connections do not carry its state.
        let handshake =
            Box::pin(acceptor.accept_with(socket, |session| session.set_buffer_limit(Some(MAX_UNSENT_BYTES))));
        let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        let lacks_certificate = settings.is_some_and(|it| matches!(it.client_auth, ClientAuth::Require(_)))
            && stream.get_ref().1.peer_certificates().is_none();
        let flaw = lacks_certificate.then_some("this server demands a client certificate");
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(HTTP2);
        Ok(Accepted { stream: Stream::Tls(Box::new(stream.into())), is_for_peers: settings.is_none(), flaw, is_http2 })
    }
}

/// A connection that breaks or stays silent has failed no handshake, so its reader just finds it closed.
async fn first_byte(socket: &TcpStream) -> u8 {
    let mut first = [0];
    if !matches!(timeout(FIRST_BYTE_TIMEOUT, socket.peek(&mut first)).await, Ok(Ok(_))) {
        let _ = SockRef::from(socket).shutdown(Shutdown::Both);
    }
    first[0]
}

/// No session is resumed. Connections last long, and a resumed one would skip the check of a certificate that has expired since.
pub(super) fn acceptor_of(mut config: ServerConfig) -> TlsAcceptor {
    (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    config.alpn_protocols = vec![HTTP2.to_vec()];
    Arc::new(config).into()
}

impl Enabled {
    fn reload(&self) -> Result<(), TlsError> {
        let files = PemFiles::read(&self.settings)?;
        if files != self.loaded.read().files {
            *self.loaded.write() = files.load()?;
            tracing::info!(file = %self.settings.certificate.display(), "reloaded the certificate");
        }
        Ok(())
    }
}

impl PemFiles {
    fn read(settings: &Settings) -> Result<Self, TlsError> {
        let authorities = match &settings.client_auth {
            ClientAuth::None => None,
            ClientAuth::Optional(path) | ClientAuth::Require(path) => Some(Pem::read(path)?),
        };
        Ok(Self { certificate: Pem::read(&settings.certificate)?, key: Pem::read(&settings.key)?, authorities })
    }

    fn load(self) -> Result<Loaded, TlsError> {
        let clients = match &self.authorities {
            None => WebPkiClientVerifier::no_client_auth(),
            // A missing certificate is refused later, in words, and only once it is clear that this is no peer.
            Some(pem) => WebPkiClientVerifier::builder_with_provider(pem.authorities()?, provider())
                .allow_unauthenticated()
                .build()
                .map_err(|cause| pem.error(cause))?,
        };
        let chain = self.certificate.certificates()?;
        let own = Certificate::from_der(&chain[0]).ok();
        let expires_at = own.map(|own| own.tbs_certificate().validity().not_after.to_unix_duration().as_secs() as i64);
        let key = self.key.key()?;
        let config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_client_cert_verifier(clients).with_single_cert(chain, key))
            .map_err(|cause| self.key.unfit_key(cause))?;
        Ok(Loaded { files: self, acceptor: acceptor_of(config), expires_at })
    }
}
