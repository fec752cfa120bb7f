//! The web console and its JSON API, which a name server's process serves.
//!
//! It has no rights of its own: each request to a broker is signed with the visitor's key. `pages` declares the views
//! and actions, and `routes` makes a page, an API call and its description out of each. `html` has the parts of pages,
//! and `http` owns the sockets and decides who gets in.

mod failure;
mod fields;
mod html;
mod http;
mod openapi;
mod pages;
mod routes;
mod sign_in;
mod visit;

use std::io;
use std::sync::Arc;

use gantry_config::NameServerConfig;
use gantry_protocol::serving;
use gantry_protocol::tls::ServerTls;
use tokio::task::LocalSet;

use crate::http::server;
use crate::visit::Console;

/// Serves the console until the process ends, if `config` has a port for it.
///
/// It gets one thread, so that no page delays a route and all pages together take at most one core.
pub fn start(config: &NameServerConfig) -> io::Result<()> {
    let Some(address) = config.console_address() else { return Ok(()) };
    let console = Arc::new(Console::new(config)?);
    let tls = ServerTls::load(config.tls.as_ref()).map_err(io::Error::other)?;
    let listener = serving::listen(address, None)?.into_std()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let serve = move || {
        // The futures of `gantry_admin` cannot move between threads.
        if let Err(error) = LocalSet::new().block_on(&runtime, server::serve(listener, tls, console)) {
            tracing::warn!(%error, "the console has stopped");
        }
    };
    std::thread::Builder::new().name("console".into()).spawn(serve)?;
    tracing::info!(%address, "the console is listening");
    Ok(())
}
