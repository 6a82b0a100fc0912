//! An operator's folder, with a fleet file in it.

use crate::support::*;
use hybrid_e2e::manual::{transcript, unseen};
use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt};
use tempfile::TempDir;

/// The start of a fleet file whose nodes join by SSM. More keys of `defaults` may follow it.
pub const HEAD: &str = "defaults:
  image: registry.example/hybrid-agent:0.2.0
  cluster: {describeFile: fleet/lab.json}
  hybrid: {ssm: {activationId: 0a1b2c3d-1111-4222-8333-444455556666, activationCodeFile: fleet/activation.secret}}
";

/// A copy of the example fleet.
pub struct Folder(pub TempDir);

impl Folder {
    /// The example fleet, with no certificates yet.
    pub fn keyless() -> Self {
        let folder = Self::new();
        folder.edit("fleet/pki/", "pki/");
        folder
    }

    /// Later fixtures are laid over earlier ones.
    pub fn of_fixtures(parent: &str, names: &[&str]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        for name in names {
            let from = hybrid_e2e::fixture_path(parent).join(name);
            hybrid_e2e::copy_folder(&from, folder.0.path());
        }
        folder
    }

    pub fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        hybrid_e2e::copy_examples(folder.0.path());
        folder
    }

    /// The fleet file is [`HEAD`] and then `rest`.
    pub fn with(rest: &str) -> Self {
        let folder = Self::new();
        folder.write("fleet.yaml", format!("{HEAD}{rest}"));
        folder
    }

    /// One node, `web-07`, in a pool with these keys.
    pub fn with_pool(keys: &str) -> Self {
        Self::with(&format!("pools:\n  web: {{nodes: [web-07], {keys}}}\n"))
    }

    pub fn rendered() -> Self {
        let folder = Self::new();
        assert_eq!(folder.render(), (0, "out: 4 nodes in 2 pools\n".into()));
        folder
    }

    pub fn copy(&self) -> Self {
        let copy = Self(TempDir::new().unwrap());
        let line = format!("cp -a . {}", copy.0.path().display());
        hybrid_e2e::run(self.0.path(), &line);
        copy
    }

    pub fn run(&self, line: &str) -> (i32, String) {
        outcome(hybridctl(self.0.path()).args(line.split(' ')))
    }

    pub fn render(&self) -> (i32, String) {
        self.run("render fleet.yaml --out out")
    }

    /// Gives what was printed.
    #[track_caller]
    pub fn renders(&self) -> String {
        let (code, output) = self.render();
        assert_eq!(code, 0, "{output}");
        output
    }

    /// Both `render` and `check` refuse the fleet. Gives what `render` printed.
    #[track_caller]
    pub fn refuses(&self, saying: &str) -> String {
        let [_, rendering] = [self.run("check fleet.yaml"), self.render()].map(|(code, output)| {
            assert!(code == 78 && output.contains(saying), "{saying}: {output}");
            output
        });
        rendering
    }

    /// Runs a line of bash, in which `hybridctl` is the built one.
    pub fn shell(&self, line: &str) -> (i32, String) {
        let programs = hybrid_e2e::binaries::path("");
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        let mut bash = std::process::Command::new("bash");
        bash.env_clear()
            .env("PATH", path)
            .env("HOME", self.0.path());
        outcome(
            bash.args(["-eo", "pipefail", "-c", line])
                .current_dir(self.0.path()),
        )
    }

    /// Runs the commands of a block, whose output must be as it shows.
    #[track_caller]
    pub fn replay(&self, page: &str, marker: &str) {
        for (command, shown) in transcript(page, marker) {
            let (code, said) = self.shell(&command);
            assert!(code == 0 && unseen(&shown, &said).is_empty(), "{said}");
        }
    }

    pub fn labels(&self, node: &str) -> Value {
        self.settings(&format!("nodes/{node}"))["kubernetes"]["node-labels"].take()
    }

    pub fn mode(&self, name: &str) -> u32 {
        let metadata = self.0.path().join(name).metadata().unwrap();
        metadata.permissions().mode() & 0o777
    }

    /// The agent's, in the rendered settings of this name.
    pub fn user_data(&self, name: &str) -> String {
        let encoded = self.settings(name)["host-containers"]["hybrid-setup"]["user-data"].take();
        String::from_utf8(hybrid_e2e::unbase64(encoded.as_str().unwrap()).unwrap()).unwrap()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    pub fn edit(&self, from: &str, to: &str) {
        assert!(self.read("fleet.yaml").contains(from), "{from}");
        self.write("fleet.yaml", self.read("fleet.yaml").replace(from, to));
    }

    pub fn settings(&self, name: &str) -> Value {
        toml::from_str::<Value>(&self.read(&format!("out/{name}.toml"))).unwrap()["settings"].take()
    }

    /// Every file of the output but its `.gitignore`, with its mode.
    pub fn output(&self) -> BTreeMap<String, (u32, String)> {
        let listing = hybrid_e2e::run(self.0.path(), "find out -type f ! -path out/.gitignore");
        listing
            .lines()
            .map(|name| (name.into(), (self.mode(name), self.read(name))))
            .collect()
    }

    /// Boots from these sources of user-data, of which the later win.
    pub fn boot(&self, sources: &[&str], node: &str) -> Machine {
        self.boot_on(Machine::default(), sources, node)
    }

    pub fn boot_on(&self, machine: Machine, sources: &[&str], node: &str) -> Machine {
        let (last, earlier) = sources.split_last().unwrap();
        machine
            .world()
            .cloud
            .add_trust_anchor(&self.read("fleet/corp-root.pem"));
        // The example's proxy does not exist, so the agent must reach the stand-ins directly.
        machine
            .world()
            .environment
            .insert("NO_PROXY".into(), "127.0.0.0/8".into());
        earlier
            .iter()
            .for_each(|source| machine.world().read_user_data(source).unwrap());
        machine.boot(last);
        let joined = machine.joined();
        assert_eq!(joined.labels["hybrid-agent/name"], node);
        assert_eq!(
            joined.name,
            machine.world().instance_id().unwrap_or(node.into())
        );
        assert_eq!(
            joined.provider_id,
            Some(format!("eks-hybrid:///us-west-2/lab/{}", joined.name))
        );
        assert_eq!(machine.status()["warnings"], json!([]));
        machine
    }
}
