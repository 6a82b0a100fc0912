//! An operator's folder: a fleet file that takes updates, its certificates and a kubeconfig.

use crate::ADMIN_TOKEN;
use crate::settings_file::{ACTIVATION_CODE, SettingsFile};
use crate::sim::{Machine, assert_no_secret};
use serde_json::{Value, json};
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tempfile::TempDir;

pub struct Estate {
    directory: TempDir,
    pub file: SettingsFile,
    registry: String,
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    /// Both streams.
    pub said: String,
}

impl Ran {
    pub fn of(output: std::process::Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        let said = err + &out;
        assert_no_secret(&said);
        Self {
            code: output.status.code().unwrap_or(-1),
            out,
            said,
        }
    }

    #[track_caller]
    pub fn expect(self, code: i32, text: &str) -> Self {
        assert!(
            self.code == code && self.said.contains(text),
            "expected {code} and `{text}`, not {}:\n{}",
            self.code,
            self.said
        );
        self
    }

    /// Each node's name and its value for this key, from JSON.
    pub fn column(&self, key: &str) -> String {
        let nodes = self.out.parse::<Value>().expect(&self.said)["nodes"].take();
        let cell = |row: &Value| format!("{} {}", row["name"], row[key]).replace('"', "");
        Vec::from_iter(nodes.as_array().unwrap().iter().map(cell)).join(", ")
    }
}

impl Estate {
    /// For the cluster, the registry and the CA of `site`. `ssm` and `certified` list each provider's nodes.
    pub fn new(site: &Machine, ssm: &[&str], certified: &[&str]) -> Self {
        let mut world = site.world();
        let mut estate = Self {
            directory: TempDir::new().unwrap(),
            file: SettingsFile(world.fleet_file(ssm, certified).parse().unwrap()),
            registry: world.network().registry.address.to_string(),
        };
        estate.put("kubeconfig", world.kubeconfig(ADMIN_TOKEN));
        drop(world);
        certified.iter().for_each(|name| estate.issue(site, name));
        estate.edit(json!({"defaults": {
            "image": estate.image("1"),
            "cluster": {"cidr": "172.16.0.0/16"},
            "agent": {"updates": true, "update_timeout": "15s"},
        }}));
        estate
    }

    pub fn image(&self, tag: &str) -> String {
        format!("{}/hybrid-agent:{tag}", self.registry)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn issue(&self, site: &Machine, node: &str) {
        let identity = site.world().cloud.authority.issue(node);
        self.put_pair(node, &identity);
    }

    pub fn put_pair(&self, node: &str, identity: &crate::pki::Identity) {
        self.put(&format!("{node}.crt"), &identity.certificate);
        self.put(&format!("{node}.key"), &identity.key);
    }

    /// Merges `more` into the fleet file. A null takes a key out.
    pub fn edit(&mut self, more: Value) {
        self.file = self.file.clone().with(more);
        self.put("fleet.yaml", format!("{:#}", self.file.0));
    }

    /// Puts an earlier fleet file back.
    pub fn restore(&mut self, file: SettingsFile) {
        self.file = file;
        self.edit(json!({}));
    }

    /// The fleet file follows the command's name. No activation code is at hand.
    pub fn command(&self, line: &str) -> Command {
        let mut words = line.split(' ');
        let mut command = Command::new(crate::binaries::path("hybridctl"));
        let name = words
            .by_ref()
            .take(if line.starts_with("pki") || line.starts_with("node") {
                2
            } else {
                1
            });
        command.args(name).arg("fleet.yaml").args(words);
        command
            .env_clear()
            .env("KUBECONFIG", self.path("kubeconfig"))
            .current_dir(self.path(""));
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(self.command(line).output().unwrap())
    }

    /// What `render` writes for the node's first boot.
    pub fn settings(&self, node: &str) -> String {
        let mut render = self.command(&format!("render --out rendered --node {node}"));
        Ran::of(render.env("CODE", ACTIVATION_CODE).output().unwrap()).expect(0, "1 node");
        self.read(&format!("rendered/nodes/{node}.toml"))
    }

    #[track_caller]
    pub fn assert_no_changes(&self) {
        self.run("plan --check").expect(0, "No changes");
    }
}
