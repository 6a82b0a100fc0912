//! The host, as events on a clock of milliseconds.

pub mod agent;
pub mod aws;
pub mod banks;
pub mod cluster;
pub mod control;
pub mod faults;
pub mod promises;
pub mod site;
pub mod updates;

use crate::disk::*;
use crate::fake_node::FakeNode;
use crate::lives::intent::{FATAL_MAX_PODS, Intent, PAIRS};
use crate::lives::{MINUTE, SECOND};
use agent::AgentProcess;
use aws::pair_with;
use fastrand::Rng;
use faults::Faults;
use hybrid_core::aws_profile::{self as profile, Keys};
use hybrid_core::bottlerocket::host::Os;
use hybrid_core::bottlerocket::kubelet::{Process, line_value};
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::identity::helper::{self, Helper};
use hybrid_core::identity::ssm::CONTROL_ROOT;
use hybrid_core::text::to_base64;
use hybrid_engine::calls::Call;
use jiff::{SignedDuration, Timestamp};
use site::Site;
use std::collections::{BTreeMap, BTreeSet};
use updates::{GUARD, Updates};

pub const FOREIGN_PROFILE: &str = "[backup]\nregion = theirs\n";

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// For this top-level table, or this host container.
    Apply(String),
    RestartKubelet,
    KubeletExits,
    /// Another program sets one of the agent's settings.
    Rival,
    /// The call ends, with or without an answer.
    Answer(Call, bool),
    /// A stage of a file that is rewritten in place.
    Write(String, String),
    StartControl,
    Fetch,
    StartAgent,
    /// Its image is one that crashes.
    AgentCrashes,
    Pass,
    /// It starts the guard, if that is not running.
    GuardPass,
    GuardAnswer(Call),
    WithdrawOffer,
    OfferSwitch(hybrid_core::bottlerocket::host::Version),
    /// One that the guard has asked for.
    Reboot,
}

pub struct Kubelet {
    pub name: String,
    pub provider_id: String,
    pub labels: String,
    pub server: String,
    pub will_exit: bool,
    pub started: u64,
}

pub struct World {
    pub rng: Rng,
    pub verbose: bool,
    pub now: u64,
    pub events: Vec<(u64, Event)>,
    pub faults: Faults,
    /// No severe fault comes, so nothing excuses credentials that stop working.
    pub is_calm: bool,
    /// On a busy host a timer is late, so the agent misses short states that it polls for.
    pub shortest_sleep: u64,
    pub intent: Intent,
    /// The user-data that the operator can go back to.
    pub earlier: Vec<Intent>,
    /// All that the settings may hold.
    pub known_intents: Vec<Intent>,
    pub updates: Updates,
    pub banks: banks::Banks,
    pub site: Site,
    pub os: Os,
    pub live: Settings,
    pub disk: Disk,
    pub agent: Option<AgentProcess>,
    pub kubelet: Option<Kubelet>,
    pub instance: Option<String>,
    pub failed_fetches: u32,
    pub lease_renewed_at: u64,
    /// By key ID, the session's name and its end.
    pub sessions: BTreeMap<String, (String, u64)>,
    /// The stored copy of user-data, which a full disk can leave out of date.
    pub kept: Option<Intent>,
    /// A kill or a full disk has kept something from the agent's record.
    pub has_unsaved_state: bool,
    /// When the agent committed each of kubelet's keys, under this user-data.
    pub put_backs: Vec<(u64, String)>,
    /// The version of the OS under which those were made.
    pub put_back_under: String,
    /// The containers that have left a pending transaction, which may hold a secret.
    pub abandoned_transactions: BTreeSet<String>,
    /// How many writes, commits and applies the agent has made.
    pub changes: usize,
    /// For each pair, since when AWS has told the agent that it refuses it.
    pub refused_at: BTreeMap<usize, u64>,
    /// The pairs for which AWS has granted this run of the agent a session.
    pub granted: BTreeSet<usize>,
    pub helper_has_worked: bool,
    /// Since when the node has been broken in a way that the agent could know of.
    pub broken_since: Option<u64>,
    /// Every name that SSM or the operator has given the machine.
    pub given_names: BTreeSet<String>,
    /// By their clusters' endpoints and their names.
    pub nodes: BTreeMap<(String, String), FakeNode>,
    /// Kubelet has registered at some time. `nodes` also has those that were only asked for.
    has_joined: bool,
    /// The agent is always down for the 45 s that systemd waits after an exit.
    pub restarts_slowly: bool,
}

