//! The values that the OS gives a setting which nobody has set: `storewolf`'s defaults, and `sundog`'s generators.

use super::World;
use crate::base64;
use crate::sim::model::{full_name, nest, parse_key};
use crate::sim::writes::write_now;
use serde_json::{Value, json};
use std::os::unix::fs::symlink;

const DEFAULTS: &str = "/usr/lib/storewolf/defaults.toml";

impl World {
    pub(in crate::sim) fn fill_in_defaults(&mut self) {
        let file = toml::to_string(&json!({"settings": nest(&self.store.defaults)})).unwrap();
        write_now(&self.path(DEFAULTS), 0o644, file.as_bytes());
        std::fs::create_dir_all(self.path("/etc/storewolf")).unwrap();
        let _ = symlink(DEFAULTS, self.path("/etc/storewolf/defaults.toml"));
        for (key, value) in self.store.defaults.clone() {
            self.store.live.entry(key).or_insert(value);
        }
    }

    /// Each key with its value, and whether that is weak.
    fn generated(&mut self) -> Vec<(&'static str, Value, bool)> {
        let registry = self.network().registry.address;
        let tag = self.store.os.version.clone();
        let image = |name: &str| format!("{registry}/bottlerocket/bottlerocket-{name}:v{tag}");
        if tag == super::repository::LACKS_CONTROL {
            self.images
                .insert(image("control"), super::ImageFault::Missing);
        }
        let mut all = vec![
            (
                "aws.config",
                base64("[default]\nuse_fips_endpoint=false\n").into(),
                false,
            ),
            ("host-containers.admin.source", image("admin").into(), true),
            (
                "host-containers.control.source",
                image("control").into(),
                true,
            ),
            ("kubernetes.node-ip", json!(self.address), false),
            ("network.hostname", "dhcp-10.site.example".into(), false),
            ("updates.seed", 1715.into(), false),
        ];
        if self.store.os.is_ec2() {
            all.push((
                "kubernetes.provider-id",
                "aws:///us-west-2a/i-0123456789abcdef0".into(),
                false,
            ));
            all.push(("kubernetes.cluster-dns-ip", "10.100.0.10".into(), false));
        }
        all
    }

    /// Fills in what is unset, once: the results are stored.
    pub(in crate::sim) fn generate(&mut self) -> Result<(), String> {
        let is_unset = |key| self.store.get(key).is_none();
        if self.address.is_none()
            && (is_unset("kubernetes.node-ip") || is_unset("network.hostname"))
        {
            return Err(
                "with no address, netdog cannot generate the node's IP or host name".into(),
            );
        }
        if self.store.os.is_ec2() && is_unset("kubernetes.hostname-override") {
            return Err("pluto cannot look up the host name without an instance profile".into());
        }
        let _ = symlink(
            crate::fixture_path("generator"),
            self.path("/usr/bin/generator"),
        );
        for (name, value, is_weak) in self.generated() {
            let (key, strength) = (parse_key(name), if is_weak { "weak" } else { "strong" });
            write_now(
                &self.path("/run/generators").join(name),
                0o644,
                format!("{value}\n").as_bytes(),
            );
            self.store.generators[full_name(&key)] =
                json!({"command": format!("generator '{name}'"), "strength": strength});
            if !self.store.live.contains_key(&key) {
                self.store.pending.set_live_strength(&key, is_weak);
                self.store.live.insert(key, value);
            }
        }
        Ok(())
    }
}
