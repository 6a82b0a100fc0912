//! A simulated host as a test or an operator sees it.

use super::model::Os;
use super::render::AWS_CREDENTIALS;
use super::world::boot::ON_DISK;
use super::world::network::Network;
use super::world::{Shared, Unit, World};
use super::writes::write_now;
use crate::cloud::{Node, Session};
use crate::leaks::assert_no_secret;
use crate::{http, poll};
use serde_json::Value;
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Output;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tempfile::TempDir;

const TICK: Duration = Duration::from_millis(2);
const BETWEEN_QUESTIONS: Duration = Duration::from_millis(250);

/// When it is dropped, a violation or a secret on its console fails the test.
pub struct Machine {
    shared: Shared,
    _directory: TempDir,
}

impl Default for Machine {
    fn default() -> Self {
        Self::new("vmware-k8s-1.33", "1.50.0")
    }
}

impl Machine {
    /// A machine that has never been powered on.
    pub fn new(variant: &str, version: &str) -> Self {
        // The first call may compile, which must not count against a wait.
        crate::binaries::path("hybrid-agent");
        let directory = TempDir::new().unwrap();
        let os = Os {
            variant: variant.into(),
            version: version.into(),
        };
        let shared = Arc::new(Mutex::new(World::new(directory.path(), os)));
        let network = Network::start(&shared);
        shared.lock().unwrap().network = Some(network);
        let weak = Arc::downgrade(&shared);
        std::thread::spawn(move || {
            while let Some(shared) = weak.upgrade() {
                let Ok(mut world) = shared.lock() else { break };
                world.tick(&shared);
                drop(world);
                std::thread::sleep(TICK);
            }
        });
        Self {
            shared,
            _directory: directory,
        }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Another machine, which has never been on, and whose agent reaches this one's AWS and cluster.
    pub fn neighbour(&self) -> Self {
        let (other, ours) = (Self::default(), self.world());
        let mut theirs = other.world();
        theirs.environment = ours.environment.clone();
        theirs.store.public_roots += &ours.store.public_roots;
        theirs.cloud.trust_anchors = ours.cloud.trust_anchors.clone();
        theirs.cloud.cluster_url = ours.cloud.cluster_url.clone();
        theirs.cloud.cluster_certificate = ours.cloud.cluster_certificate.clone();
        theirs.cloud.cluster_authority = ours.cloud.cluster_authority.clone();
        theirs.cloud.sessions = ours.cloud.sessions.clone();
        drop(theirs);
        other
    }

    /// A neighbour that has booted from a copy of this one's disk.
    pub fn cloned(&self) -> Self {
        let (clone, ours) = (self.neighbour(), self.world());
        let mut theirs = clone.world();
        std::fs::create_dir(&theirs.root).unwrap();
        let mut copy = std::process::Command::new("cp");
        copy.args(["-a", "--parents"])
            .args(ON_DISK.map(|path| &path[1..]))
            .arg(&theirs.root);
        // A file that the running agent is staging can vanish in the midst of a copy.
        copy.current_dir(&ours.root);
        poll(|| copy.status().unwrap().success().then_some(())).expect("the disk is copied");
        theirs.store.live = ours.store.live.clone();
        theirs.power_on().unwrap();
        drop(theirs);
        clone
    }

    pub fn holding(self, units: &[Unit]) -> Self {
        self.world().held.extend(units);
        self
    }

    pub fn release(&self, unit: Unit) {
        self.world().held.remove(&unit);
    }

    /// The first boot, from the text of a `settings.toml`.
    pub fn boot(&self, settings: &str) {
        let mut world = self.world();
        world.read_user_data(settings).unwrap();
        world.power_on().unwrap();
    }

    pub fn reboot(&self) {
        let mut world = self.world();
        world.power_off();
        world.power_on().unwrap();
    }

    pub fn path(&self, host_path: &str) -> PathBuf {
        self.world().path(host_path)
    }

    pub fn read(&self, host_path: &str) -> Option<String> {
        self.world().read(host_path)
    }

    pub fn write(&self, host_path: &str, content: impl AsRef<[u8]>) {
        write_now(&self.path(host_path), 0o600, content.as_ref());
    }

    pub fn mode(&self, host_path: &str) -> u32 {
        self.path(host_path)
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o7777
    }

    pub fn setting(&self, key: &str) -> Value {
        self.world().store.get(key).cloned().unwrap_or_default()
    }

    /// Waits until no trial is open and its guard is gone.
    #[track_caller]
    pub fn until_no_trial(&self) {
        self.until("the guard has gone", |world| {
            let journal = world.read(&format!(
                "/local/host-containers/{}/update-journal.json",
                world.agent_name()
            ));
            let guard = world.guard_name().unwrap_or_default();
            journal.is_none_or(|text| text.contains(r#""trial": null"#))
                && !world
                    .store
                    .is_true(&format!("host-containers.{guard}.enabled"))
                && world.image_of(&guard).is_none()
        });
    }

    /// Waits until the node is well and has no trial. Gives every setting that is not the guard's or a credential.
    #[track_caller]
    pub fn settings_at_rest(&self) -> BTreeMap<String, Value> {
        self.until_no_trial();
        self.joined();
        let world = self.world();
        let guard = world.guard_name().unwrap_or_default();
        let kept = world
            .store
            .live
            .iter()
            .filter(|(key, _)| !key.contains(&guard) && **key != ["aws", "credentials"]);
        kept.map(|(key, value)| (key.join("."), value.clone()))
            .collect()
    }

    pub fn commit_count(&self) -> usize {
        self.world().store.commits.len()
    }

    pub fn console(&self) -> String {
        std::fs::read_to_string(&self.world().console).unwrap_or_default()
    }

    pub fn connect(&self) -> UnixStream {
        let path = self.path("/run/api.sock");
        poll(|| UnixStream::connect(&path).ok()).expect("the API is up")
    }

    pub fn call(&self, method: &str, target: &str, body: &str) -> (u16, String) {
        http::call(
            self.connect(),
            method,
            target,
            &[("content-type", "application/json")],
            body,
        )
        .unwrap()
    }

    /// As `apiclient apply` would. Returns when the apply is over.
    pub fn apply(&self, settings: &Value) {
        assert_eq!(
            self.call("PATCH", "/settings?tx=operator", &settings.to_string()),
            (204, "".into())
        );
        assert_eq!(
            self.call("POST", "/tx/commit_and_apply?tx=operator", "").0,
            200
        );
        self.until("the apply ends", |world| world.applier.is_idle());
    }

    /// As `apiclient exec` would.
    pub fn exec(&self, arguments: &[&str]) -> Output {
        let mut command = self.world().agent_command();
        let output = command.args(arguments).output().unwrap();
        assert_no_secret(&String::from_utf8_lossy(
            &[&*output.stdout, &output.stderr].concat(),
        ));
        output
    }

    pub fn status(&self) -> Value {
        serde_json::from_slice(&self.exec(&["status", "--json"]).stdout).unwrap()
    }

    /// The checks of `doctor`, whose exit code must agree with them.
    pub fn doctor(&self) -> Vec<Value> {
        let output = self.exec(&["doctor", "--json"]);
        let mut report: Value = serde_json::from_slice(&output.stdout).unwrap();
        let checks: Vec<Value> = serde_json::from_value(report["checks"].take()).unwrap();
        let fails = checks.iter().any(|check| check["result"] == "fail");
        assert_eq!(output.status.code(), Some(fails.into()));
        checks
    }

    #[track_caller]
    pub fn wait<T>(&self, what: &str, ask: impl FnMut() -> Option<T>) -> T {
        match poll(ask) {
            Some(answer) => answer,
            None => panic!(
                "timed out until {what}\n{}\n{:#}",
                self.console(),
                self.status()
            ),
        }
    }

    #[track_caller]
    pub fn until(&self, what: &str, holds: impl Fn(&World) -> bool) {
        self.wait(what, || holds(&self.world()).then_some(()));
    }

    /// Waits for a running agent's status to satisfy `holds`.
    #[track_caller]
    pub fn until_status(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let path = format!(
            "/local/host-containers/{}/status.json",
            self.world().agent_name()
        );
        let mut last_asked: Option<(Instant, Option<String>)> = None;
        self.wait(what, || {
            // Starting the program costs more than all else, so it is asked when its file has changed, or now and then.
            let recorded = self.read(&path);
            let is_known =
                |(at, known): &(Instant, _)| *known == recorded && at.elapsed() < BETWEEN_QUESTIONS;
            if last_asked.as_ref().is_some_and(is_known) {
                return None;
            }
            last_asked = Some((Instant::now(), recorded));
            Some(self.status()).filter(|status| status["running"] == true && holds(status))
        })
    }

    #[track_caller]
    pub fn until_state(&self, state: &str, reason: &str) -> Value {
        self.until_status(&format!("the state is {state} ({reason})"), |status| {
            status["state"] == state && status["reason"].as_str().unwrap().contains(reason)
        })
    }

    /// Waits until kubelet works and the agent is content. Gives the Node.
    #[track_caller]
    pub fn joined(&self) -> Node {
        self.until("kubelet works", World::kubelet_works);
        self.until_state("configured", "");
        self.wait("the host is at rest", || {
            let world = self.world();
            let at_rest = world.applier.is_idle() && world.kubelet_works();
            at_rest.then(|| world.cloud.nodes[&world.kubelet.as_ref().unwrap().node.name].clone())
        })
    }

    fn host_has(&self, session: &Session) -> bool {
        let world = self.world();
        let file = world.read(AWS_CREDENTIALS).unwrap_or_default();
        file.ends_with('\n') && world.session_in(&file) == Some(session)
    }

    #[track_caller]
    pub fn until_host_has(&self, session: &Session) {
        self.wait("the host has the credentials", || {
            self.host_has(session).then_some(())
        });
    }

    /// Has SSM rotate.
    #[track_caller]
    fn begin_rotation(&self) -> Session {
        self.until("control is at rest", |world| world.control.writes.is_done());
        self.world().fetch_credentials().expect("SSM answers")
    }

    /// Has SSM rotate, and waits for the host to follow.
    #[track_caller]
    pub fn rotate(&self) -> Session {
        let session = self.begin_rotation();
        self.until_host_has(&session);
        session
    }

    /// From now on, the keys of each commit, and its time.
    pub fn commits(&self) -> Receiver<(Vec<String>, Instant)> {
        let (sender, receiver) = channel();
        self.world().committed = Some(sender);
        receiver
    }

    /// A number from the running agent's file of that name in `/proc`, summed over its threads.
    /// Only the counts of switches and of bytes are a thread's own.
    pub fn agent_figure(&self, file: &str, name: &str) -> u64 {
        let threads =
            std::fs::read_dir(format!("/proc/{}/task", self.world().agent.pid().unwrap())).unwrap();
        let figure = |thread: std::fs::DirEntry| {
            let text = std::fs::read_to_string(thread.path().join(file)).unwrap();
            let line = text
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .unwrap();
            line.trim_matches(|c: char| !c.is_ascii_digit())
                .parse::<u64>()
                .unwrap()
        };
        let figures = threads.flatten().map(figure);
        if name.to_lowercase().contains("rss") {
            figures.max().unwrap()
        } else {
            figures.sum()
        }
    }

    /// Stops the agent, and has a fresh one do all that it can. Gives its exit code.
    pub fn run_once(&self) -> i32 {
        self.world().held.insert(Unit::Agent);
        self.world().agent.terminate();
        self.exec(&["run", "--once"]).status.code().unwrap()
    }

    /// A rig calls this itself where another thread may drop the machine, since a panic there is lost.
    pub fn assert_sound(&self) {
        assert!(!self.shared.is_poisoned(), "the simulator has panicked");
        assert_no_secret(&self.console());
        let world = self.world();
        assert_no_secret(&format!("{:?} {:?}", world.cloud.nodes, world.cloud.events));
        assert!(!world.store.is_poisoned(), "a refused value was committed");
        assert!(world.violations.is_empty(), "{:?}", world.violations);
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.world().power_off();
        if !std::thread::panicking() {
            self.assert_sound();
        }
    }
}
