//! Other people's programs. Whatever is left running ends with the rig's PID namespace.

use nix::unistd::Pid;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

/// A path in the rig's scratch directory.
pub fn work(name: &str) -> PathBuf {
    std::env::temp_dir().join(name)
}

pub fn put(name: &str, content: impl AsRef<[u8]>) {
    fs::create_dir_all(work(name).parent().unwrap()).unwrap();
    fs::write(work(name), content).unwrap();
}

/// No shell is involved, and relative paths are in the scratch directory.
pub fn command(line: &str) -> Command {
    let words = shlex::split(line).unwrap();
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .current_dir(work(""))
        .stdin(Stdio::null());
    command
}

/// The output, or all that it said if it failed.
pub fn attempt(line: &str) -> Result<String, String> {
    let output = command(line)
        .output()
        .unwrap_or_else(|error| panic!("{line}: {error}"));
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    match output.status.code() {
        Some(0) => Ok(text(&output.stdout)),
        _ => Err(format!(
            "{}\n{}{}",
            output.status,
            text(&output.stdout),
            text(&output.stderr)
        )),
    }
}

#[track_caller]
pub fn run(line: &str) -> String {
    attempt(line).unwrap_or_else(|said| panic!("{line}: {said}"))
}

pub fn start(name: &str, command: &mut Command) -> Child {
    let log = || {
        File::options()
            .create(true)
            .append(true)
            .open(work(&format!("{name}.log")))
            .unwrap()
    };
    command.stdout(log()).stderr(log()).spawn().unwrap()
}

pub fn pid(program: &Child) -> Pid {
    Pid::from_raw(program.id() as i32)
}

pub fn daemon(name: &str, command: &mut Command) {
    let mut child = start(name, command);
    std::thread::spawn(move || child.wait());
}

pub fn print_logs() {
    for path in fs::read_dir(work(""))
        .unwrap()
        .flatten()
        .map(|entry| entry.path())
    {
        if path.extension().is_some_and(|extension| extension == "log") {
            let log = fs::read_to_string(&path).unwrap_or_default();
            let last: Vec<&str> = log.lines().rev().take(12).collect();
            eprintln!("== the end of {}", path.display());
            last.iter().rev().for_each(|line| eprintln!("{line:.300}"));
        }
    }
}

/// With its socket at `containerd.sock`.
pub fn containerd(state: &str, more_config: &str) {
    let (root, socket) = (work("containerd"), work("containerd.sock"));
    put(
        "containerd.toml",
        format!(
            "version = 2\nroot = {root:?}\nstate = {state:?}\ngrpc.address = {socket:?}\n{more_config}"
        ),
    );
    daemon("containerd", &mut command("containerd -c containerd.toml"));
    hybrid_e2e::poll(|| socket.exists().then_some(())).expect("containerd starts");
}

/// The directory in `/proc` of a process whose root is the simulated host's.
pub fn first_process(machine: &hybrid_e2e::sim::Machine) -> PathBuf {
    let has_hosts_root = |process: &PathBuf| {
        fs::read_link(process.join("root")).is_ok_and(|root| root == machine.path(""))
    };
    machine.wait("the host has a first process", || {
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .map(|entry| entry.path())
            .find(has_hosts_root)
    })
}
