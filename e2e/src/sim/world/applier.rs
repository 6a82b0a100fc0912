//! `thar-be-settings`: it runs after the API has answered, and nobody hears how it went.

use super::World;
use super::containers::RESTART_DELAY;
use crate::sim::model::Key;
use crate::sim::render::Service;
use crate::sim::writes::Writes;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

pub struct Applier {
    /// From the commit until the files are rendered.
    pub delay: Duration,
    /// From the last file until services restart. The old kubelet runs on meanwhile.
    pub restart_delay: Duration,
    /// Each entry loses the next apply of a key in that top-level table.
    pub to_lose: Vec<&'static str>,
    /// Services restart in no set order. This picks the worst one.
    pub restarts_kubelet_first: bool,
    running: Vec<Apply>,
}

impl Default for Applier {
    fn default() -> Self {
        Self {
            delay: Duration::from_millis(20),
            restart_delay: Duration::from_millis(60),
            to_lose: Vec::new(),
            restarts_kubelet_first: false,
            running: Vec::new(),
        }
    }
}

struct Apply {
    keys: Vec<Key>,
    due: Instant,
    stage: Stage,
}

enum Stage {
    Starting,
    Writing(Writes),
    Restarting,
    /// A change of the proxy has killed each host-ctr, and its container runs on until systemd starts another.
    Unattached,
}

impl Applier {
    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn abandon(&mut self) {
        self.running.clear();
    }

    pub fn launch(&mut self, keys: Vec<Key>) {
        let touches = |table: &&str| keys.iter().any(|key| key[0] == *table);
        if let Some(index) = self.to_lose.iter().position(touches) {
            self.to_lose.remove(index);
            return;
        }
        self.running.push(Apply {
            keys,
            due: Instant::now() + self.delay,
            stage: Stage::Starting,
        });
    }
}

impl Apply {
    fn services(&self) -> BTreeSet<Service> {
        if self.keys.is_empty() {
            return Service::ALL.into();
        }
        self.keys
            .iter()
            .flat_map(Service::affected_by)
            .copied()
            .collect()
    }

    /// Any changed key outside `host-containers` counts for every container.
    fn affects_container(&self, name: &str) -> bool {
        self.keys.is_empty()
            || self
                .keys
                .iter()
                .any(|key| key[0] != "host-containers" || key[1] == name)
    }
}

impl World {
    /// Nothing orders applies among themselves.
    pub(in crate::sim) fn tick_applier(&mut self) {
        let mut running = std::mem::take(&mut self.applier.running);
        running.retain_mut(|apply| Instant::now() < apply.due || self.advance(apply));
        self.applier.running = running;
    }

    /// One failing template means that nothing is written.
    pub(in crate::sim) fn render(
        &self,
        services: impl IntoIterator<Item = Service>,
    ) -> Option<Writes> {
        let mut writes = Writes::default();
        for service in services {
            for (path, mode, content) in service.render(&self.store)? {
                writes.push(self.path(path), mode, content);
            }
        }
        Some(writes)
    }

    /// Whether the apply goes on.
    fn advance(&mut self, apply: &mut Apply) -> bool {
        let services = apply.services();
        match &mut apply.stage {
            Stage::Starting => match self.render(services) {
                Some(writes) => apply.stage = Stage::Writing(writes),
                None => return false,
            },
            Stage::Writing(writes) if !writes.is_done() => writes.advance(),
            Stage::Writing(_) if services == [Service::Aws].into() => return false,
            Stage::Writing(_) => {
                apply.due = Instant::now() + self.applier.restart_delay;
                apply.stage = Stage::Restarting;
            }
            Stage::Restarting => return self.restart_services(apply),
            Stage::Unattached => {
                self.reset_containers(apply);
                return false;
            }
        }
        true
    }

    /// It stops at the first that fails. Says whether the apply goes on.
    fn restart_services(&mut self, apply: &mut Apply) -> bool {
        let mut services = Vec::from_iter(apply.services());
        fastrand::shuffle(&mut services);
        if self.applier.restarts_kubelet_first {
            services.sort_by_key(|service| *service != Service::Kubernetes);
        }
        let is_of_proxy = apply.keys.iter().any(|key| key[0] == "network");
        for service in services {
            match service {
                Service::Hostname => {
                    self.hostname = self
                        .store
                        .text("network.hostname")
                        .unwrap_or_default()
                        .into();
                }
                Service::Containerd | Service::Kubernetes => {
                    self.kubelet_restarts += 1;
                    self.kubelet_restarted_at = Some(Instant::now());
                    self.stop_kubelet();
                    if service == Service::Kubernetes && self.kubelet_would_exit() {
                        break;
                    }
                }
                Service::HostContainers if is_of_proxy => {
                    (apply.stage, apply.due) = (Stage::Unattached, Instant::now() + RESTART_DELAY);
                }
                Service::HostContainers => self.reset_containers(apply),
                Service::StaticPods => self.place_static_pods(),
                Service::Sysctl => self.set_sysctls(),
                Service::Aws | Service::Pki | Service::Others => {}
            }
        }
        matches!(apply.stage, Stage::Unattached)
    }

    fn reset_containers(&mut self, apply: &Apply) {
        let names = self.store.table("host-containers");
        for name in names.keys().filter(|name| apply.affects_container(name)) {
            *self.container_restarts.entry(name.clone()).or_default() += 1;
            self.reset_container(name);
        }
    }
}
