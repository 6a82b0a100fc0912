//! The host container that the agent runs in, as its own mounts show it.

use anyhow::Context;
use hybrid_core::finding::Code;
use nix::mount::{MntFlags, MsFlags, mount, umount2};

/// Unlike the container's own view of the host, this follows mounts made after its start.
pub const HOST_ROOT: &str = "/proc/1/root";
const ROOTFS_VIEW: &str = "/.bottlerocket/rootfs";
const OWN_DIRECTORIES: &str = "/.bottlerocket/host-containers/";

/// The container's name, if its mounts show one. Fails outside a superpowered host container,
/// where `/proc/1/root` is no Bottlerocket host.
pub fn superpowered_name() -> anyhow::Result<Option<String>> {
    let table = std::fs::read("/proc/self/mountinfo").context("cannot read its own mounts")?;
    name_from(&hybrid_core::text::searchable(&table))
}

fn name_from(mountinfo: &str) -> anyhow::Result<Option<String>> {
    let points = || mountinfo.lines().filter_map(|line| line.split(' ').nth(4));
    let names = || points().filter_map(|point| point.strip_prefix(OWN_DIRECTORIES));
    anyhow::ensure!(
        names().next().is_some() && points().any(|point| point == ROOTFS_VIEW),
        "not-superpowered: this is not a superpowered Bottlerocket host container; \
         set `superpowered = true` under settings.host-containers, or give --host-root DIR"
    );
    let is_name = |name: &&str| *name != "current" && !name.contains('/');
    Ok(names().find(is_name).map(Into::into))
}

/// The view holds a copy of every mount from before our start, which would keep pods' volumes
/// alive for years.
pub fn release_host_mounts() {
    const NONE: Option<&str> = None;
    // Private first, or the detach would spread to the host through the shared /mnt.
    let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
    let released = mount(NONE, ROOTFS_VIEW, NONE, private, NONE)
        .and_then(|()| umount2(ROOTFS_VIEW, MntFlags::MNT_DETACH))
        // An empty mount stays, by which `status` and `doctor` know the container.
        .and_then(|()| {
            mount(
                Some("tmpfs"),
                ROOTFS_VIEW,
                Some("tmpfs"),
                MsFlags::MS_RDONLY,
                NONE,
            )
        });
    if let Err(error) = released {
        let cause = format!(
            "the agent cannot let go of this ({error}), so volumes that the host unmounts may stay busy"
        );
        let finding = Code::MountsHeld.at(ROOTFS_VIEW, cause, "restart the agent if one does");
        tracing::warn!("hybrid-agent: {finding}");
    }
}

#[cfg(test)]
mod tests {
    use super::name_from;

    fn table(points: &[&str]) -> String {
        let line = |point| format!("90 80 8:1 / /.bottlerocket/{point} rw - ext4 /dev/sda1 rw\n");
        points.iter().map(line).collect()
    }

    #[test]
    fn finds_the_name_of_a_superpowered_container() {
        let mounts = table(&["host-containers/current", "host-containers/join", "rootfs"]);
        assert_eq!(name_from(&mounts).unwrap().as_deref(), Some("join"));
    }

    #[test]
    fn refuses_plain_and_bootstrap_containers() {
        assert!(name_from(&table(&["host-containers/current"])).is_err());
        assert!(name_from(&table(&["bootstrap-containers/current", "rootfs"])).is_err());
    }
}
