//! A real Vault, with storage on disk, that is set up as the docs say.

use crate::programs::{command, put, start, work};
use hybrid_e2e::pki::{YEAR, self_signed, valid_for};
use hybrid_e2e::{documented, poll, repository};
use serde_json::{Value, json};
use std::process::Child;

/// Not 127.0.0.1, which Bottlerocket exempts from the proxy.
pub const URL: &str = "https://127.0.0.2:8200";
/// In seconds.
pub const CERTIFICATE_LIFE: u64 = 30;

pub struct Vault {
    server: Option<Child>,
    unseal_key: String,
    root_token: String,
    /// That of its TLS certificate.
    pub authority: String,
    /// The trust anchor.
    pub issuer: String,
    /// It has only the example's policy for `hybridctl`.
    pub operators_token: String,
}

impl Vault {
    pub fn start() -> Self {
        Self::start_on(json!({"file": {"path": "storage"}}))
    }

    /// As the one member of a Raft cluster.
    pub fn start_on_raft() -> Self {
        std::fs::create_dir(work("raft")).unwrap();
        Self::start_on(
            json!({"raft": {"path": "raft", "node_id": "8201", "performance_multiplier": 1}}),
        )
    }

    fn start_on(storage: Value) -> Self {
        // Many a Vault has such a certificate, which its own client takes.
        let identity = self_signed("127.0.0.2", valid_for(YEAR));
        put("tls-ca.pem", &identity.certificate);
        put("tls.pem", identity.certificate.clone() + &identity.key);
        let listener = json!({"address": "127.0.0.2:8200", "tls_cert_file": "tls.pem", "tls_key_file": "tls.pem"});
        put("vault.json", json!({"storage": storage, "listener": {"tcp": listener}, "disable_mlock": true, "api_addr": URL, "cluster_addr": "https://127.0.0.1:8201"}).to_string());
        let mut vault = Self {
            server: None,
            unseal_key: String::new(),
            root_token: String::new(),
            authority: identity.certificate,
            issuer: String::new(),
            operators_token: String::new(),
        };
        vault.launch();
        let keys: Value = vault
            .run("vault operator init -key-shares=1 -key-threshold=1 -format=json")
            .parse()
            .unwrap();
        [vault.unseal_key, vault.root_token] = [&keys["unseal_keys_hex"][0], &keys["root_token"]]
            .map(|key| key.as_str().unwrap().into());
        vault.unseal();
        poll(|| {
            (vault.run("vault token lookup >/dev/null 2>&1 && echo leads || true") == "leads\n")
                .then_some(())
        })
        .expect("Vault has a leader");
        vault.run(&format!(
            "vault audit enable file file_path={} log_raw=true",
            work("audit").display()
        ));

        // Another of its mounts plays the company's CA.
        vault.run(&documented("certificates.md", "intermediate/generate"));
        vault.run("vault secrets enable -path=corp -max-lease-ttl=87600h pki; vault write corp/root/generate/internal common_name=Corp ttl=87600h");
        vault.run("vault write -field=certificate corp/root/sign-intermediate csr=@nodes.csr ttl=43800h > nodes.crt");
        vault.run(&documented("certificates.md", "set-signed"));
        vault.set_up();
        assert_eq!(vault.issuer.trim(), vault.run("cat nodes.crt").trim());
        vault.operators_token = vault.run("vault token create -policy=hybridctl -field=token");
        vault
    }

    pub fn set_up(&mut self) {
        self.set_up_for(CERTIFICATE_LIFE);
    }

    pub fn set_up_for(&mut self, seconds_of_a_certificate: u64) {
        let script = documented("certificates.md", "setup.sh").replace(
            "settings-examples",
            repository().join("settings-examples").to_str().unwrap(),
        );
        self.issuer = self.run(&format!(
            "export CERTIFICATE_LIFE={seconds_of_a_certificate}s; {script} cat anchor.pem"
        ));
    }

    /// It comes up sealed.
    pub fn launch(&mut self) {
        self.server = Some(start(
            "vault",
            &mut command("vault server -config=vault.json"),
        ));
        poll(|| std::net::TcpStream::connect("127.0.0.2:8200").ok()).expect("Vault starts");
    }

    pub fn unseal(&self) {
        self.run(&format!("vault operator unseal {}", self.unseal_key));
    }

    /// Restarts it in a Raft cluster whose members have these ports. Only 8201, its own, answers.
    pub fn restart_among(&mut self, ports: &[u16]) {
        self.stop();
        let peer =
            |port: &u16| json!({"id": port.to_string(), "address": format!("127.0.0.1:{port}")});
        put(
            "raft/raft/peers.json",
            Value::from_iter(ports.iter().map(peer)).to_string(),
        );
        self.launch();
        self.unseal();
    }

    pub fn stop(&mut self) {
        let mut server = self.server.take().unwrap();
        server.kill().unwrap();
        server.wait().unwrap();
    }

    /// Runs a script as its administrator.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let mut bash = command("bash -euo pipefail -c");
        let output = bash
            .arg(script)
            .envs([
                ("VAULT_ADDR", URL),
                ("VAULT_CACERT", "tls-ca.pem"),
                ("VAULT_TOKEN", &self.root_token),
            ])
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }
}
