//! `kubectl gantry console`: opens the console of a cluster on Kubernetes, through the Kubernetes API.

mod guard;
mod proxy;

use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use gantry_admin::ClusterDialer;
use gantry_operator::{CONSOLE_PORT, console_service};
use gantry_protocol::Dialer;
use k8s_openapi::api::core::v1::Service;
use tokio::net::TcpListener;

use self::guard::Guard;
use self::proxy::Proxy;
use super::access::AccessArgs;
use crate::kubernetes::{KubernetesArgs, PortForwards, request};
use crate::{output, process};

#[derive(Args)]
pub struct ConsoleArgs {
    /// The port on 127.0.0.1 [default: 8080, or any if that is taken]
    #[arg(long)]
    port: Option<u16>,
    /// Show the sign-in page, instead of using the administrator's key or --access-key
    #[arg(long)]
    sign_in: bool,
    /// Only print the link
    #[arg(long)]
    no_browser: bool,
    #[command(flatten)]
    kubernetes: Box<KubernetesArgs>,
    #[command(flatten)]
    access: AccessArgs,
}

pub async fn run(args: ConsoleArgs) -> Result<()> {
    ensure!(
        args.kubernetes.is_used(),
        "name a cluster on Kubernetes with --cluster; `gantry up` serves its console by itself, and prints the address"
    );
    let target = args.kubernetes.target_or_only().await?;
    let (name, service) = (&target.name, console_service(&target.name));
    let too_old = "its image may be from before the console, so set spec.image to a newer one";
    if request(target.api::<Service>().get_opt(&service)).await?.is_none() {
        bail!("{name} has no Service {service}; {too_old}");
    }
    let (key, who) = match args.access.key()?.filter(|_| !args.sign_in) {
        _ if !target.has_auth() => (None, "It has no auth, so there is no sign-in.".to_owned()),
        Some(own) => (Some(own), String::new()),
        None if args.sign_in => (None, "Sign in with a user's key.".to_owned()),
        None => match target.admin_key().await {
            Ok(Some(key)) => (Some(key), String::new()),
            _ => (None, format!("The Secret {name}-admin cannot be read, so sign in with a user's key.")),
        },
    };
    let who = key.as_ref().map_or(who, |key| format!("You are signed in as {}.", output::printable(&key.id)));
    // A port-forward ends on the pod's loopback, where the console needs TLS only to see a client's certificate.
    let needs_tls = target.demands_client_certificates();
    let tls = if needs_tls { args.access.dialer_in_tunnel(None, true)?.tls } else { None };
    let dialer =
        ClusterDialer { tunnel: Some(Arc::new(PortForwards::new(&target))), ..Dialer { tls, key: None }.into() };

    let listener = listen(args.port).await?;
    let guard = Guard::new(listener.local_addr()?.port(), key.is_some() || needs_tls);
    let (link, link_for_browser) = guard.links();
    let proxy = Proxy::new(dialer, format!("{service}.{}.svc:{CONSOLE_PORT}", target.namespace), key, guard)?;
    let hint = if needs_tls { "it demands a client certificate, so check --tls-cert and --tls-key" } else { too_old };
    proxy.probe().await.map_err(|error| anyhow::anyhow!("the console of {name} does not answer: {error:#}; {hint}"))?;

    let stop = process::stop_on_signal()?;
    output::text(&format!("The console of {name} is at {link}\n{who} Ctrl-C closes it.\n"))?;
    if !args.no_browser && std::io::stdout().is_terminal() {
        open_in_browser(&link_for_browser);
    }
    stop.run_until_cancelled(Arc::new(proxy).serve(listener)).await;
    Ok(())
}

async fn listen(port: Option<u16>) -> Result<TcpListener> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    match (bind(port.unwrap_or(CONSOLE_PORT)).await, port) {
        (Err(_), None) => bind(0).await.context("cannot listen on 127.0.0.1"),
        (bound, _) => bound.context("cannot listen on that port of 127.0.0.1; choose another --port"),
    }
}

/// The link has been printed, so nothing is lost on a machine without a browser.
fn open_in_browser(link: &str) {
    let opener = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let mut command = tokio::process::Command::new(opener);
    // In a group of its own, so that Ctrl-C does not end a browser that it has started.
    let _ = command.arg(link).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}
