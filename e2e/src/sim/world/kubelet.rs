//! Kubelet: it reads its files when it starts, and asks for credentials until they work.

use super::World;
use crate::cloud::Node;
use crate::sim::kubelet_validation::complaint;
use crate::sim::render::{KUBECONFIG, KUBELET_CONFIG, KUBELET_ENV, KUBELET_UNIT};
use crate::sim::writes::write_now;
use serde_json::Value;
use std::time::{Duration, Instant};
use std::{fs, process::Child};

/// From its start until it has found a fault in its settings.
const TIME_TO_EXIT: Duration = Duration::from_millis(200);
/// The unit's `RestartSec`.
const RESTART_DELAY: Duration = Duration::from_secs(5);

/// systemd starts it no more often than this, and then leaves it down for as long.
const START_LIMIT: (usize, Duration) = (5, Duration::from_secs(10));
/// It asks the authenticator again only when its token ends.
const TOKEN_LIFE: Duration = Duration::from_mins(14);

/// Takes the command line.
pub type Launcher = fn(&World, &[String]) -> Child;

pub struct Kubelet {
    pub process: Option<Child>,
    pid: u32,
    pub node: Node,
    /// Its kubeconfig names the AWS authenticator.
    can_ask: bool,
    registered: bool,
    /// Why it is about to exit.
    pub complaint: Option<&'static str>,
    started_at: Instant,
}

/// The unit's command, with systemd's variables filled in.
pub fn command_line(unit: &str, environment: &str) -> Option<Vec<String>> {
    let mut command = unit.rsplit_once("ExecStart=")?.1.replace("\\\n", " ");
    for (name, value) in environment.lines().filter_map(|line| line.split_once('=')) {
        command = command.replace(&format!("${{{name}}}"), value);
    }
    shlex::split(&command)
}

impl World {
    pub(in crate::sim) fn tick_kubelet(&mut self) {
        let process = self
            .kubelet
            .as_mut()
            .and_then(|kubelet| kubelet.process.as_mut());
        // Whatever ends a real one, systemd starts it again.
        if process.is_some_and(|process| process.try_wait().unwrap().is_some()) {
            let log = fs::read_to_string(&self.real_kubelet_log).unwrap_or_default();
            self.note_exit(&log);
        }
        match &self.kubelet {
            None if self
                .kubelet_exited_at
                .is_some_and(|at| at.elapsed() < RESTART_DELAY) => {}
            None if self.has_hit_the_start_limit() => {}
            None => {
                self.kubelet = self.start_kubelet();
                self.kubelet_starts
                    .extend(self.kubelet.as_ref().map(|kubelet| kubelet.started_at));
            }
            Some(kubelet) if kubelet.complaint.is_some() => {
                if kubelet.started_at.elapsed() >= TIME_TO_EXIT {
                    self.note_exit(&format!(
                        "E1231 12:00:00.000000       7 run.go:72] \"command failed\" err={:?}",
                        kubelet.complaint.unwrap()
                    ));
                }
            }
            Some(kubelet) if kubelet.can_ask && !kubelet.registered && self.cloud.reachable => {
                if let Ok(session_name) = self.authenticate() {
                    let kubelet = self.kubelet.as_mut().unwrap();
                    kubelet.registered = self.cloud.register_node(&session_name, &kubelet.node);
                    // Nothing in the cluster rig approves a real kubelet's request.
                    let is_served = kubelet.registered && kubelet.process.is_none();
                    let asks = self.store.is_true("kubernetes.server-tls-bootstrap")
                        && kubelet.node.address.is_some();
                    if is_served && asks {
                        let serving = self.cloud.cluster_authority.issue_server(&[&session_name]);
                        let path = self.path("/var/lib/kubelet/pki/kubelet-server-current.pem");
                        write_now(
                            &path,
                            0o600,
                            (serving.certificate + &serving.key).as_bytes(),
                        );
                    }
                }
            }
            Some(_) => {}
        }
    }

    fn note_exit(&mut self, log: &str) {
        self.stop_kubelet();
        self.kubelet_exited_at = Some(Instant::now());
        if self.journald.is_none() {
            let lines = Vec::from_iter(log.lines());
            lines[lines.len().saturating_sub(100)..]
                .iter()
                .for_each(|line| self.log("kubelet", line));
            self.log(
                "systemd",
                "kubelet.service: Main process exited, code=exited, status=1/FAILURE",
            );
        }
    }

    fn has_hit_the_start_limit(&self) -> bool {
        let (starts, (most, time)) = (&self.kubelet_starts, START_LIMIT);
        let recent = &starts[starts.len().saturating_sub(most)..];
        recent.len() == most
            && recent[most - 1] - recent[0] < time
            && recent[most - 1].elapsed() < time
    }

