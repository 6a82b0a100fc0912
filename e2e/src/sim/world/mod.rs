//! The whole simulated machine, which one thread moves on tick by tick.

pub mod api;
pub mod applier;
pub mod authenticator;
pub mod banks;
pub mod boot;
pub mod cluster;
pub mod commands;
pub mod containers;
pub mod control;
pub mod datastore_files;
pub mod effects;
pub mod generators;
pub mod journal;
pub mod kubelet;
pub mod network;
pub mod operator_files;
pub mod registry;
pub mod repository;
pub mod update_api;

use crate::cloud::Cloud;
use crate::http::{Request, Response, Server};
use crate::sim::agent::AgentProcess;
use crate::sim::datastore::Datastore;
use crate::sim::model::{Os, full_name, parse_key};
use api::{ApiFault, KillPoint, Victim};
use applier::Applier;
use containers::ImageFault;
use control::Control;
use kubelet::{Kubelet, Launcher};
use network::Network;
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc::Sender};
use std::time::{Duration, Instant};

pub type Shared = Arc<Mutex<World>>;

/// What starts at boot, in no set order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unit {
    Api,
    Control,
    Agent,
    Guard,
    Kubelet,
    /// A command of the update API, which cannot end.
    UpdateCommand,
    /// One that the API has been asked for.
    Reboot,
}

pub struct World {
    pub root: PathBuf,
    pub console: PathBuf,
    pub cloud: Cloud,
    pub(in crate::sim) network: Option<Network>,
    /// The agent's.
    pub environment: BTreeMap<String, String>,
    pub store: Datastore,
    /// A stream to a real journald, in place of the simulated one.
    pub journald: Option<std::process::ChildStdin>,
    pub applier: Applier,
    pub control: Control,
    pub kubelet: Option<Kubelet>,
    /// Starts a real kubelet beside each simulated one.
    pub real_kubelet: Option<Launcher>,
    /// The file that takes its output.
    pub real_kubelet_log: PathBuf,
    /// What DHCP offers, if the site has it. Loopback plays that part, unless a rig has a network of its own.
    pub dhcp_lease: Option<&'static str>,
    /// The primary interface's, since this boot.
    pub address: Option<String>,
    /// Whether the machine has an address and a DNS server.
    pub(in crate::sim) is_online: bool,
    /// Each bootstrap command that has run to its end, with whether the machine had an address.
    pub bootstrap_runs: Vec<(String, bool)>,
    pub boots: usize,
    pub banks: banks::Banks,
    pub repository: repository::Repository,
    pub(in crate::sim) update_api: update_api::UpdateApi,
    pub agent: AgentProcess,
    /// The second container of ours.
    pub guard: AgentProcess,
    /// Any other image is pulled, and runs.
    pub images: BTreeMap<String, ImageFault>,

    /// Units that may not start yet.
    pub held: BTreeSet<Unit>,
    pub api: Option<Server>,
    pub api_fault: Option<ApiFault>,
    pub kill_point: Option<KillPoint>,
    pub victim: Victim,
    /// The method and path of every API request.
    pub requests: Vec<String>,
    /// The keys of each commit, and its time.
    pub committed: Option<Sender<(Vec<String>, Instant)>>,
    /// When the applier last restarted kubelet.
    pub kubelet_restarted_at: Option<Instant>,
    pub kubelet_restarts: usize,
    /// When kubelet last exited by itself.
    pub(in crate::sim) kubelet_exited_at: Option<Instant>,
    /// When systemd last started it.
    pub(in crate::sim) kubelet_starts: Vec<Instant>,
    pub container_restarts: BTreeMap<String, usize>,
    /// What no agent may ever do. Any entry fails the test.
    pub violations: BTreeSet<String>,
    /// The keys in the machine's TPM, as PEM, by their handles.
    pub tpm: BTreeMap<String, String>,
    pub bios_uuid: String,
    pub hostname: String,
    pub booted_at: Option<Instant>,
    /// Added to the uptime, for a machine that is to seem older than the test.
    pub head_start: Duration,
    pub(in crate::sim) last_pid: u32,
    /// With their images, as the units were last configured: only an apply changes these.
    pub(in crate::sim) enabled_containers: BTreeMap<String, String>,
    published_uptime: u128,
    supervised_at: Option<Instant>,
}

pub fn new_uuid() -> String {
    format!(
        "42{:06x}-0000-0000-0000-000000000000",
        fastrand::u32(..1 << 24)
    )
}

