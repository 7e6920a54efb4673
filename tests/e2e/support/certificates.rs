//! A certificate authority that a test makes with OpenSSL.

use std::process::Command;

use super::stdout_of;
use super::tree::Tree;

pub const PASSWORD: &str = "correct:horse battery";
/// The hash of [`PASSWORD`], made by `htpasswd -nBC 4`.
pub const PASSWORD_HASH: &str = "$2y$04$qAXGqJMxTJXgj9TdAJfWEuHABfUxDRTvv8gbc3dsOc5b4pld1NXEq";

pub struct Authority {
    pub tree: Tree,
    pub certificate: String,
}

pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Authority {
        let tree = Tree::empty();
        let certificate = create_certificate(&tree, "ca", &[]).certificate;
        Authority { tree, certificate }
    }

    /// `names` are as OpenSSL spells them, such as `DNS:a,IP:127.0.0.1`.
    pub fn issue(&self, file: &str, names: &str) -> Identity {
        let names = format!("subjectAltName={names}");
        let signed = ["-CA", "ca.crt", "-CAkey", "ca.key"];
        let extensions = ["-addext", &names, "-addext", "basicConstraints=CA:FALSE"];
        create_certificate(&self.tree, file, &[signed, extensions].concat())
    }

    /// A web config with TLS for 127.0.0.1. `more` is appended, and its indented lines continue `tls_server_config`.
    pub fn web_config(&self, more: &str) -> String {
        if !self.tree.path("server.crt").exists() {
            self.issue("server", "IP:127.0.0.1");
        }
        let tls = "tls_server_config:\n  cert_file: server.crt\n  key_file: server.key\n";
        self.tree.write("web.yml", format!("{tls}{more}"))
    }
}

fn create_certificate(tree: &Tree, name: &str, more: &[&str]) -> Identity {
    let certificate = format!("{}/{name}.crt", tree.root());
    let key = format!("{}/{name}.key", tree.root());
    let mut command = Command::new("openssl");
    command.args(["req", "-x509", "-nodes"]);
    command.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
    command.args(["-subj", &format!("/CN={name}"), "-out", &certificate, "-keyout", &key]);
    stdout_of(command.args(more).current_dir(tree.root()));
    Identity { certificate, key }
}
