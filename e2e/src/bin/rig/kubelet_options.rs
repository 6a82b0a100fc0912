//! A real kubelet judges generated sets of options, and `hybridctl check` must agree with it.

use crate::control_plane::{fenced_kubelet, prepare_for_kubelet};
use crate::programs::{put, start, work};
use hybrid_e2e::pki::Authority;
use hybrid_e2e::settings_file::SettingsFile;
use hybrid_e2e::sim::render::{KUBELET_ENV, KUBELET_UNIT};
use hybrid_e2e::sim::{Machine, Unit, command_line};
use hybrid_e2e::{base64, binaries, fixture};
use serde_json::{Value, json};
use std::fs;
use std::process::Command;

const VARIANT: &str = "vmware-k8s-1.34";
/// Kubelet logs this once the last of its parts that can refuse an option has started.
const STARTED: &str = "Starting Kubelet Plugin Manager";

/// Pieces of settings, in groups that bear on each other. None depends on the machine's size or,
/// as LimitedSwap does, on its version of cgroups.
fn groups() -> Vec<Vec<Value>> {
    let authority = Authority::root("Serving");
    let (one, other) = (authority.issue("a"), authority.issue("b"));
    let text = fixture("kubelet-options.json")
        .replace("CERTIFICATE", &base64(&one.certificate))
        .replace("ITS_KEY", &base64(&one.key))
        .replace("OTHER_KEY", &base64(&other.key));
    serde_json::from_str(&text).unwrap()
}

/// Every piece alone, and then mixtures. A small count takes a sample of those.
fn sets(count: usize, random: &mut fastrand::Rng) -> Vec<Value> {
    let groups = groups();
    let mut sets = groups.concat();
    let singles = sets.len();
    while sets.len() < count.max(2 * singles) {
        let mut set = SettingsFile(json!({}));
        for _ in 0..random.usize(1..=2) {
            let group = random.choice(&groups).unwrap();
            for _ in 0..random.usize(2..=3) {
                set = set.with(random.choice(group).unwrap().clone());
            }
        }
        sets.push(set.0);
    }
    random.shuffle(&mut sets);
    sets.truncate(count);
    sets
}

/// The codes of the errors in each file.
fn errors(files: &[String]) -> Vec<Vec<String>> {
    let mut check = Command::new(binaries::path("hybridctl"));
    check.args(["check", "--json", "--variant", VARIANT]);
    for (index, file) in files.iter().enumerate() {
        let name = format!("sets/{index}.toml");
        put(&name, file);
        check.arg(work(&name));
    }
    let report: Value = serde_json::from_slice(&check.output().unwrap().stdout).unwrap();
    let codes = |file: &Value| {
        let errors = file["errors"].as_array().unwrap().iter();
        errors
            .map(|error| error["code"].as_str().unwrap().into())
            .collect()
    };
    report["files"]
        .as_array()
        .unwrap()
        .iter()
        .map(codes)
        .collect()
}

/// Kubelet's last words, if it exits.
fn complaint(machine: &Machine, file: &str) -> Option<String> {
    let mut world = machine.world();
    world.replace_disk(VARIANT, "1.68.0");
    world.read_user_data(file).unwrap();
    world.power_on().unwrap();
    for directory in ["/var/lib/kubelet", "/var/log/pods"] {
        let _ = fs::remove_dir_all(directory);
    }
    // The fence has put plain files in the place of these.
    let sysctls = world.store.table("kernel.sysctl");
    for (name, usual) in [
        ("vm.overcommit_memory", "1"),
        ("vm.panic_on_oom", "0"),
        ("kernel.panic", "10"),
    ] {
        let value = sysctls.get(name).and_then(Value::as_str).unwrap_or(usual);
        put(
            &format!("sysctl/{}", name.split_once('.').unwrap().1),
            value,
        );
    }
    let [unit, environment] = [KUBELET_UNIT, KUBELET_ENV].map(|path| world.read(path).unwrap());
    let arguments = command_line(&unit, &environment).unwrap();
    put("options.log", "");
    let mut kubelet = start("options", &mut fenced_kubelet(&world, &arguments, ""));
    let verdict = hybrid_e2e::poll(|| {
        let has_exited = kubelet.try_wait().unwrap().is_some();
        let log = fs::read_to_string(work("options.log")).unwrap();
        let last = || log.lines().last().unwrap_or_default().to_owned();
        (has_exited || log.contains(STARTED)).then(|| has_exited.then(last))
    });
    let _ = kubelet.kill();
    kubelet.wait().unwrap();
    verdict.expect("kubelet starts or exits")
}

pub fn run() {
    let [seed, count] = [2, 3].map(|at| std::env::args().nth(at).unwrap().parse().unwrap());
    let machine =
        Machine::default().holding(&[Unit::Api, Unit::Agent, Unit::Control, Unit::Kubelet]);
    prepare_for_kubelet(&mut machine.world());

    let sets = sets(count, &mut fastrand::Rng::with_seed(seed as u64));
    let files = Vec::from_iter(
        sets.iter()
            .map(|set| SettingsFile::ssm().with(set.clone()).to_toml()),
    );
    let (mut started, mut exited, mut disagreements) = (0, 0, Vec::new());
    for ((set, file), errors) in sets.iter().zip(&files).zip(errors(&files)) {
        // Any other error is about something before kubelet.
        if errors.iter().any(|code| code != "kubelet-conflict") {
            continue;
        }
        match (errors.is_empty(), complaint(&machine, file)) {
            (true, None) => started += 1,
            (false, Some(_)) => exited += 1,
            (true, Some(why)) => disagreements.push(format!(
                "check passes {:.400}, but: {why:.400}",
                set.to_string()
            )),
            (false, None) => {
                disagreements.push(format!("kubelet starts with {set}, which check refuses"))
            }
        }
    }
    println!(
        "Of {count} sets of options, kubelet started with {started} that check passes, and exited on {exited} that it refuses"
    );
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
    assert!(started > count / 6 && exited > count / 6);
}