impl World {
    pub fn new(directory: &Path, os: Os) -> Self {
        Self {
            root: directory.join("host"),
            console: directory.join("console"),
            cloud: Cloud::default(),
            network: None,
            environment: BTreeMap::new(),
            store: Datastore::new(os, &directory.join("host")),
            journald: None,
            applier: Applier::default(),
            control: Control::default(),
            kubelet: None,
            real_kubelet: None,
            real_kubelet_log: PathBuf::new(),
            dhcp_lease: Some("127.0.0.1"),
            address: None,
            is_online: false,
            bootstrap_runs: Vec::new(),
            boots: 0,
            banks: Default::default(),
            repository: Default::default(),
            update_api: Default::default(),
            agent: AgentProcess::default(),
            guard: AgentProcess::default(),
            images: BTreeMap::new(),

            held: BTreeSet::new(),
            api: None,
            api_fault: None,
            kill_point: None,
            victim: Victim::Agent,
            requests: Vec::new(),
            committed: None,
            kubelet_restarted_at: None,
            kubelet_restarts: 0,
            kubelet_exited_at: None,
            kubelet_starts: Vec::new(),
            container_restarts: BTreeMap::new(),
            violations: BTreeSet::new(),
            tpm: BTreeMap::new(),
            bios_uuid: new_uuid(),
            hostname: String::new(),
            booted_at: None,
            head_start: Duration::ZERO,
            last_pid: 0,
            enabled_containers: BTreeMap::new(),
            published_uptime: 0,
            supervised_at: None,
        }
    }

    pub fn path(&self, host_path: &str) -> PathBuf {
        self.root.join(host_path.trim_start_matches('/'))
    }

    pub fn read(&self, host_path: &str) -> Option<String> {
        fs::read_to_string(self.path(host_path)).ok()
    }

    pub fn uptime(&self) -> Duration {
        self.booted_at
            .map_or(Duration::ZERO, |at| at.elapsed() + self.head_start)
    }

    pub fn tick(&mut self, shared: &Shared) {
        if self.booted_at.is_none() {
            return;
        }
        if self.banks.is_rebooting && !self.held.contains(&Unit::Reboot) {
            self.power_off();
            return self.power_on().unwrap();
        }
        self.tick_update_api();
        self.publish_uptime();
        if self.api.is_none() && !self.held.contains(&Unit::Api) {
            self.api = Some(api::listen(self, Arc::downgrade(shared)));
        }
        self.tick_applier();
        if !self.held.contains(&Unit::Kubelet) {
            self.tick_kubelet();
        }
        self.tick_containers();
    }

    pub(in crate::sim) fn publish_uptime(&mut self) {
        let hundredths = self.uptime().as_millis() / 10;
        if std::mem::replace(&mut self.published_uptime, hundredths) != hundredths {
            let text = format!("{}.{:02} 0.00", hundredths / 100, hundredths % 100);
            // Two files of one size change places. Truncating or replacing one would go to the disk each time.
            let [next, shown] = ["/proc/uptime.next", "/proc/uptime"].map(|path| self.path(path));
            let mut file = fs::File::options()
                .create(true)
                .write(true)
                .truncate(false)
                .open(&next)
                .unwrap();
            file.write_all(format!("{text:24}\n").as_bytes()).unwrap();
            if renameat2(
                AT_FDCWD,
                &next,
                AT_FDCWD,
                &shown,
                RenameFlags::RENAME_EXCHANGE,
            )
            .is_err()
            {
                fs::rename(next, shown).unwrap();
            }
        }
    }

    pub fn answer(&mut self, request: &Request) -> Response {
        if let Some(response) = self.answer_update_route(request) {
            return response;
        }
        let commits = self.store.commits.len();
        self.sync_datastore();
        let response = self.store.answer(request);
        self.forbid_logged_secrets(request);
        self.flush_api_log();
        self.sync_datastore();
        if let Some((listener, commit)) =
            self.committed.as_ref().zip(self.store.commits.get(commits))
        {
            let _ = listener.send((commit.keys().map(full_name).collect(), Instant::now()));
        }
        for keys in std::mem::take(&mut self.store.requested_applies) {
            self.applier.launch(keys);
        }
        let credentials = parse_key("aws.credentials");
        if self.store.commits[commits..]
            .iter()
            .any(|c| c.contains_key(&credentials))
        {
            let file = self.store.decoded("aws.credentials").unwrap_or_default();
            let file = String::from_utf8_lossy(&file);
            let has_keys = !authenticator::default_profile(&file).is_empty();
            if has_keys && self.session_in(&file).is_none() {
                self.violations
                    .insert("torn credentials were committed".into());
            }
        }
        response
    }
}
