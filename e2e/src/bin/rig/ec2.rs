//! The EC2 suite, with each of its ways to end.

use crate::control_plane::{ControlPlane, node_names};
use crate::ec2_front::{Front, Parameters, moto};
use crate::govc::captured;
use crate::programs::{command, pid, put, run as sh, work};
use hybrid_e2e::cloud::OPERATOR;
use hybrid_e2e::documented;
use hybrid_e2e::settings_file::{PROFILE, ROLE, TRUST_ANCHOR};
use hybrid_e2e::sim::{Machine, Unit, World};
use nix::sys::signal::{Signal, kill};
use std::{fs, process::Child};

fn created(form: &str, element: &str) -> String {
    let reply = moto(&format!("Version=2016-11-15&{form}")).body;
    captured(&format!("<{element}>(.*?)<"), &reply).expect(&reply)
}

fn write_config(machine: &Machine) {
    let vpc = created("Action=CreateVpc&CidrBlock=10.80.0.0/16", "vpcId");
    let subnet = created(
        &format!("Action=CreateSubnet&VpcId={vpc}&CidrBlock=10.80.0.0/24"),
        "subnetId",
    );
    let group = created(
        &format!("Action=CreateSecurityGroup&VpcId={vpc}&GroupName=n&GroupDescription=n"),
        "groupId",
    );
    let example =
        fs::read_to_string(hybrid_e2e::repository().join("e2e/ec2/suite.example.toml")).unwrap();
    assert!(
        [TRUST_ANCHOR, PROFILE, ROLE]
            .iter()
            .all(|arn| example.contains(arn))
    );
    let mut config: toml::Table = example
        .replace("subnet-0123456789abcdef0", &subnet)
        .replace("sg-0123456789abcdef0", &group)
        .parse()
        .unwrap();
    put("suite.toml", config.to_string());
    let defaults = toml::toml! {
        metadata_http_tokens = "optional"
        metadata_http_endpoint = "disabled"
        metadata_http_put_response_hop_limit = 3
    };
    config["defaults"] = defaults.into();
    put("other-defaults.toml", config.to_string());
    config.remove("defaults");
    put("no-defaults.toml", config.to_string());
    put("ca.sh", documented("testing.md", "suite-ca.key"));
    sh("bash -e ca.sh");
    let mut world = machine.world();
    world.cloud.add_trust_anchor(&sh("cat suite-ca.crt"));
    world.cloud.activations.clear();
}

fn leftovers(machine: &Machine) -> usize {
    let instances = moto("Version=2016-11-15&Action=DescribeInstances")
        .body
        .matches("<name>running</name>")
        .count();
    let nodes = node_names().len();
    let cloud = &machine.world().cloud;
    instances + nodes + cloud.activations.len() + cloud.instances.len()
}

/// The arguments of one of the suite's commands in the manual.
fn as_documented(command: &str) -> String {
    let shown = documented("testing.md", "-p hybrid-ec2");
    captured(&format!("hybrid-ec2 -- ({command} [^#\n]*)"), &shown).unwrap()
}

fn passes(mut suite: Child) -> bool {
    suite.wait().unwrap().success()
}

