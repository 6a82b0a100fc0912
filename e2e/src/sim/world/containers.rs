//! Host containers: how `host-containers` resets one, and how systemd and host-ctr keep it running.

use super::{Unit, World};
use crate::sim::agent::AgentProcess;
use crate::sim::writes::write_now;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

/// Long enough to take the lock, and to begin on the new user-data.
const TIME_TO_CRASH: Duration = Duration::from_millis(300);
/// In place of the unit's 45 s.
pub(super) const RESTART_DELAY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ImageFault {
    /// No registry has it.
    Missing,
    Crashes,
    /// It holds another build of the agent, by the name of its program.
    Runs(&'static str),
}

impl World {
    /// The host containers that are not Bottlerocket's own.
    fn our_containers(&self) -> Vec<&str> {
        let keys = self
            .store
            .live
            .keys()
            .filter(|key| key[0] == "host-containers");
        let mut names = Vec::from_iter(
            keys.map(|key| &*key[1])
                .filter(|name| !["admin", "control"].contains(name)),
        );
        names.dedup();
        names.sort_by_key(|name| *name != "hybrid-setup");
        names
    }

    pub fn agent_name(&self) -> String {
        self.our_containers()
            .first()
            .copied()
            .unwrap_or_default()
            .into()
    }

    /// A second container with an image of the agent.
    pub fn guard_name(&self) -> Option<String> {
        let is_ours = |name: &&str| {
            let source = self.store.text(&format!("host-containers.{name}.source"));
            source.is_some_and(|image| image.contains("hybrid-agent"))
        };
        self.our_containers()
            .into_iter()
            .skip(1)
            .find(is_ours)
            .map(Into::into)
    }

    pub fn agent_command(&self) -> Command {
        self.container_command(&self.agent_name())
    }

    fn container_command(&self, name: &str) -> Command {
        let program = match self.image_fault(name) {
            Some(ImageFault::Runs(program)) => program,
            _ => "hybrid-agent",
        };
        let mut command = Command::new(crate::binaries::path(program));
        command
            .env_clear()
            .envs(&self.environment)
            .stdin(std::process::Stdio::null());
        command.arg("--host-root").arg(&self.root);
        command.args(["--name", name]);
        command
    }

    /// The image that the container's unit runs, if it is enabled.
    pub fn image_of(&self, name: &str) -> Option<&str> {
        self.enabled_containers.get(name).map(String::as_str)
    }

    fn image_fault(&self, name: &str) -> Option<ImageFault> {
        self.images.get(self.image_of(name)?).copied()
    }

    /// Every start pulls the image, cached or not.
    fn can_start(&self, name: &str, unit: Unit) -> bool {
        !self.held.contains(&unit)
            && self.image_of(name).is_some()
            && self.image_fault(name) != Some(ImageFault::Missing)
    }

    pub(in crate::sim) fn tick_containers(&mut self) {
        if self.can_start("control", Unit::Control)
            || (self.control.running && !self.held.contains(&Unit::Control))
        {
            self.tick_control();
        }
        // Finding our containers reads every setting, which a rig of many machines would feel.
        if self
            .supervised_at
            .is_some_and(|at| at.elapsed() < Duration::from_millis(20))
        {
            return;
        }
        self.supervised_at = Some(Instant::now());
        let mut agent = std::mem::take(&mut self.agent);
        self.keep_running(&mut agent, &self.agent_name(), Unit::Agent);
        self.agent = agent;
        if let Some(name) = self.guard_name() {
            let mut guard = std::mem::take(&mut self.guard);
            self.keep_running(&mut guard, &name, Unit::Guard);
            self.guard = guard;
        }
        self.show_other_containers();
    }

    /// A container's root filesystem is there while it runs. Nothing tells an apply that one crashes.
    fn show_other_containers(&self) {
        let tasks = self
            .path(super::control::CONTROL_ROOT)
            .ancestors()
            .nth(2)
            .unwrap()
            .to_owned();
        let is_down =
            self.uptime().as_millis() % RESTART_DELAY.as_millis() > TIME_TO_CRASH.as_millis();
        // A guard that is held does not run, or a rig's real containerd runs it.
        let held = self
            .guard_name()
            .filter(|_| self.held.contains(&Unit::Guard));
        let others = self.our_containers().into_iter().skip(1).chain(["admin"]);
        for name in others.filter(|name| held.as_deref() != Some(name)) {
            let runs = match self.image_fault(name) {
                Some(ImageFault::Missing) => false,
                Some(ImageFault::Crashes) => !is_down,
                _ => self.image_of(name).is_some(),
            };
            let root = tasks.join(name).join("rootfs");
            let _ = if runs {
                fs::create_dir_all(root)
            } else {
                fs::remove_dir(root)
            };
        }
    }

    fn keep_running(&mut self, process: &mut AgentProcess, name: &str, unit: Unit) {
        if !self.can_start(name, unit) {
            return;
        }
        let is_down = |at: Instant| (TIME_TO_CRASH..RESTART_DELAY).contains(&at.elapsed());
        if self.image_fault(name) == Some(ImageFault::Crashes)
            && process.started_at.is_some_and(is_down)
        {
            return process.kill();
        }
        if process.pid().is_none() {
            process.started_at = Some(Instant::now());
        }
        if let Some(status) = process.keep_running(|| self.container_command(name), &self.console) {
            self.violations
                .insert(format!("{name} ended by itself: {status}"));
        }
    }

    /// What `host-containers` does: the files are rewritten under the running container.
    pub fn reset_container(&mut self, name: &str) {
        let key = |member: &str| format!("host-containers.{name}.{member}");
        let Some(source) = self.store.text(&key("source")).map(String::from) else {
            return;
        };
        let directory = self.path("/local/host-containers").join(name);
        fs::create_dir_all(&directory).unwrap();
        if let Some(user_data) = self.store.decoded(&key("user-data")) {
            write_now(&directory.join("user-data"), 0o644, &user_data);
        }
        let [is_enabled, is_superpowered] =
            ["enabled", "superpowered"].map(|member| self.store.is_true(&key(member)));
        let environment = format!(
            "CTR_SUPERPOWERED={is_superpowered}\nCTR_SOURCE={source}\n\n# CTR_ENABLED={is_enabled}\n"
        );
        write_now(
            &self.path(&format!("/etc/host-containers/{name}.env")),
            0o644,
            environment.as_bytes(),
        );
        if name == "control" {
            self.stop_control();
        } else if name == self.agent_name() {
            self.agent.terminate();
            self.agent.started_at = None;
        } else if Some(name) == self.guard_name().as_deref() {
            self.guard.terminate();
            if is_enabled && !is_superpowered {
                self.violations
                    .insert("the guard cannot reach the host".into());
            }
        }
        // host-ctr gives up on a file that it cannot read.
        if is_enabled && self.is_online && self.is_toml(crate::sim::render::REGISTRIES) {
            self.enabled_containers.insert(name.into(), source);
        } else {
            self.enabled_containers.remove(name);
        }
    }
}
