//! Takes the port of a listener.

use std::io;
use std::net::SocketAddr;

use klamm_metadata::NodeSettings;
use klamm_metadata::settings::Address;
use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 4096;

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}; {}, or change the setting {key}", advice(cause))]
pub struct BindError {
    address: Address,
    key: &'static str,
    cause: io::Error,
}

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Security(#[from] klamm_security::SetupError),
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "stop the program that holds the port",
        io::ErrorKind::PermissionDenied => "run with the right to use this port",
        _ => "check that the address is one of this machine's",
    }
}

/// Binds the address that the setting `key` names.
pub async fn bind(
    address: &Address,
    key: &'static str,
    prepare: impl FnOnce(&TcpSocket) -> io::Result<()>,
) -> Result<(TcpListener, SocketAddr), BindError> {
    let bound = async {
        let resolved = tokio::net::lookup_host((address.host.as_str(), address.port)).await?;
        // Like Java, and so like most clients, prefer IPv4 where a name has both.
        let resolved = resolved.min_by_key(SocketAddr::is_ipv6).ok_or(io::ErrorKind::NotFound)?;
        let socket = if resolved.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
        socket.set_reuseaddr(true)?;
        prepare(&socket)?;
        socket.bind(resolved)?;
        let listener = socket.listen(BACKLOG)?;
        listener.local_addr().map(|local| (listener, local))
    };
    bound.await.map_err(|cause| BindError { address: address.clone(), key, cause })
}

/// The same, with the buffers that the settings ask for clients.
pub async fn bind_for_clients(
    settings: &NodeSettings,
    address: &Address,
    key: &'static str,
) -> Result<(TcpListener, SocketAddr), BindError> {
    let size_buffers = |socket: &TcpSocket| {
        settings.send_buffer_bytes.map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes))?;
        settings.receive_buffer_bytes.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))
    };
    bind(address, key, size_buffers).await
}

pub fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
