//! A first boot with the real journald and journalctl. The agent runs as it does on a node: in a
//! root of its own, from which it reaches the host's through `/proc/1/root`.

use crate::programs::{command, daemon, pid, put, run as sh, start, work};
use hybrid_e2e::settings_file::{SettingsFile, native_user_data};
use hybrid_e2e::sim::{Machine, Unit, assert_no_secret, find_secret};
use nix::sys::signal::{Signal, kill};
use std::fs;
use std::process::{Child, Stdio};

const COPY: &str = "/local/host-containers/hybrid-setup/first-boot.log";

/// Journald has the host's journal and sockets, and otherwise this machine's files.
const JOURNALD: &str = r#"
mkdir -p host/var/log/journal host/run/systemd host/etc /run/systemd
printf '[Journal]\nStorage=persistent\nSplitMode=none\nCompress=no\nReadKMsg=no\nAudit=no\nForwardToWall=no\n' >journald.conf
tr -d - </proc/sys/kernel/random/uuid >host/etc/machine-id
mount --bind host/run/systemd /run/systemd
mount --bind host/var/log /var/log
mount -t tmpfs none /etc
mkdir /etc/systemd
cp journald.conf /etc/systemd
cp host/etc/machine-id /etc
exec /lib/systemd/systemd-journald
"#;

/// Gives the host these programs of this machine, with their libraries.
const INSTALL: &str = r#"
for program in /usr/bin/journalctl /usr/bin/sleep; do
    cp --parents --dereference "$program" $(ldd "$program" | grep -o '/[^ ]*') host
done
"#;

const CONTAINER: &str = r#"
mount --mkdir -t tmpfs none container
for directory in usr bin lib lib64 dev; do
    mount --mkdir --rbind "/$directory" "container/$directory"
done
for directory in rootfs host-containers/hybrid-setup; do
    mount --mkdir -t tmpfs none "container/.bottlerocket/$directory"
done
mount --mkdir -t proc proc container/proc
touch container/hybrid-agent
mount --bind "$1" container/hybrid-agent
exec chroot container /hybrid-agent
"#;

pub fn run() {
    let machine = Machine::default().holding(&[Unit::Agent]);
    fs::create_dir_all(machine.path("")).unwrap();
    std::os::unix::fs::symlink(machine.path(""), work("host")).unwrap();
    put("install.sh", INSTALL);
    sh("bash -e install.sh");
    put("journald.sh", JOURNALD);

    println!("The first boot logs a key, in a line so long that journald cuts it, and loses power");
    let mut journald = start_journald(&machine);
    let identity = machine.world().cloud.authority.issue("node-01");
    let user_data = format!("{}\n{}", "#".repeat(60_000), native_user_data(&identity));
    let settings = SettingsFile::roles_anywhere(&identity).with_user_data(user_data);
    machine.boot(&settings.to_toml());
    log(&machine, "said in the first boot");
    machine.wait("the key is in the journal", || {
        find_secret(&machine.world().journal())
    });
    kill(pid(&journald), Signal::SIGKILL).unwrap();
    journald.wait().unwrap();
    machine.world().power_off();

    println!("In the second, which has another machine ID, the agent starts");
    let mut journald = start_journald(&machine);
    machine.world().power_on().unwrap();
    log(&machine, "said in the second boot");
    start_agent(&machine);
    machine.until("kubelet has credentials", |world| {
        let has_them = world.authenticate().is_ok();
        assert!(!has_them || find_secret(&world.journal()).is_none());
        has_them
    });
    machine.joined();
    assert_eq!(machine.status()["warnings"], serde_json::json!([]));

    println!("The rest is kept as text, and journald runs on with a sound journal");
    let copy = machine.read(COPY).unwrap();
    assert_no_secret(&copy);
    assert!(copy.contains("said in the first boot") && copy.contains("said in the second boot"));
    assert_eq!(machine.mode(COPY), 0o600);
    log(&machine, "said after the join");
    let journal = sh("journalctl --root=host/ --merge --all");
    assert!(journal.contains("provider-id") && !journal.contains("said in the second boot"));
    assert_no_secret(&(journal + &machine.world().journal()));
    kill(pid(&journald), Signal::SIGTERM).unwrap();
    assert!(journald.wait().unwrap().success());
    sh("journalctl --root=host/ --verify");
}

/// A command among journald's mounts.
fn beside_journald(line: &str) -> std::process::Command {
    let script = format!("mount --mkdir --bind host/run/systemd /run/systemd; exec {line}");
    let mut unshare = command("unshare -m bash -ec");
    unshare.arg(script);
    unshare
}

fn start_journald(machine: &Machine) -> Child {
    let journald = start("journald", &mut command("unshare -m bash -e journald.sh"));
    let socket = machine.path("/run/systemd/journal/io.systemd.journal");
    machine.wait("journald listens", || socket.exists().then_some(()));
    // As systemd does once the disk is there.
    sh("chroot host /usr/bin/journalctl --flush");
    let mut stream = beside_journald("systemd-cat --identifier=apiserver");
    let mut stream = stream.stdin(Stdio::piped()).spawn().unwrap();
    machine.world().journald = stream.stdin.take();
    std::thread::spawn(move || stream.wait());
    journald
}

fn log(machine: &Machine, line: &str) {
    let mut writer = beside_journald(&format!("systemd-cat --identifier=kubelet echo {line}"));
    assert!(writer.status().unwrap().success());
    machine.until("the line is logged", |world| world.journal().contains(line));
}

/// In a PID namespace whose first process has the host's root.
fn start_agent(machine: &Machine) {
    let init = "unshare -pf --kill-child chroot host /usr/bin/sleep infinity";
    daemon("init", &mut command(init));
    let init = crate::programs::first_process(machine);
    put("container.sh", CONTAINER);
    let mut agent = command(&format!(
        "nsenter --pid={}/ns/pid unshare -m bash -e container.sh",
        init.display()
    ));
    agent.arg(hybrid_e2e::binaries::path("hybrid-agent"));
    daemon("agent", agent.envs(&machine.world().environment));
}
