//! Each reason not to destroy a VM, and the ways to do it by name.

use super::lab::{FOLDER, Lab};
use crate::control_plane::get;
use crate::govc::{govc, option, property};
use crate::vcenter::fault;
use hybrid_e2e::estate::Ran;
use serde_json::json;

const APPLY: &str = "apply --yes --allow-destroy";
const MARK: &str = "hybrid-agent.mark";
const ALL: [&str; 4] = ["db-01", "db-02", "db-03", "db-04"];

fn keep(lab: &mut Lab, names: &[&str]) {
    lab.estate.edit(json!({"pools": {"db": {"nodes": names}}}));
}

#[track_caller]
fn changes_nothing(lab: &Lab, line: &str, code: i32, saying: &str) {
    let writes = lab.writes();
    lab.run(line).expect(code, saying);
    assert_eq!(lab.writes(), writes);
}

fn set_mark(vm: &str, text: &str) {
    govc(&format!("vm.change -vm {FOLDER}/{vm} -e '{MARK}={text}'"));
}

pub fn run() {
    let mut lab = Lab::start(&[], &ALL);
    lab.estate.edit(json!({"pools": {"web": null}}));
    logins(&lab);
    listings(&mut lab);
    marks(&mut lab);
    disks(&mut lab);
    by_name(&mut lab);
}

fn logins(lab: &Lab) {
    println!("A login that lapses is renewed, and a wrong one or an unknown CA is named");
    let with = |variable, value: &str, line| {
        Ran::of(lab.command(line).env(variable, value).output().unwrap())
    };
    with("GOVC_PASSWORD", "wrong-s3cr3tmarker", "plan").expect(1, "InvalidLogin");
    with("GOVC_PASSWORD", "", APPLY).expect(78, "export GOVC_PASSWORD");
    with("GOVC_PASSWORD", "", "plan").expect(0, "its VM is not compared");
    let file = lab.estate.read("fleet.yaml");
    lab.estate
        .put("fleet.yaml", file.replace("vcenter.pem", "ca.crt"));
    lab.run("plan").expect(1, "UnknownIssuer");
    lab.estate.put("fleet.yaml", file);
    lab.vcenter.front().lapses_at = Some("CloneVM_Task");
    lab.run(APPLY).expect(0, "4 applied");
    for method in ["RetrievePropertiesEx", "ContinueRetrievePropertiesEx"] {
        assert!(lab.vcenter.front().lapses_at.replace(method).is_none());
        lab.assert_settled(&ALL);
    }
}

fn listings(lab: &mut Lab) {
    println!(
        "Nothing is destroyed without the flag, by a narrowed apply, after a bad listing or with a broken export"
    );
    keep(lab, &ALL[..3]);
    changes_nothing(lab, "apply --yes", 3, "only with --allow-destroy");
    changes_nothing(lab, &format!("{APPLY} --pool db"), 0, "3 unchanged");
    const MISSING: &str = r#"<missingSet><path>config.extraConfig</path><fault><fault xsi:type="NoPermission"/></fault></missingSet></objects>"#;
    let spoilers: [fn(&str) -> String; 3] = [
        |_| fault("SystemError"),
        |page| page.replacen("</objects>", MISSING, 1),
        |page| page[..page.len() / 2].into(),
    ];
    for spoil in spoilers {
        lab.vcenter.front().hook = Some(Box::new(move |method, answer| {
            if method == "ContinueRetrievePropertiesEx" {
                *answer = spoil(answer);
            }
        }));
        changes_nothing(lab, APPLY, 1, "the VMs cannot be listed");
        lab.run("status").expect(0, "Power states are left out");
    }
    lab.vcenter.front().hook = None;
    keep(lab, &ALL[..2]);
    changes_nothing(
        lab,
        &format!("{APPLY} --replace db-01"),
        3,
        "2 of the 4 nodes of the pool db have left the file",
    );
}

fn marks(lab: &mut Lab) {
    println!(
        "A VM with no mark, a copy and another fleet's are left alone, and one is adopted by its BIOS UUID"
    );
    let mark = option(&property(&format!("{FOLDER}/db-04"), "config"), MARK);
    let uuid = property(&format!("{FOLDER}/db-04"), "config.instanceUuid");
    let others = [
        (" ".to_owned(), "has no mark"),
        (mark.replace(uuid.as_str().unwrap(), "another"), "is a copy"),
        (mark.replace("platform", "data"), "of the fleet `data`"),
    ];
    for (text, saying) in others {
        set_mark("db-04", &text);
        keep(lab, &ALL[..3]);
        changes_nothing(lab, APPLY, 3, "not in the fleet file");
        keep(lab, &ALL);
        changes_nothing(lab, &format!("{APPLY} --replace db-04"), 78, saying);
    }
    set_mark("db-04", " ");
    lab.run("apply --yes --adopt")
        .expect(0, "its VM is adopted");
    lab.assert_settled(&ALL);
    lab.estate.issue(&lab.plane.machine, "db-05");
    govc(&format!("vm.create -on=false -folder {FOLDER} db-05"));
    keep(lab, &[&ALL[..], &["db-05"]].concat());
    changes_nothing(
        lab,
        &format!("{APPLY} --adopt"),
        78,
        "takes only a VM whose BIOS UUID",
    );
    govc(&format!("vm.destroy {FOLDER}/db-05"));
}

fn disks(lab: &mut Lab) {
    println!("A VM with a foreign disk stays, and so does its Node");
    govc(&format!(
        "vm.disk.create -vm {FOLDER}/db-04 -name precious -size 1G"
    ));
    keep(lab, &ALL);
    changes_nothing(lab, &format!("{APPLY} --replace db-04"), 1, "precious");
    keep(lab, &ALL[..3]);
    changes_nothing(lab, APPLY, 1, "a disk that hybridctl did not give it");
    lab.retire("db-04 --allow-destroy").expect(1, "precious");
    assert!(get("node db-04")["spec"]["unschedulable"].is_null());
    let disks = govc(&format!("device.ls -vm {FOLDER}/db-04 disk-*"));
    govc(&format!(
        "device.remove -keep -vm {FOLDER}/db-04 {}",
        disks.lines().last().unwrap().split(' ').next().unwrap()
    ));
    lab.run(APPLY)
        .expect(0, "it is retired, and its VM destroyed");
    lab.assert_settled(&ALL[..3]);
}

fn by_name(lab: &mut Lab) {
    println!("A running VM with no Node goes only by name, and a dead one only if vCenter agrees");
    lab.retire("db-03").expect(0, "delete its VM");
    keep(lab, &ALL[..2]);
    changes_nothing(lab, APPLY, 3, "its VM has no Node, and is not off");
    lab.retire("db-03 --allow-destroy")
        .expect(0, "its VM is destroyed");
    lab.retire("db-02 --allow-destroy --dead")
        .expect(1, "vCenter says that db-02 is on");
    changes_nothing(
        lab,
        &format!("{APPLY} --replace db-02 --dead"),
        1,
        "vCenter says that db-02 is on",
    );
    for name in &ALL[..2] {
        lab.hypervisor.kill(&format!("{FOLDER}/{name}"));
    }
    lab.retire("db-02 --allow-destroy --dead")
        .expect(0, "db-02 is retired");
    keep(lab, &ALL[..1]);
    lab.run(&format!("{APPLY} --replace db-01 --dead"))
        .expect(0, "its VM is replaced");
    lab.assert_settled(&ALL[..1]);
}