impl World {
    pub fn new(mut rng: Rng, verbose: bool) -> Self {
        let intent = Intent::new(&mut rng);
        let mut live = intent.first_boot_settings();
        live.set(CREDENTIALS, to_base64(FOREIGN_PROFILE));
        let mut world = Self {
            os: os(
                "aws-k8s-1.33",
                if rng.u8(..3) == 0 { "1.36.0" } else { "1.50.0" },
            ),
            faults: Faults::NONE,
            is_calm: rng.bool(),
            shortest_sleep: rng.choice([0, 100, 500, 500, 900, 900]).unwrap(),
            rng,
            verbose,
            now: 0,
            events: Vec::new(),
            intent,
            earlier: vec![intent],
            known_intents: vec![intent],
            updates: Updates::default(),
            banks: Default::default(),
            site: Site::default(),
            live,
            disk: Disk {
                lists_processes: true,
                ..Disk::default()
            },
            agent: None,
            kubelet: None,
            instance: None,
            failed_fetches: 0,
            lease_renewed_at: 0,
            sessions: BTreeMap::new(),
            kept: None,
            has_unsaved_state: false,
            put_backs: Vec::new(),
            put_back_under: String::new(),
            abandoned_transactions: BTreeSet::new(),
            changes: 0,
            refused_at: BTreeMap::new(),
            granted: BTreeSet::new(),
            helper_has_worked: false,
            broken_since: None,
            given_names: BTreeSet::new(),
            nodes: BTreeMap::new(),
            has_joined: false,
            restarts_slowly: false,
        };
        world.move_machine();
        world
    }

    pub fn tell(&self, what: impl std::fmt::Debug) {
        if self.verbose {
            println!("{:>9.3} {what:?}", self.now as f64 / 1000.0);
        }
    }

    pub fn true_time(&self, at: u64) -> Timestamp {
        START + SignedDuration::from_millis(at as i64)
    }

    pub fn wall(&self) -> Timestamp {
        self.true_time(self.now) + SignedDuration::from_millis(self.faults.clock_error)
    }

    /// What the agent runs on: the user-data, or its stored copy while that is broken.
    pub fn effective(&self) -> Intent {
        self.kept
            .filter(|_| self.intent.is_broken)
            .unwrap_or(self.intent)
    }

    pub fn rightful_name(&self) -> Option<&str> {
        let intent = self.effective();
        if intent.by_ssm {
            self.instance.as_deref()
        } else {
            Some(intent.name)
        }
    }

    /// Whether the settings have the name and the cluster that the operator wants.
    pub fn has_rightful_identity(&self) -> bool {
        let id = |name| {
            format!(
                "eks-hybrid:///us-west-2/{}/{name}",
                self.effective().cluster
            )
        };
        self.rightful_name().is_some_and(|name| {
            self.live.text(NODE_NAME) == Some(name)
                && self.live.text(PROVIDER_ID) == Some(&id(name))
        })
    }

    pub fn is_settled_on_helper(&self) -> bool {
        !self.effective().by_ssm && self.os.has_shell() && self.has_rightful_identity()
    }

    pub fn after(&mut self, delay: u64, event: Event) {
        self.events.push((self.now + delay, event));
    }

    pub fn soon(&mut self, event: Event) {
        let delay = self.rng.u64(1..2 * SECOND);
        self.after(delay, event);
    }

    pub fn run_for(&mut self, time: u64) {
        let end = self.now + time;
        while let Some(next) = (0..self.events.len())
            .min_by_key(|at| self.events[*at].0)
            .filter(|at| self.events[*at].0 <= end)
        {
            let (at, event) = self.events.remove(next);
            self.now = at;
            self.disk.fails_reads = at < self.faults.reads_fail_until;
            if let Some(name) = self.rightful_name()
                && !self.given_names.contains(name)
            {
                self.given_names.insert(name.into());
            }
            self.assert_credentials_last();
            self.assert_status_is_true();
            self.happen(event);
            self.let_kubelet_register();
        }
        self.now = end;
    }

    /// As inotify would, this wakes an agent that watches one of the files.
    fn changed(&mut self, paths: &[&str]) {
        if paths
            .iter()
            .any(|path| self.disk.watched.borrow().contains(*path))
        {
            self.pass_in(1);
        }
    }

