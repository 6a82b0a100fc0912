//! The image under containerd, with the mounts and namespaces that `host-ctr` gives it.

use crate::control_plane::listen_as_aws;
use crate::programs::{attempt, command, containerd, daemon, run as sh, work};
use hybrid_e2e::pki::Authority;
use hybrid_e2e::settings_file::SettingsFile;
use hybrid_e2e::sim::{Machine, Unit, control::CONTROL_ROOT};
use hybrid_e2e::tls::Endpoint;
use std::{fs, sync::Arc};

const AGENT: &str = "localhost/hybrid-agent:latest";
/// Not the default, so that the agent must find it in its mounts.
const NAME: &str = "join";
const VOLUME: &str = "/var/lib/kubelet/pods/p/volume";
const AWS_ADDRESS: &str = "127.0.0.3";
const AWS_NAMES: [&str; 3] = [
    "eks.us-west-2.amazonaws.com",
    "ssm.us-west-2.amazonaws.com",
    "sts.us-west-2.amazonaws.com",
];

pub fn ctr(arguments: &str) -> String {
    format!("ctr -a {} {arguments}", work("containerd.sock").display())
}

/// The stand-ins under AWS's own names and port, which the rig's network namespace leaves free.
fn serve_aws(machine: &Arc<Machine>) -> Endpoint {
    let authority = Authority::root("Rig Root");
    let identity = authority.issue_server(&AWS_NAMES);
    machine.world().store.public_roots += &authority.certificate;
    daemon(
        "dns",
        &mut command(&format!(
            "dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/com/ --host-record={},{AWS_ADDRESS}",
            AWS_NAMES.join(",")
        )),
    );
    listen_as_aws(&format!("{AWS_ADDRESS}:443"), identity, machine)
}

pub struct Host {
    pub machine: Arc<Machine>,
    _aws: Endpoint,
    root: String,
    /// The first process of the host's PID namespace.
    init: String,
}

impl Host {
    pub fn boot(machine: Machine, settings: &str) -> Self {
        let machine = Arc::new(machine.holding(&[Unit::Agent, Unit::Guard, Unit::Control]));
        let _aws = serve_aws(&machine);
        let root = machine.world().root.display().to_string();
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
        machine.boot(settings);
        machine.write("/etc/hosts", "127.0.0.1 localhost\n");
        machine.write("/etc/resolv.conf", "nameserver 127.0.0.1\n");
        machine.write("/etc/os-release", "ID=bottlerocket\n");
        machine.write("/usr/bin/apiclient", "");
        fs::copy("/bin/busybox", machine.path("/usr/bin/busybox")).unwrap();
        // The agent runs journalctl in the host's root, where the simulated one needs a shell.
        let journalctl = machine.path("/usr/bin/journalctl");
        fs::remove_file(&journalctl).unwrap();
        fs::copy(hybrid_e2e::fixture_path("journalctl"), journalctl).unwrap();
        fs::create_dir(machine.path("/bin")).unwrap();
        for applet in ["/bin/sh", "/bin/cat", "/bin/mv"] {
            std::os::unix::fs::symlink("/usr/bin/busybox", machine.path(applet)).unwrap();
        }
        sh(&format!("mount -o remount,bind,ro {root}"));

        daemon(
            "init",
            &mut command(&format!(
                "unshare -pf --kill-child chroot {root} /usr/bin/busybox sleep infinity"
            )),
        );
        let init = crate::programs::first_process(&machine)
            .display()
            .to_string();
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
            _aws,
            root,
            init,
        }
    }

    pub fn flags(&self, name: &str, superpowered: bool) -> String {
        let own = format!("/local/host-containers/{name}");
        let bind = |from: &str, to: &str, options: &str| {
            format!(
                " --mount type=bind,src={}{from},dst={to},options={options}",
                self.root
            )
        };
        // `--net-host` would bind the real machine's resolver files over the simulated host's.
        let mut flags = format!("--with-ns network:{}/ns/net --cgroup ''", self.init);
        flags += &bind("/run/api.sock", "/run/api.sock", "bind:rw");
        flags += &bind(
            &own,
            "/.bottlerocket/host-containers/current",
            "rbind:rw:rprivate",
        );
        flags += &bind(
            &own,
            &format!("/.bottlerocket/host-containers/{name}"),
            "rbind:rw:rprivate",
        );
        for (from, to) in [
            ("/etc/pki/tls/certs", "/.bottlerocket/certs"),
            ("/etc/os-release", "/etc/bottlerocket-release"),
            ("/etc/hosts", "/etc/hosts"),
            ("/etc/resolv.conf", "/etc/resolv.conf"),
            ("/usr/bin/apiclient", "/usr/local/bin/apiclient"),
        ] {
            flags += &bind(from, to, "rbind:ro:rprivate");
        }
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
    let machine = Machine::default();
    let cluster = machine.world().cluster_settings();
    let mut settings = SettingsFile::ssm()
        .with(cluster)
        .with_user_data("write_files: [{path: /etc/site, content: a}]");
    let containers = settings.0["host-containers"].as_object_mut().unwrap();
    let agent = containers.remove("hybrid-setup").unwrap();
    containers.insert(NAME.into(), agent);

    let host = Host::boot(machine, &settings.to_toml());
    let machine = &host.machine;

    println!("A container that is not superpowered is refused");
    let said = attempt(&ctr(&format!(
        "run --rm {} {AGENT} plain",
        host.flags(NAME, false)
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
        host.flags(NAME, true)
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

    println!("`doctor` finds AWS in DNS, and trusts it through the host's CA bundle");
    let report = sh(&ctr(&format!(
        "tasks exec --exec-id doctor {NAME} hybrid-agent doctor"
    )));
    assert!(report.ends_with("No check fails.\n"), "{report}");
    assert!(
        machine
            .world()
            .cloud
            .calls
            .contains(&"DescribeCluster".into())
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
