//! The image under containerd, with the mounts and namespaces that `host-ctr` gives it.

use crate::programs::{attempt, command, containerd, daemon, run as sh, work};
use hybrid_e2e::settings_file::SettingsFile;
use hybrid_e2e::sim::{Machine, Unit, control::CONTROL_ROOT};
use std::fs;

const AGENT: &str = "localhost/hybrid-agent:latest";
/// Not the default, so that the agent must find it in its mounts.
const NAME: &str = "join";
const VOLUME: &str = "/var/lib/kubelet/pods/p/volume";

fn ctr(arguments: &str) -> String {
    format!("ctr -a {} {arguments}", work("containerd.sock").display())
}

struct Host {
    machine: Machine,
    root: String,
    /// The first process of the host's PID namespace.
    init: String,
}

impl Host {
    fn boot() -> Self {
        let machine = Machine::default().holding(&[Unit::Agent, Unit::Control]);
        let root = machine.world().root.display().to_string();
        let mut settings =
            SettingsFile::ssm().with_user_data("write_files: [{path: /etc/site, content: a}]");
        let containers = settings.0["host-containers"].as_object_mut().unwrap();
        let agent = containers.remove("hybrid-setup").unwrap();
        containers.insert(NAME.into(), agent);

        fs::create_dir_all(&root).unwrap();
        sh(&format!("mount --bind {root} {root}"));
        sh(&format!("mount --make-shared {root}"));
        for directory in [
            "etc",
            "run",
            "tmp",
            "root/.aws",
            "proc",
            "var",
            "opt",
            "mnt",
            "local",
            "mnt/disk",
            &VOLUME[1..],
        ] {
            sh(&format!("mount --mkdir -t tmpfs none {root}/{directory}"));
        }
        machine.write("/mnt/disk/data", "kept");
        machine.boot(&settings.to_toml());
        fs::copy("/bin/busybox", machine.path("/usr/bin/busybox")).unwrap();
        sh(&format!("mount -o remount,bind,ro {root}"));

        daemon(
            "init",
            &mut command(&format!(
                "unshare -pf --kill-child chroot {root} /usr/bin/busybox sleep infinity"
            )),
        );
        let rooted_in_host = |entry: fs::DirEntry| {
            let is_it = fs::read_link(entry.path().join("root")).ok()? == machine.path("");
            is_it.then(|| entry.path().display().to_string())
        };
        let init = machine.wait("the host has a first process", || {
            fs::read_dir("/proc")
                .unwrap()
                .flatten()
                .find_map(rooted_in_host)
        });
        containerd(
            &format!("{root}/run/host-containerd"),
            r#"disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]"#,
        );
        for image in ["hybrid-agent", "control"] {
            sh(&ctr(&format!("images import {image}.tar")));
        }
        drop(machine.connect());
        Self {
            machine,
            root,
            init,
        }
    }

    fn flags(&self, superpowered: bool) -> String {
        let own = format!("/local/host-containers/{NAME}");
        let bind = |from: &str, to: &str, options: &str| {
            format!(
                " --mount type=bind,src={}{from},dst={to},options={options}",
                self.root
            )
        };
        let mut flags = String::from("--net-host --cgroup ''");
        flags += &bind("/run/api.sock", "/run/api.sock", "bind:rw");
        flags += &bind(
            &own,
            "/.bottlerocket/host-containers/current",
            "rbind:rw:rprivate",
        );
        flags += &bind(
            &own,
            &format!("/.bottlerocket/host-containers/{NAME}"),
            "rbind:rw:rprivate",
        );
        flags += &bind(
            "/etc/pki/tls/certs",
            "/.bottlerocket/certs",
            "rbind:ro:rprivate",
        );
        if superpowered {
            flags += &format!(
                " --privileged --rootfs-propagation rshared --with-ns pid:{}/ns/pid",
                self.init
            );
            flags += &bind("/", "/.bottlerocket/rootfs", "rbind:ro:rprivate");
            flags += &bind("/mnt", "/.bottlerocket/rootfs/mnt", "rbind:rshared");
        }
        flags
    }

    /// The simulator plays the SSM agent, inside this container's real root filesystem.
    fn start_control(&self) {
        sh(&ctr(
            "run -d --net-host --cgroup '' localhost/control:latest control",
        ));
        assert!(self.machine.path(CONTROL_ROOT).join("busybox").exists());
        self.machine.release(Unit::Control);
    }

    fn remove(&self, container: &str) {
        sh(&ctr(&format!("tasks rm -f {container}")));
        sh(&ctr(&format!("containers rm {container}")));
    }

    fn agent_pid(&self) -> String {
        let tasks = sh(&ctr("tasks ls"));
        let line = tasks
            .lines()
            .find(|line| line.starts_with(NAME) && line.contains("RUNNING"));
        line.expect("the agent runs")
            .split_whitespace()
            .nth(1)
            .unwrap()
            .into()
    }
}

pub fn run() {
    let host = Host::boot();
    let machine = &host.machine;

    println!("A container that is not superpowered is refused");
    let said = attempt(&ctr(&format!(
        "run --rm {} {AGENT} plain",
        host.flags(false)
    )))
    .unwrap_err();
    assert!(
        said.contains("status: 78") && said.contains("not-superpowered"),
        "{said}"
    );

    println!("The agent starts with no flags, before control");
    let console = machine.world().console.display().to_string();
    sh(&ctr(&format!(
        "run -d --log-uri file://{console} {} {AGENT} {NAME}",
        host.flags(true)
    )));
    machine.until_state("waiting", "not-registered");
    let agent = host.agent_pid();
    assert_eq!(machine.read("/etc/site").unwrap(), "a");

    println!("The node joins once control starts");
    host.start_control();
    assert_eq!(Some(machine.joined().name), machine.world().instance_id());

    println!("A rotation follows a restart of control");
    machine.world().held.insert(Unit::Control);
    host.remove("control");
    machine.world().stop_control();
    host.start_control();
    machine.until("control fetches again", |world| {
        world.cloud.sessions.len() == 2
    });
    machine.rotate();

    println!("A rotation follows a restart of the API server");
    machine.world().api = None;
    machine.rotate();

    println!("`status` works through exec");
    let status = sh(&ctr(&format!(
        "tasks exec --exec-id status {NAME} hybrid-agent status --json"
    )));
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    assert!(
        status["state"] == "configured" && status["running"] == true,
        "{status}"
    );

    println!("The agent holds no volume, and the host keeps its /mnt");
    sh(&format!("umount {}{VOLUME}", host.root));
    let mounts = fs::read_to_string(format!("/proc/{agent}/mountinfo")).unwrap();
    assert!(!mounts.contains(VOLUME), "{mounts}");
    assert_eq!(machine.read("/mnt/disk/data").as_deref(), Some("kept"));

    assert_eq!(host.agent_pid(), agent);
    assert!(
        machine.console().contains("configured") && !machine.console().contains("WARN"),
        "{}",
        machine.console()
    );
    host.remove(NAME);
    host.remove("control");
}