pub fn run() {
    let plane = ControlPlane::start();
    let machine = &plane.machine;
    let front = Front::start(machine);
    write_config(machine);
    let suite = |arguments: &str| -> Child {
        let program = hybrid_e2e::binaries::path("hybrid-ec2");
        let mut suite = command(&format!("{} {arguments}", program.display()));
        suite.envs([
            ("AWS_ACCESS_KEY_ID", OPERATOR.0),
            ("AWS_SECRET_ACCESS_KEY", OPERATOR.1),
        ]);
        suite
            .env(
                "AWS_ENDPOINT_URL",
                format!("http://{}", front.endpoint.address),
            )
            .spawn()
            .unwrap()
    };
    let start = |config: &str, flags: &str| {
        suite(&format!(
            "run {config}.toml --out results --jobs 1 --no-pod {flags}"
        ))
    };
    let sweep = || passes(suite(&as_documented("sweep")));
    let result = |name: &str| fs::read_to_string(work("results").join(name)).unwrap();
    let sent = |name: &str| {
        let value = |launch: &Parameters| launch.get(name).cloned().unwrap_or_default();
        Vec::from_iter(front.state().launches.iter().map(value))
    };
    let metadata = || {
        ["HttpTokens", "HttpEndpoint", "HttpPutResponseHopLimit"]
            .map(|option| sent(&format!("MetadataOptions.{option}")))
    };

    println!("Each provider and architecture passes");
    assert!(passes(start("no-defaults", "--outlast 3s --patience 90s")));
    assert!(result("junit.xml").contains(r#"tests="4" failures="0""#));
    assert_eq!(leftovers(machine), 0);
    assert_eq!(
        metadata(),
        [["required"; 4], ["enabled"; 4], ["1", "2", "1", "1"]]
    );
    for (number, kind) in (1..).zip(["instance", "volume", "network-interface"]) {
        assert_eq!(
            sent(&format!("TagSpecification.{number}.ResourceType")),
            [kind; 4]
        );
        assert_eq!(
            sent(&format!("TagSpecification.{number}.Tag.1.Key")),
            ["hybrid-e2e"; 4]
        );
    }
    let launches = std::mem::take(&mut front.state().launches);
    assert!(
        launches
            .iter()
            .flatten()
            .all(|(name, _)| !name.starts_with("IamInstanceProfile"))
    );

    println!("A failure saves the console, and cleans up");
    machine.world().held.insert(Unit::Control);
    let failing = "--only ssm-x86_64 --only ssm-arm64 --patience 3s";
    assert!(!passes(start("other-defaults", failing)));
    assert!(result("junit.xml").contains(r#"tests="2" failures="2""#));
    let console = result("ssm-x86_64.console.txt");
    assert!(
        console.contains("waiting for the control container to register with SSM"),
        "{console}"
    );
    assert_eq!(leftovers(machine), 0);
    assert_eq!(metadata(), [["optional"; 2], ["disabled"; 2], ["3", "2"]]);

    println!("A clean-up that fails says so, and goes on with the rest");
    front.state().terminations_to_refuse = 3;
    assert!(!passes(start("suite", failing)));
    let report = result("junit.xml");
    assert!(
        report.contains("gave up") && report.contains("run `sweep`"),
        "{report}"
    );
    assert_eq!(leftovers(machine), 2);
    assert!(!sweep());
    assert_eq!(leftovers(machine), 1);
    assert!(sweep());
    assert_eq!(leftovers(machine), 0);
    machine.release(Unit::Control);

    println!("After Ctrl-C during a launch, nothing is left and no more is launched");
    let mut state = front.state();
    let running = start("suite", "");
    state.launches.clear();
    state.to_interrupt = Some(pid(&running));
    drop(state);
    assert!(!passes(running));
    assert_eq!(result("junit.xml").matches("interrupted").count(), 4);
    assert_eq!((front.state().launches.len(), leftovers(machine)), (1, 0));

    let signal_once_joined = |signal| {
        let running = suite(&(as_documented("run") + " --only ssm-x86_64 --no-pod"));
        machine.until("the node joins", World::kubelet_works);
        machine.wait("its Node exists", || node_names().pop());
        kill(pid(&running), signal).unwrap();
        assert!(!passes(running));
    };
    println!("After Ctrl-C during a test, nothing is left");
    signal_once_joined(Signal::SIGINT);
    assert_eq!(leftovers(machine), 0);

    println!("`sweep` removes what a killed run left, but no Node of another cluster");
    signal_once_joined(Signal::SIGKILL);
    assert_eq!(leftovers(machine), 4);
    let url = std::mem::replace(
        &mut machine.world().cloud.cluster_url,
        "https://other.example".into(),
    );
    assert!(!sweep());
    assert_eq!((leftovers(machine), node_names().len()), (1, 1));
    machine.world().cloud.cluster_url = url;
    assert!(sweep());
    assert_eq!(leftovers(machine), 0);
}
