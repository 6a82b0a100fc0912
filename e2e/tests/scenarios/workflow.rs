//! A fleet that is run from CI, where some jobs have no secret.

use crate::support::*;
use hybrid_e2e::cloud::SECRET_MARKER;

fn shell(estate: &Estate, script: &str) -> Ran {
    let path = format!(
        "{}:{}",
        hybrid_e2e::binaries::path("").display(),
        std::env::var("PATH").unwrap()
    );
    let mut bash = std::process::Command::new("bash");
    bash.env_clear().envs([
        ("PATH", &*path),
        ("KUBECONFIG", "kubeconfig"),
        ("GITHUB_BASE_REF", "main"),
    ]);
    Ran::of(
        bash.args(["-eo", "pipefail", "-c", script])
            .current_dir(estate.path(""))
            .output()
            .unwrap(),
    )
}

/// The `hybridctl` commands of one job of the sample workflow.
fn job(name: &str) -> String {
    let text =
        std::fs::read_to_string(hybrid_e2e::repository().join("settings-examples/workflow.yaml"))
            .unwrap();
    let (_, rest) = text.split_once(&format!("\n  {name}:\n")).unwrap();
    let steps = rest
        .split("\n\n")
        .next()
        .unwrap()
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- run: "));
    Vec::from_iter(steps.filter(|line| line.starts_with("hybridctl"))).join("\n")
}

#[test]
#[ignore = "needs sops and age"]
fn the_sample_workflow_reviews_applies_and_watches() {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    let commit =
        "git add -A; git -c user.name=Test -c user.email=test@example.com commit -qm change";
    shell(
        &estate,
        &format!("git init -qb main; {commit}; git update-ref refs/remotes/origin/main HEAD"),
    )
    .expect(0, "");
    estate.edit(json!({"defaults": {"labels": {"tier": "gold"}, "write_files": [{"path": "/etc/site", "content": SECRET_MARKER}]}}));
    let encrypt = "age-keygen -o .git/key; export SOPS_AGE_RECIPIENTS=$(age-keygen -y .git/key)
        sops encrypt --in-place node-01.key; sops encrypt --encrypted-regex '^content$' --in-place fleet.yaml";
    shell(&estate, &format!("{encrypt}; {commit}")).expect(0, "");

    shell(&estate, &job("review")).expect(0, "labels: + tier=gold");
    shell(&estate, &job("nightly")).expect(3, "labels: + tier=gold");
    shell(&estate, &job("apply")).expect(78, "`sops` cannot open it");
    let with_key = |name| format!("export SOPS_AGE_KEY=$(cat .git/key)\n{}", job(name));
    shell(&estate, &with_key("apply")).expect(0, "1 applied");
    assert_eq!(machine.read("/etc/site").unwrap(), SECRET_MARKER);
    shell(&estate, &job("nightly")).expect(
        0,
        "No changes to 1 node. Some secrets or VMs of 1 node were not compared.",
    );
    shell(&estate, &with_key("nightly")).expect(0, "\nNo changes to 1 node.\n");
    assert_eq!(
        shell(
            &estate,
            &format!(
                "git status --porcelain; ! grep -rlE '{SECRET_MARKER}|PRIVATE KEY' *.key *.yaml"
            )
        )
        .said,
        ""
    );
}

#[test]
fn plan_compares_all_that_it_has() {
    let machine = Machine::default();
    let mut estate = estate_of(&machine, "iam-ra");
    let files = |text: &str| json!([{"path": "/etc/secret", "content": {"fromEnv": "SECRET"}}, {"path": "/etc/plain", "content": text}]);
    let mirror = json!({"endpoint": "https://mirror.example", "registries": ["other.example"], "username": "a", "password": {"fromEnv": "SECRET"}});
    estate.edit(json!({"defaults": {"write_files": files("a"), "registryMirror": mirror, "settings": {"motd": {"fromEnv": "SECRET"}}}}));
    let with_secret = |line: &str| {
        shell(&estate, &format!("SECRET={SECRET_MARKER} hybridctl {line}")).expect(0, "1 node")
    };
    with_secret("render fleet.yaml --out out");
    machine.boot(&estate.read("out/nodes/node-01.toml"));
    until_reported(&machine, "configured");
    with_secret("apply fleet.yaml --yes");

    std::fs::remove_file(estate.path("node-01.key")).unwrap();
    estate
        .run("plan --check")
        .expect(0, "cannot be opened: $SECRET")
        .expect(0, "cannot be opened: {node}.key")
        .expect(0, "Some secrets or VMs of 1 node were not compared.");
    estate.run("apply --yes").expect(78, "SECRET is unset");
    estate.edit(json!({"defaults": {"write_files": files("b")}}));
    estate.issue(&machine, "node-01");
    std::fs::remove_file(estate.path("node-01.key")).unwrap();
    let plan = estate
        .run("plan --check --json")
        .expect(3, "/etc/plain: new content")
        .expect(3, "certificate: ");
    assert_eq!(
        plan.out.parse::<Value>().unwrap()["nodes"][0]["changes"]
            .as_array()
            .unwrap()
            .len(),
        2,
        "{}",
        plan.out
    );
    estate.edit(json!({"defaults": {"image": {"fromEnv": "IMAGE"}}}));
    estate
        .run("plan")
        .expect(78, "nothing can be compared without $IMAGE");
}

#[test]
#[ignore = "needs util-linux"]
fn a_fleet_file_from_a_pipe_is_confirmed_on_the_terminal() {
    let (mut estate, _machine) = updatable("ssm", json!({}));
    estate.edit(json!({"defaults": {"labels": {"node-role.kubernetes.io/a": "b"}}}));
    shell(&estate, "setsid --wait hybridctl apply - < fleet.yaml")
        .expect(1, "no terminal to ask on; give --yes");
    let on_terminal = |answer: &str| {
        shell(
            &estate,
            &format!("echo {answer} | script -qec 'cat fleet.yaml | hybridctl apply -' /dev/null"),
        )
    };
    on_terminal("n").expect(1, "nothing was changed");
    on_terminal("y").expect(0, "1 applied");
}
