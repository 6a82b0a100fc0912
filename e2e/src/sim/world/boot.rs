//! Power on and off.

use super::World;
use crate::sim::datastore::Datastore;
use crate::sim::model::Os;
use crate::sim::netdog::{self, NET_TOML};
use crate::sim::render::{BOOT_CONFIG, KERNEL, Service};
use crate::sim::template::entries;
use crate::sim::writes::write_now;
use serde_json::Value;
use std::fs;
use std::ops::ControlFlow;
use std::os::unix::fs::symlink;
use std::time::Instant;

const IN_MEMORY: [&str; 5] = ["/etc", "/run", "/tmp", "/root/.aws", "/proc"];
pub(in crate::sim) const ON_DISK: [&str; 6] = [
    "/var/lib/bottlerocket",
    "/opt",
    "/mnt",
    "/local",
    "/usr/bin",
    "/usr/local/bin",
];

impl World {
    /// Takes one source of first-boot user-data. A bad one stops the boot.
    pub fn read_user_data(&mut self, toml: &str) -> Result<(), String> {
        let file: Value = toml::from_str(toml).map_err(|error| error.to_string())?;
        let settings = file.get("settings").ok_or("no settings table")?;
        let accepted = self.store.os.accept(settings)?;
        self.store.log_patch(&accepted);
        self.store.live.extend(accepted);
        Ok(())
    }

    pub fn power_on(&mut self) -> Result<(), String> {
        // With a failed migration the machine sits there, with no API.
        if !self.boot_a_bank() {
            self.boots += 1;
            return Ok(());
        }
        let first = self.boots;
        while self.configure()?.is_break() {
            self.power_off();
            if self.boots - first > 5 {
                return Err("the machine reboots for ever".into());
            }
        }
        self.hostname = self.store.text("network.hostname").unwrap().into();
        for name in self.store.table("host-containers").keys() {
            self.reset_container(name);
        }
        self.booted_at = Some(Instant::now());
        write_now(
            &self.path("/proc/sys/kernel/random/boot_id"),
            0o444,
            format!("{:032x}", fastrand::u128(..)).as_bytes(),
        );
        self.publish_uptime();
        self.last_pid = 0;
        self.add_process(&["/sbin/init".into()]);
        Ok(())
    }

    /// A boot up to its bootstrap commands. Breaks if one of them reboots.
    fn configure(&mut self) -> Result<ControlFlow<()>, String> {
        self.boots += 1;
        for directory in IN_MEMORY.iter().chain(&ON_DISK) {
            fs::create_dir_all(self.path(directory)).unwrap();
        }
        self.store.pending.make_directory();
        // One of the real host's absolute links.
        let _ = symlink("/run/lock", self.path("/var/lock"));
        write_now(&self.path("/sys/class/net/lo/mtu"), 0o444, b"1500\n");
        write_now(
            &self.path("/sys/class/dmi/id/product_uuid"),
            0o600,
            format!("{}\n", self.bios_uuid).as_bytes(),
        );
        self.start_journald();
        if self.store.is_poisoned() {
            return Err("the API cannot read its own settings".into());
        }
        self.bring_up_network()?;
        self.start_kernel();
        self.fill_in_defaults();
        self.generate()?;
        self.render(Service::ALL)
            .ok_or("a template failed")?
            .finish();
        self.start_services()?;
        write_now(
            &self.path("/proc/bootconfig"),
            0o444,
            self.read(BOOT_CONFIG).unwrap().as_bytes(),
        );
        self.set_sysctls();
        self.place_static_pods();
        self.run_bootstrap_commands()
    }

    /// A boot with no address goes on.
    fn bring_up_network(&mut self) -> Result<(), String> {
        let file = self.read(NET_TOML);
        let primary = netdog::read(
            file.as_deref()
                .unwrap_or("version = 1\n[eth0]\ndhcp4 = true"),
        )?;
        let lease = self.dhcp_lease.filter(|_| primary.asks_dhcp);
        self.address = primary.address.or(lease.map(Into::into));
        let has_dns = lease.is_some() || self.store.get("dns.name-servers").is_some();
        self.is_online = self.address.is_some() && has_dns;
        Ok(())
    }

    /// The programs of the boot that stop it.
    fn start_services(&self) -> Result<(), String> {
        if !self.is_toml(KERNEL) {
            return Err("the kernel's settings cannot be read".into());
        }
        let lacks = |entry: &str, name| self.store.get(&format!("{entry}.{name}")).is_none();
        for (name, entry) in entries(&self.store, "host-containers") {
            if lacks(&entry, "source") {
                return Err(format!("the host container {name} has no source"));
            }
        }
        for (name, entry) in entries(&self.store, "kubernetes.static-pods") {
            let is_enabled = self.store.is_true(&format!("{entry}.enabled"));
            if lacks(&entry, "enabled") || (is_enabled && lacks(&entry, "manifest")) {
                return Err(format!("the static pod {name} is incomplete"));
            }
        }
        Ok(())
    }

    pub fn is_toml(&self, path: &str) -> bool {
        self.read(path)
            .is_some_and(|text| toml::from_str::<Value>(&text).is_ok())
    }

    pub fn power_off(&mut self) {
        self.booted_at = None;
        (self.update_api, self.banks.is_rebooting) = Default::default();
        self.agent.kill();
        self.guard.kill();
        self.sync_datastore();
        self.api = None;
        self.applier.abandon();
        self.store.pending.clear();
        self.stop_control();
        self.stop_kubelet();
        self.kubelet_starts.clear();
        for directory in IN_MEMORY {
            let _ = fs::remove_dir_all(self.path(directory));
        }
    }

    /// Makes this a machine that has never been on, in the same cloud.
    pub fn replace_disk(&mut self, variant: &str, version: &str) {
        self.power_off();
        let _ = fs::remove_dir_all(&self.root);
        let public_roots = std::mem::take(&mut self.store.public_roots);
        self.store = Datastore::new(
            Os {
                variant: variant.into(),
                version: version.into(),
            },
            &self.root,
        );
        self.store.public_roots = public_roots;
        self.enabled_containers.clear();
        self.banks = Default::default();
        self.kubelet_restarts = 0;
    }
}
