//! Why joining through PMIx failed. A status has several causes, so each is checked before it is named.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::launcher::{self, variable};
use crate::sys::pmix::{Failure, types};
use crate::sys::procfs;

const LEFT_OVER: &str = "the PMIX_* variables are left over from another job. Unset them, or set \
    PMISHIM_BACKEND to another back end";

pub fn for_failed_init(failure: &Failure) -> String {
    match failure.status {
        types::ERR_UNREACH => for_unreachable_server(),
        types::ERR_INIT => for_security(),
        _ => format!("The library may lack a plug-in that the server uses. {}", for_store()),
    }
}

fn for_unreachable_server() -> String {
    let Some(server) = launcher::pmix::server_address(launcher::OWN) else {
        return format!("The PMIx server has no address, since PMIX_SERVER_URI* is unset: {LEFT_OVER}");
    };
    let unreachable = format!("The PMIx server cannot be reached at {server}");
    match try_to_connect(&server) {
        Some(Ok(_)) => format!(
            "The PMIx server at {server} is alive, but did not accept this process. It may run as another \
             user, or be too old for this library, or {LEFT_OVER}"
        ),
        Some(Err(error)) if has_own_network(&error) => format!(
            "{unreachable}: this process is in another network namespace than its launcher. Give the container \
             the host's network, or put `pmishim run` before the command that starts the container"
        ),
        Some(Err(_)) if shares_launchers_network() != Some(true) => format!(
            "{unreachable}, where nothing listens. This may be a container with a network of its own; \
             otherwise the server has ended, or {LEFT_OVER}"
        ),
        _ => format!("{unreachable}: it is dead, or {LEFT_OVER}"),
    }
}

/// Tries the address that libpmix has just tried, as in `NAME;tcp4://127.0.0.1:4000`.
fn try_to_connect(server: &str) -> Option<io::Result<TcpStream>> {
    let (_, address) = server.rsplit_once("://")?;
    let address: SocketAddr = address.parse().ok()?;
    Some(TcpStream::connect_timeout(&address, Duration::from_secs(1)))
}

fn has_own_network(error: &io::Error) -> bool {
    // A new namespace has its loopback interface down.
    error.kind() == io::ErrorKind::NetworkUnreachable || shares_launchers_network() == Some(false)
}

fn shares_launchers_network() -> Option<bool> {
    let daemon = launcher::innermost_daemon()?;
    Some(procfs::namespace(daemon.pid, "net")? == procfs::namespace(std::process::id(), "net")?)
}

fn for_security() -> String {
    const CAUSE: &str =
        "The library and the server probably share no security component, as is usual in containers";
    match variable("PMIX_MCA_psec") {
        None => format!("{CAUSE}. PMISHIM_WORKAROUNDS=pmix-native-security changes how they authenticate"),
        Some(components) if components.contains("native") => {
            format!("PMIX_MCA_psec={components} is in force already, so see PMIx's own message above")
        }
        Some(components) => format!("{CAUSE}. PMIX_MCA_psec is {components}; try PMIX_MCA_psec=native"),
    }
}

/// What to try where the library cannot read the server's store.
pub fn for_store() -> String {
    match variable("PMIX_MCA_gds") {
        None => "Try PMISHIM_WORKAROUNDS=pmix-hash-store".to_owned(),
        Some(store) if store == "hash" => {
            "PMIX_MCA_gds=hash is in force already, so try another library".to_owned()
        }
        Some(store) => format!("PMIX_MCA_gds is {store}; try PMIX_MCA_gds=hash"),
    }
}
