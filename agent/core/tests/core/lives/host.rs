//! The host and AWS, as events on a clock of milliseconds.

use super::agent::Agent;
use super::faults::{PAIRS, Wishes};
use super::{MINUTE, SECOND};
use crate::fake_host::*;
use fastrand::Rng;
use hybrid_core::bottlerocket::host::Os;
use hybrid_core::bottlerocket::kubelet::{Process, line_value};
use hybrid_core::bottlerocket::path::CONTROL_SSM_DIR;
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::provider::aws_files::{self, Keys};
use hybrid_core::provider::helper::{self, Helper};
use hybrid_core::provider::ssm::CONTROL_ROOT;
use hybrid_core::text::to_base64;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

pub const FOREIGN_PROFILE: &str = "[backup]\nregion = theirs\n";

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// For this top-level table.
    Apply(String),
    RestartKubelet,
    /// A stage of a file that is rewritten in place.
    Write(String, String),
    StartControl,
    Fetch,
    StartAgent,
    Pass,
}

pub struct Kubelet {
    pub name: String,
    pub provider_id: String,
    pub labels: String,
    pub started: u64,
}

#[derive(Default)]
pub struct Faults {
    pub api_down_until: u64,
    /// For each of the next changes that get no answer, whether the API carries it out.
    pub unanswered: Vec<bool>,
    pub network_down_until: u64,
    pub disk_full_until: u64,
    pub clock_error: i64,
    pub applies_to_lose: u32,
    pub apply_delay: u64,
    /// How many more writes and commits the agent makes before it is killed.
    pub kill_after: Option<u32>,
}

pub struct World {
    pub rng: Rng,
    pub verbose: bool,
    pub now: u64,
    pub events: Vec<(u64, Event)>,
    pub faults: Faults,
    pub wishes: Wishes,
    pub os: Os,
    pub live: Settings,
    pub disk: Disk,
    pub agent: Option<Agent>,
    pub kubelet: Option<Kubelet>,
    pub instance: Option<String>,
    pub failed_fetches: u32,
    /// By key ID, the session's name and its end.
    pub sessions: BTreeMap<String, (String, u64)>,
    /// The name in the stored copy of user-data, which a full disk can leave out of date.
    pub kept_name: Option<&'static str>,
    /// Every name that SSM or the operator has given the machine.
    pub given_names: BTreeSet<String>,
    pub nodes: BTreeSet<String>,
}

