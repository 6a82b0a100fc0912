//! The EC2 suite, with each of its ways to end.

use crate::control_plane::{ControlPlane, node_names};
use crate::ec2_front::{Front, moto};
use crate::programs::{command, put, work};
use hybrid_e2e::cloud::OPERATOR;
use hybrid_e2e::settings_file::{PROFILE, ROLE, TRUST_ANCHOR};
use hybrid_e2e::sim::{Machine, Unit, World};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::{fs, process::Child};

fn created(form: &str, element: &str) -> String {
    let reply = moto(&format!("Version=2016-11-15&{form}")).body;
    reply
        .split(&format!("<{element}>"))
        .nth(1)
        .expect(&reply)
        .split('<')
        .next()
        .unwrap()
        .into()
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
    put(
        "suite.toml",
        example
            .replace("subnet-0123456789abcdef0", &subnet)
            .replace("sg-0123456789abcdef0", &group),
    );
    let mut world = machine.world();
    put("suite-ca.crt", &world.cloud.authority.certificate);
    put("suite-ca.key", world.cloud.authority.key());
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
    let result = |name: &str| fs::read_to_string(work("results").join(name)).unwrap();
    let run = "run suite.toml --out results --jobs 1 --no-pod";

    println!("Each provider and architecture passes");
    assert!(
        suite(&format!("{run} --outlast 3s --patience 90s"))
            .wait()
            .unwrap()
            .success()
    );
    assert!(result("junit.xml").contains(r#"tests="4" failures="0""#));
    assert_eq!(leftovers(machine), 0);
    let launches = front.launches.lock().unwrap().clone();
    let each = |name: &str| {
        launches
            .iter()
            .map(|launch| launch.get(name).map_or("", String::as_str))
            .collect::<Vec<_>>()
    };
    assert_eq!(each("MetadataOptions.HttpTokens"), ["required"; 4]);
    assert_eq!(
        each("MetadataOptions.HttpPutResponseHopLimit"),
        ["1", "2", "1", "1"]
    );
    assert_eq!(each("TagSpecification.1.Tag.1.Key"), ["hybrid-e2e"; 4]);
    assert!(
        launches
            .iter()
            .flatten()
            .all(|(name, _)| !name.starts_with("IamInstanceProfile"))
    );

    println!("A failure saves the console, and cleans up");
    machine.world().held.insert(Unit::Control);
    assert!(
        !suite(&format!("{run} --only ssm-x86_64 --patience 3s"))
            .wait()
            .unwrap()
            .success()
    );
    assert!(result("junit.xml").contains("<failure"));
    assert!(result("ssm-x86_64.console.txt").contains("not-registered"));
    assert_eq!(leftovers(machine), 0);
    machine.release(Unit::Control);

    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        println!(
            "After {signal}, nothing is left{}",
            if signal == Signal::SIGKILL {
                " once swept"
            } else {
                ""
            }
        );
        let mut running = suite(&format!("{run} --only ssm-x86_64 --outlast 1h"));
        machine.until("the node joins", World::kubelet_works);
        machine.wait("its Node exists", || node_names().pop());
        kill(Pid::from_raw(running.id() as i32), signal).unwrap();
        assert!(!running.wait().unwrap().success());
        if signal == Signal::SIGKILL {
            assert_eq!(leftovers(machine), 4);
            assert!(suite("sweep suite.toml").wait().unwrap().success());
        }
        assert_eq!(leftovers(machine), 0);
    }
}
