//! `hybridctl` is killed after each of its writes to vCenter, and then run again.

use super::lab::{FOLDER, Lab};
use crate::govc::govc;
use crate::programs::{pid, run as sh};
use nix::sys::signal::{Signal, kill};
use serde_json::json;

const APPLY: &str = "apply --yes --allow-destroy";

/// Says whether it got as far as that write.
fn kill_after(lab: &Lab, writes: usize) -> bool {
    let mut front = lab.vcenter.front();
    let child = lab.command(APPLY).spawn().unwrap();
    let (victim, mut left) = (pid(&child), writes);
    front.hook = Some(Box::new(move |method, _| {
        if left > 0 && (method.ends_with("_Task") || method == "ShutdownGuest") {
            left -= 1;
            if left == 0 {
                println!("  killed after {method}");
                kill(victim, Signal::SIGKILL).unwrap();
            }
        }
    }));
    drop(front);
    let status = child.wait_with_output().unwrap().status;
    lab.vcenter.front().hook = None;
    assert!(status.code().is_none_or(|code| code == 0), "{status}");
    let running = govc(&format!(
        "find {FOLDER} -type m -name web-01* -runtime.powerState poweredOn"
    ));
    assert!(running.lines().count() <= 1, "{running}");
    // Or each run would wait for it to lapse.
    sh("kubectl delete leases -n hybrid-system --all");
    lab.run(APPLY).expect(0, "Done with");
    status.code().is_none()
}

pub fn run() {
    let mut lab = Lab::start(&["web-01"], &[]);
    lab.estate.edit(json!({"pools": {"db": null}}));
    println!("While it makes a VM, and while it destroys that");
    lab.run(APPLY).expect(0, "1 applied");
    for writes in 1.. {
        lab.estate
            .edit(json!({"pools": {"web": {"nodes": ["web-01", "web-02"]}}}));
        let was_killed = kill_after(&lab, writes);
        lab.assert_settled(&["web-01", "web-02"]);
        lab.estate
            .edit(json!({"pools": {"web": {"nodes": ["web-01"]}}}));
        kill_after(&lab, writes);
        lab.assert_settled(&["web-01"]);
        if !was_killed {
            assert!(writes > 4);
            break;
        }
    }
    println!("While it replaces a VM");
    for writes in 1.. {
        lab.estate
            .edit(json!({"pools": {"web": {"machine": {"cpus": 4 + writes}}}}));
        let was_killed = kill_after(&lab, writes);
        lab.assert_settled(&["web-01"]);
        if !was_killed {
            assert!(writes > 8);
            break;
        }
    }
}