    /// It starts again at once, as after `systemctl restart`.
    pub fn stop_kubelet(&mut self) {
        self.kubelet_exited_at = None;
        if let Some(kubelet) = self.kubelet.take() {
            if let Some(mut process) = kubelet.process {
                let _ = process.kill();
                let _ = process.wait();
            }
            let _ = fs::remove_dir_all(self.path(&format!("/proc/{}", kubelet.pid)));
        }
    }

    /// Whether the running kubelet could reach the cluster as its own Node right now.
    pub fn kubelet_works(&self) -> bool {
        self.kubelet.as_ref().is_some_and(|kubelet| {
            kubelet.registered && self.authenticate().as_ref() == Ok(&kubelet.node.name)
        })
    }

    /// A token that it has cached hides a broken login.
    pub fn kubelet_renews_its_lease(&self) -> bool {
        let has_token =
            |kubelet: &Kubelet| kubelet.registered && kubelet.started_at.elapsed() < TOKEN_LIFE;
        self.kubelet.as_ref().is_some_and(has_token) || self.kubelet_works()
    }

    pub(in crate::sim) fn kubelet_would_exit(&self) -> bool {
        self.configured_kubelet()
            .is_some_and(|(kubelet, _)| kubelet.complaint.is_some())
    }

    pub fn start_kubelet(&mut self) -> Option<Kubelet> {
        let (mut kubelet, arguments) = self.configured_kubelet()?;
        let launcher = self.real_kubelet.filter(|_| kubelet.complaint.is_none());
        kubelet.process = launcher.map(|launch| launch(self, &arguments));
        kubelet.pid = self.add_process(&arguments);
        Some(kubelet)
    }

    /// As its files have it, with its command line.
    fn configured_kubelet(&self) -> Option<(Kubelet, Vec<String>)> {
        let arguments = command_line(&self.read(KUBELET_UNIT)?, &self.read(KUBELET_ENV)?)?;
        let flag = |name: &str| {
            arguments
                .iter()
                .skip_while(|word| *word != name)
                .nth(1)
                .cloned()
        };
        let list = |name| {
            let items = flag(name).unwrap_or_default();
            items
                .split_terminator(',')
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let config = self.read(KUBELET_CONFIG)?;
        let provider_id = config
            .lines()
            .find_map(|line| line.strip_prefix("providerID: "));
        let kubeconfig: Value = serde_json::from_str(&self.read(KUBECONFIG)?).ok()?;
        let label = |item: &String| item.split_once('=').map(|(k, v)| (k.into(), v.into()));
        let node = Node {
            name: flag("--hostname-override").unwrap_or(self.hostname.clone()),
            provider_id: provider_id.map(Into::into),
            labels: list("--node-labels").iter().filter_map(label).collect(),
            taints: list("--register-with-taints").into_iter().collect(),
            address: flag("--node-ip").filter(|given| Some(given) == self.address.as_ref()),
            ..Node::default()
        };
        let has_server = kubeconfig["clusters"][0]["cluster"]["server"].is_string();
        let complaint = complaint(
            &config,
            &node,
            &flag("--cloud-provider").unwrap_or_default(),
        )
        .or((!has_server).then_some("no server found for the cluster"))
        .or((self.store.os.version == super::repository::KUBELET_EXITS)
            .then_some("failed to start ContainerManager"));
        let kubelet = Kubelet {
            complaint,
            started_at: Instant::now(),
            process: None,
            pid: 0,
            node,
            can_ask: kubeconfig["users"][0]["user"]["exec"].is_object(),
            registered: false,
        };
        Some((kubelet, arguments))
    }

    pub(in crate::sim) fn add_process(&mut self, arguments: &[String]) -> u32 {
        self.last_pid += 1;
        let pid = self.last_pid;
        let name = arguments[0].rsplit('/').next().unwrap();
        let ticks = self.uptime().as_millis() / 10;
        let stat = format!("{pid} ({name}) S 1 {} {ticks} 0 0\n", ["0"; 17].join(" "));
        // A process appears all at once.
        let staging = self.path("/proc/new");
        fs::create_dir_all(&staging).unwrap();
        fs::write(staging.join("comm"), format!("{name}\n")).unwrap();
        fs::write(staging.join("cmdline"), arguments.join("\0") + "\0").unwrap();
        fs::write(staging.join("stat"), stat).unwrap();
        fs::rename(staging, self.path(&format!("/proc/{pid}"))).unwrap();
        pid
    }
}