impl World {
    pub fn new(mut rng: Rng, verbose: bool) -> Self {
        let wishes = Wishes::new(&mut rng);
        let mut live = wishes.first_boot_settings();
        live.set(CREDENTIALS, to_base64(FOREIGN_PROFILE));
        let mut world = Self {
            os: os(
                "aws-k8s-1.33",
                if rng.u8(..3) == 0 { "1.36.0" } else { "1.50.0" },
            ),
            faults: Faults {
                apply_delay: 50,
                ..Faults::default()
            },
            rng,
            verbose,
            now: 0,
            events: Vec::new(),
            wishes,
            live,
            disk: Disk::default(),
            agent: None,
            kubelet: None,
            instance: None,
            failed_fetches: 0,
            sessions: BTreeMap::new(),
            kept_name: None,
            given_names: BTreeSet::new(),
            nodes: BTreeSet::new(),
        };
        world.reboot();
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

    pub fn rightful_name(&self) -> Option<&str> {
        match self.wishes.by_ssm {
            true => self.instance.as_deref(),
            false if self.wishes.is_broken => self.kept_name,
            false => Some(self.wishes.name),
        }
    }

    /// AWS refuses a signature from a clock that is five minutes off.
    pub fn aws_answers(&self) -> bool {
        self.now >= self.faults.network_down_until
            && self.faults.clock_error.unsigned_abs() < 5 * MINUTE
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
            if let Some(name) = self.rightful_name()
                && !self.given_names.contains(name)
            {
                self.given_names.insert(name.into());
            }
            self.assert_credentials_last();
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

    fn happen(&mut self, event: Event) {
        if event != Event::Pass {
            self.tell(&event);
        }
        match event {
            Event::Apply(table) => self.apply(&table),
            Event::RestartKubelet => {
                let [unit, config, env] =
                    [UNIT, KUBELET_CONFIG, KUBELET_ENV].map(|path| self.disk.text(path));
                self.kubelet = Some(Kubelet {
                    name: unit.split_whitespace().nth(2).unwrap_or_default().into(),
                    provider_id: line_value(&config, "providerID:")
                        .unwrap_or_default()
                        .into(),
                    labels: line_value(&env, "NODE_LABELS=").unwrap_or_default().into(),
                    started: self.now,
                });
            }
            Event::Write(path, content) => {
                self.disk.put(&path, content, self.wall());
                self.changed(&[&path]);
            }
            Event::StartControl => {
                self.disk.put(CONTROL_ROOT, "", self.wall());
                self.failed_fetches = 0;
                self.soon(Event::Fetch);
            }
            Event::Fetch => self.fetch(),
            Event::StartAgent => self.start_agent(),
            Event::Pass => self.pass(),
        }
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
        for table in BTreeSet::from_iter(keys.map(|key| segments(key)[0])) {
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
            _ => self.restart_control(),
        }
    }

    pub fn restart_control(&mut self) {
        let is_controls =
            |event: &Event| matches!(event, Event::StartControl | Event::Fetch | Event::Write(..));
        self.events.retain(|(_, event)| !is_controls(event));
        self.disk
            .files
            .retain(|path, _| !path.starts_with(CONTROL_ROOT));
        let user_data = self.live.decoded(CONTROL_USER_DATA).into_exposed();
        self.happen(Event::Write(
            "/local/host-containers/control/user-data".into(),
            user_data,
        ));
        if self.live.is_true(CONTROL_ENABLED) {
            self.soon(Event::StartControl);
        }
    }

    /// Gives the session's serial number.
    pub fn open_session(&mut self, name: &str) -> usize {
        let serial = self.sessions.len() + 1;
        self.sessions
            .insert(format!("ID{serial}"), (name.into(), self.now + 60 * MINUTE));
        serial
    }

    fn fetch(&mut self) {
        if !self.aws_answers() || !self.live.has(CONTROL_USER_DATA) {
            self.failed_fetches += 1;
            let wait = if self.instance.is_some() {
                SECOND << self.failed_fetches.min(11)
            } else {
                45 * SECOND
            };
            return self.after(wait.min(30 * MINUTE), Event::Fetch);
        }
        self.failed_fetches = 0;
        let serial = self.sessions.len();
        let id = self
            .instance
            .get_or_insert_with(|| format!("mi-{serial:017x}"))
            .clone();
        let mut files = Vec::from(rotation(
            &id,
            self.open_session(&id),
            self.true_time(self.now),
        ));
        let registration = format!("{CONTROL_SSM_DIR}/registration");
        if !self
            .disk
            .text(&registration)
            .contains(&format!("{id}\",\"Region\":\"us-west-2\"}}"))
        {
            files.insert(
                0,
                (
                    registration,
                    format!(r#"{{"ManagedInstanceID":"{id}","Region":"us-west-2"}}"#),
                ),
            );
        }
        let mut delay = 0;
        for (path, content) in files {
            for length in [0, self.rng.usize(..content.len()), content.len()] {
                delay += self.rng.u64(1..30);
                self.after(delay, Event::Write(path.clone(), content[..length].into()));
            }
        }
        self.after(30 * MINUTE, Event::Fetch);
    }

    pub fn reboot(&mut self) {
        self.events.clear();
        self.kubelet = None;
        self.disk.files.retain(|path, _| {
            !["/etc/", "/run/", "/root/"]
                .iter()
                .any(|top| path.starts_with(top))
        });
        self.restart_agent();
        ["aws", "kubernetes", "network", "host-containers"]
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

    /// The pair where the helper looks, if the key is there. An error if the certificate is not its own.
    pub fn helpers_pair(&self) -> Option<Result<Helper, ()>> {
        let config = Settings::of(CONFIG, to_base64(self.disk.text("/root/.aws/config")));
        let helper = Helper::configured(&config).unwrap()?;
        let paths = helper.pair_paths().unwrap();
        let [certificate, key] =
            [paths.certificate, paths.key].map(|path| self.disk.text(path.as_str()));
        let matches = || {
            certificate.ends_with("-----END CERTIFICATE-----\n")
                && PAIRS.iter().any(|(full_chain, its_key)| {
                    full_chain.starts_with(&certificate) && *its_key == key
                })
        };
        (!key.is_empty()).then(|| if matches() { Ok(helper) } else { Err(()) })
    }

    /// Who kubelet would be to AWS. Static keys win, even expired ones.
    pub fn authenticate(&self) -> Option<String> {
        let file = self.disk.text("/root/.aws/credentials");
        if aws_files::has_keys(&file) || !self.os.has_shell() {
            return self
                .session_of(&file)
                .filter(|(_, end)| *end > self.now)
                .map(|(name, _)| name.clone());
        }
        self.helpers_pair()?
            .ok()?
            .value(helper::SESSION_NAME)
            .map(Into::into)
    }
}
