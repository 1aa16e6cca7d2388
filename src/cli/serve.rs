//! `weir serve`: start-up, signals and reloading.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket};

use super::{load_with_routes, log};
use crate::admin::token;
use crate::config::{Config, Sources};
use crate::server::{self, App};
use crate::system::{self, Order, Orders};

const BACKLOG: u32 = 4096;

pub async fn run(sources: Sources) -> Result<()> {
    let config = load_with_routes(&sources)?;
    let _log = log::start(config.log_format);
    crate::config::ignored_variables()
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    let mut orders = Orders::listen()?;
    // Each open stream takes two descriptors, and the usual soft limit is 1,024.
    let _ = rlimit::increase_nofile_limit(2 * config.limits.connections.0 as u64 + 1024);
    let made_token = config
        .admin_token
        .is_none()
        .then(|| token::read_or_make(&config))
        .transpose()
        .inspect_err(|error| {
            tracing::warn!("the dashboard is closed: {error:#}; set WEIR_ADMIN_TOKEN")
        })
        .ok()
        .flatten();
    let token_place = if made_token.is_some() {
        format!("in {}", token::file(&config).display())
    } else {
        "`admin_token` in the settings".into()
    };
    let wanted = config.listen.0;
    let app = App::start(config, made_token).await?;
    let listener = listen(wanted).with_context(|| {
        format!("cannot listen on {wanted}; choose another address with --listen")
    })?;
    announce(&app.config(), listener.local_addr()?, &token_place);
    let serving = app.clone();
    let shutdown = async move {
        while orders.next().await == Order::Reload {
            match serving.reload(load_with_routes(&sources)) {
                Ok(()) => tracing::info!("the config is reloaded"),
                Err(error) => tracing::error!("the old config stays in force: {error:#}"),
            }
        }
        // A second Ctrl-C does not wait for the drain.
        tokio::spawn(async move {
            while orders.next().await != Order::Interrupt {}
            std::process::exit(130)
        });
    };
    Ok(tokio::spawn(server::run(app, listener, shutdown)).await?)
}

pub(super) fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    system::reuse_address(&socket)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

fn announce(config: &Config, address: SocketAddr, token_place: &str) {
    let scheme = if config.tls_cert.is_some() {
        "https"
    } else {
        "http"
    };
    tracing::info!("listening on {scheme}://{address}");
    let address = reachable(address);
    for route in &config.routes {
        tracing::info!(
            "base URL {scheme}://{address}{} goes to {} ({} tokens{})",
            route.path,
            route.upstream,
            route.allowance(),
            if route.observes() {
                ", only observed"
            } else {
                ""
            }
        );
    }
    tracing::info!("dashboard at {scheme}://{address}/_weir/ (its token is {token_place})");
    if config.user.is_some() && !config.listen.0.ip().is_loopback() {
        tracing::warn!(
            "`user` is set, so whoever can reach {} is that user, or any other that they name",
            config.listen.0
        );
    }
}

/// A browser cannot open the address that stands for all.
pub(super) fn reachable(address: SocketAddr) -> SocketAddr {
    match address {
        SocketAddr::V4(all) if all.ip().is_unspecified() => {
            (Ipv4Addr::LOCALHOST, all.port()).into()
        }
        SocketAddr::V6(all) if all.ip().is_unspecified() => {
            (Ipv6Addr::LOCALHOST, all.port()).into()
        }
        one => one,
    }
}
