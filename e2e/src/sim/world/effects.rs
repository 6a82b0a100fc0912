//! What `corndog` and `static-pods` do. Neither undoes anything for a key that has gone.

use super::World;
use crate::sim::template::entries;
use crate::sim::writes::write_now;
use std::fs;
use std::path::PathBuf;

const SYSCTLS: [(&str, &str); 3] = [
    ("net.core.somaxconn", "4096"),
    ("net.ipv4.ip_local_port_range", "32768\t60999"),
    ("vm.swappiness", "60"),
];

impl World {
    fn sysctl_file(&self, name: &str) -> PathBuf {
        self.path("/proc/sys").join(name.replace('.', "/"))
    }

    pub(in crate::sim) fn start_kernel(&self) {
        for (name, value) in SYSCTLS {
            write_now(
                &self.sysctl_file(name),
                0o644,
                format!("{value}\n").as_bytes(),
            );
        }
    }

    pub(in crate::sim) fn set_sysctls(&self) {
        let mut persisted = String::new();
        for (name, value) in self.store.table("kernel.sysctl") {
            let (file, value) = (self.sysctl_file(&name), value.as_str().unwrap_or_default());
            persisted += &format!("-{name} = {value}\n");
            if file.exists() {
                // No reader finds a file of the kernel's empty.
                write_now(
                    &file.with_extension("new"),
                    0o644,
                    format!("{}\n", value.replace(' ', "\t")).as_bytes(),
                );
                fs::rename(file.with_extension("new"), file).unwrap();
            }
        }
        if !persisted.is_empty() {
            write_now(
                &self.path("/etc/sysctl.d/95-corndog.conf"),
                0o644,
                persisted.as_bytes(),
            );
        }
    }

    pub(in crate::sim) fn place_static_pods(&self) {
        for (name, entry) in entries(&self.store, "kubernetes.static-pods") {
            let path = self.path("/etc/kubernetes/static-pods").join(name);
            match self.store.decoded(&format!("{entry}.manifest")) {
                Some(manifest) if self.store.is_true(&format!("{entry}.enabled")) => {
                    write_now(&path, 0o600, &manifest)
                }
                _ => _ = fs::remove_file(path),
            }
        }
    }
}
