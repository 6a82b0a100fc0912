//! The effects of settings that outlast their keys, and so can be looked at apart from them.

use hybrid_core::bottlerocket::host::{HostView, Seen};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{Settings, segments};

/// `corndog` writes this for the next boot, and does not remove it with the last sysctl.
pub const PERSISTED_SYSCTLS: &str = "/etc/sysctl.d/95-corndog.conf";

/// The kernel's value, if the key is of a sysctl that can be read.
pub fn sysctl(key: &str, host: &dyn HostView) -> Option<String> {
    let ["kernel", "sysctl", name] = segments(key)[..] else {
        return None;
    };
    let path = HostPath::parse(&format!("/proc/sys/{}", name.replace('.', "/")), "").ok()?;
    Some(words(host.file(&path).text())).filter(|value| !value.is_empty())
}

fn words(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

/// Whether the kernel, or the folder of static pods, is as the settings say. `None` for other keys.
pub fn is_in_force(key: &str, live: &Settings, host: &dyn HostView) -> Option<bool> {
    if let ["kubernetes", "static-pods", name, _] = segments(key)[..] {
        let manifest = host.file(&HostPath::known("/etc/kubernetes/static-pods").join(name));
        let member = |member: &str| format!("kubernetes.static-pods.{name}.{member}");
        return Some(match live.is_true(&member("enabled")) {
            true => manifest.bytes() == live.bytes(&member("manifest")).expose(),
            false => manifest == Seen::Missing,
        });
    }
    let value = sysctl(key, host)?;
    Some(live.text(key).is_none_or(|wanted| words(wanted) == value))
}