    pub fn happen(&mut self, event: Event) {
        if !matches!(
            event,
            Event::Pass | Event::Answer(..) | Event::GuardPass | Event::GuardAnswer(_)
        ) {
            self.tell(&event);
        }
        match event {
            Event::Apply(table) => self.apply(&table),
            Event::RestartKubelet => {
                let [unit, config, env] =
                    [UNIT, KUBELET_CONFIG, KUBELET_ENV].map(|path| self.disk.text(path));
                let will_exit = config.contains(&format!("maxPods: {FATAL_MAX_PODS}"))
                    || self.has_release(banks::KUBELET_EXITS);
                self.kubelet = Some(Kubelet {
                    name: unit.split_whitespace().nth(2).unwrap_or_default().into(),
                    provider_id: line_value(&config, "providerID:")
                        .unwrap_or_default()
                        .into(),
                    labels: line_value(&env, "NODE_LABELS=").unwrap_or_default().into(),
                    server: line_value(&config, "server:").unwrap_or_default().into(),
                    will_exit,
                    started: self.now,
                });
                if will_exit {
                    let life = self.rng.u64(50..SECOND);
                    self.after(life, Event::KubeletExits);
                }
            }
            Event::KubeletExits
                if self
                    .kubelet
                    .as_ref()
                    .is_some_and(|kubelet| kubelet.will_exit) =>
            {
                self.kubelet = None;
                self.events
                    .retain(|(_, event)| *event != Event::KubeletExits);
                self.after(5 * SECOND, Event::RestartKubelet);
            }
            Event::KubeletExits => {}
            Event::Rival => self.let_rival_write(),
            Event::Answer(call, is_silent) => self.end_call(&call, is_silent),
            Event::Write(path, content) => {
                self.disk.put(&path, content, self.wall());
                self.changed(&[&path]);
            }
            Event::StartControl if self.has_release(banks::LACKS_CONTROL) => {}
            Event::StartControl => {
                self.disk.put(CONTROL_ROOT, "", self.wall());
                self.failed_fetches = 0;
                self.soon(Event::Fetch);
            }
            Event::Fetch => self.fetch(),
            Event::StartAgent => self.start_agent(),
            Event::AgentCrashes => self.restart_agent(),
            Event::Pass => self.pass(),
            Event::GuardPass => self.guard_pass(),
            Event::GuardAnswer(call) => self.answer_guard(&call),
            Event::WithdrawOffer => self.withdraw_offer(),
            Event::OfferSwitch(version) => {
                self.offer_boot_step(hybrid_core::protocol::offer::BootStep::Switch(version))
            }
            Event::Reboot => {
                self.banks.reboots += 1;
                self.reboot();
            }
        }
    }

    fn let_rival_write(&mut self) {
        if self.now >= self.faults.rival_until {
            return;
        }
        let (key, value) = if self.intent.has_node_config {
            ("kubernetes.max-pods".into(), serde_json::json!(99))
        } else {
            (key(LABELS, "os.bottlerocket.aws/variant"), "theirs".into())
        };
        if self.live.get(&key) != Some(&value) {
            self.live.set(&key, value);
            self.after(1, Event::Apply("kubernetes".into()));
        }
        let pause = self.rng.u64(SECOND..MINUTE);
        self.after(pause, Event::Rival);
    }

    pub fn show_kubelet(&mut self) {
        let process = |kubelet: &Kubelet| Process {
            id: kubelet.started.to_string(),
            arguments: [
                "--hostname-override",
                &kubelet.name,
                "--node-labels",
                &kubelet.labels,
            ]
            .map(Into::into)
            .into(),
            started_at: Some(
                self.wall() - SignedDuration::from_millis((self.now - kubelet.started) as i64),
            ),
        };
        self.disk.kubelets = self.kubelet.iter().map(process).collect();
    }

