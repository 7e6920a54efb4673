//! What is known of the client at the other end of a connection.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::{ServerConfig, ServerConnection};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

pub struct Peer {
    pub address: IpAddr,
    /// `None` for plain HTTP.
    pub handshake: Option<Handshake>,
}

pub struct Handshake {
    /// The TLS settings that were in force when the client connected.
    pub config: Arc<ServerConfig>,
    /// The names in the client's verified certificate. `None` if it gave no certificate.
    pub client_names: Option<Vec<String>>,
}

impl Handshake {
    pub fn new(config: Arc<ServerConfig>, connection: &ServerConnection) -> Handshake {
        let certificate = connection.peer_certificates().and_then(<[_]>::first);
        Handshake { config, client_names: certificate.map(|der| subject_alternative_names(der)) }
    }
}

fn subject_alternative_names(certificate: &[u8]) -> Vec<String> {
    let Ok((_, certificate)) = X509Certificate::from_der(certificate) else { return Vec::new() };
    let Ok(Some(extension)) = certificate.subject_alternative_name() else { return Vec::new() };
    extension.value.general_names.iter().filter_map(format_name).collect()
}

fn format_name(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(text) | GeneralName::RFC822Name(text) | GeneralName::URI(text) => {
            Some(text.to_owned())
        }
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let v6 = <[u8; 16]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or(v6).ok()?.to_string())
        }
        _ => None,
    }
}