    pub fn launch_apply<'a>(&mut self, keys: impl Iterator<Item = &'a str>) {
        if self.faults.applies_to_lose > 0 {
            self.faults.applies_to_lose -= 1;
            return;
        }
        let delay = self.rng.u64(1..=self.faults.apply_delay);
        let table = |key: &'a str| match segments(key)[..] {
            ["host-containers", name, _] | [name, ..] => name,
            [] => unreachable!(),
        };
        for table in BTreeSet::from_iter(keys.map(table)) {
            self.after(delay, Event::Apply(table.into()));
        }
    }

    fn apply(&mut self, table: &str) {
        let wall = self.wall();
        match table {
            "aws" => {
                self.disk.render_aws(&self.live, wall);
                self.changed(&["/root/.aws/config", "/root/.aws/credentials"]);
            }
            "kubernetes" => {
                self.disk.render_kubelet(&self.live, wall);
                self.changed(&[UNIT, KUBELET_CONFIG, KUBELET_ENV]);
                self.soon(Event::RestartKubelet);
            }
            "network" => {
                let line = format!(
                    "HOSTNAME={}\n",
                    self.live.text(HOSTNAME).unwrap_or_default()
                );
                self.happen(Event::Write("/etc/network/hostname.env".into(), line));
            }
            "motd" => self.disk.put(
                "/etc/motd",
                self.live.text("motd").unwrap_or_default(),
                wall,
            ),
            "updates" => self.disk.put(
                "/etc/updog.toml",
                format!(
                    "version_lock = \"{}\"\n",
                    self.live.text(banks::LOCK).unwrap_or("latest")
                ),
                wall,
            ),
            "boot" => self
                .disk
                .put("/var/lib/bottlerocket/bootconfig.data", "", wall),
            "container-registry" => {
                self.disk
                    .put("/etc/host-containers/host-ctr.toml", "", wall);
                ["control", CONTAINER, GUARD]
                    .into_iter()
                    .for_each(|name| self.apply(name));
            }
            "control" => {
                self.disk.put("/etc/host-containers/control.env", "", wall);
                self.restart_control();
            }
            CONTAINER | GUARD => self.reset_container(table),
            _ => {}
        }
    }

    /// It boots with a new BIOS UUID.
    pub fn move_machine(&mut self) {
        let uuid = format!("42000000-0000-0000-0000-{:012x}", self.rng.u32(..));
        self.disk
            .put("/sys/class/dmi/id/product_uuid", uuid, self.wall());
        self.reboot();
    }

    pub fn reboot(&mut self) {
        self.events
            .retain(|(_, event)| matches!(event, Event::WithdrawOffer | Event::OfferSwitch(_)));
        self.kubelet = None;
        self.disk.files.retain(|path, _| {
            !["/etc/", "/run/", "/root/"]
                .iter()
                .any(|top| path.starts_with(top))
        });
        self.disk.put(
            "/etc/storewolf/defaults.toml",
            updates::DEFAULTS,
            self.wall(),
        );
        self.bring_up_network();
        self.updates.guard = None;
        self.abandoned_transactions.clear();
        self.lose_unsynced_commits();
        self.boot_a_bank();
        // Another OS has restarted kubelet anyway, and needs other labels.
        if self.put_back_under != self.os.version_id {
            self.put_back_under = self.os.version_id.clone();
            self.put_backs.clear();
        }
        [
            "aws",
            "kubernetes",
            "network",
            "motd",
            "updates",
            "container-registry",
        ]
        .into_iter()
        .for_each(|table| self.apply(table));
    }

    /// The name and end of the session that these keys belong to, if they are whole.
    pub fn session_of(&self, file: &str) -> Option<&(String, u64)> {
        let keys = Keys::read(file)?;
        let serial = keys.id.expose().strip_prefix("ID")?;
        self.sessions
            .get(keys.id.expose())
            .filter(|_| *keys.token.expose() == format!("s3cr3t-token-{serial}-end"))
    }

    /// The helper and the number of its pair, if the key is there. An error if the certificate is not its own.
    pub fn helpers_pair(&self) -> Option<Result<(Helper, usize), ()>> {
        let (helper, [certificate, key]) = self.disk.helper()?;
        let matches = || {
            certificate.ends_with("-----END CERTIFICATE-----\n")
                && PAIRS.iter().any(|(full_chain, known_key)| {
                    full_chain.starts_with(&certificate) && *known_key == key
                })
        };
        (!key.is_empty()).then(|| {
            if matches() {
                Ok((helper, pair_with(&key)))
            } else {
                Err(())
            }
        })
    }

    /// Who kubelet would be to AWS. Static keys win, even expired ones.
    pub fn authenticate(&self) -> Option<String> {
        let file = self.disk.text("/root/.aws/credentials");
        if profile::has_keys(&file) || !self.os.has_shell() {
            return self
                .session_of(&file)
                .filter(|(_, end)| *end > self.now)
                .map(|(name, _)| name.clone());
        }
        let (helper, pair) = self.helpers_pair()?.ok()?;
        let name = helper
            .value(helper::SESSION_NAME)
            .filter(|_| self.aws_takes(pair));
        name.map(Into::into)
    }
}
