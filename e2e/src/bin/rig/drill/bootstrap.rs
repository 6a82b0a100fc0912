//! A node that AWS's bootstrap container has set up, and the Job that gives it the agent.

use super::{FOLDER, OLD};
use crate::control_plane::get;
use crate::govc::environment;
use crate::hypervisor::Hypervisor;
use crate::programs::{attempt, put, run as sh};
use crate::vcenter::SERVER;
use hybrid_e2e::cloud::ssm::Activation;
use hybrid_e2e::settings_file::{ACTIVATION_CODE, ACTIVATION_ID, SettingsFile};
use hybrid_e2e::sim::{Machine, World, control::CONTROL_ROOT, render::AWS_CREDENTIALS};
use hybrid_e2e::{base64, unbase64};
use serde_json::{Value, json};
use std::sync::Arc;

/// Makes the VM by AWS's guide, and does what AWS's script would do in it. `main` stands for AWS.
pub fn make_node(main: &Machine, hypervisor: &Hypervisor, name: &str) -> Arc<Machine> {
    let script = format!(
        "eks-hybrid-ssm-setup --activation-id={ACTIVATION_ID} --activation-code={ACTIVATION_CODE} --region=us-west-2"
    );
    let cluster = main.world().cluster_settings();
    let settings = SettingsFile::ssm().with(cluster).with(json!({
        "host-containers": {"hybrid-setup": null},
        "bootstrap-containers": {"eks-hybrid-setup": {"mode": "always", "user-data": base64(script)}},
        "kubernetes": {"node-labels": {"eks.amazonaws.com/compute-type": "hybrid", "eks.amazonaws.com/hybrid-credential-provider": "ssm"}},
    }));
    put("by-hand.toml", settings.to_toml());
    main.world()
        .cloud
        .activations
        .push(Activation::new(ACTIVATION_ID, ACTIVATION_CODE));
    // In vcsim, clones share one disk until each has resized it.
    let steps = format!(
        "govc vm.clone -vm {OLD} -folder {FOLDER} -on=false {name}
        govc vm.disk.change -vm {name} -size 100G
        govc vm.change -vm {name} -e guestinfo.userdata.encoding=gzip+base64 -e guestinfo.userdata=$(gzip <by-hand.toml | base64 -w0)
        govc vm.power -on {name}"
    );
    sh(&format!("{} bash -ec '{steps}'", environment(SERVER)));

    let host = hypervisor.host(&format!("{FOLDER}/{name}"));
    let id = host.wait("it registers", || host.world().instance_id());
    host.apply(&json!({
        "network": {"hostname": id},
        "kubernetes": {"hostname-override": id, "provider-id": format!("eks-hybrid:///us-west-2/lab/{id}")},
    }));
    let link = host.path(AWS_CREDENTIALS);
    std::fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(host.path(CONTROL_ROOT).join("root/.aws/credentials"), link)
        .unwrap();
    host.until("kubelet works", World::kubelet_works);
    host.wait("it has a Node", || {
        attempt(&format!("kubectl get node {id}")).ok()
    });
    host
}

/// No pod runs here, so this does what the Job's two containers would.
pub fn carry_out_job(host: &Machine) {
    const JOB: &str = "-n kube-system job/hybrid-update";
    host.wait("the Job is made", || {
        attempt(&format!("kubectl get {JOB}")).ok()
    });
    let pod = get(JOB)["spec"]["template"]["spec"].take();
    assert_eq!(
        pod["nodeName"].as_str(),
        host.world().instance_id().as_deref()
    );
    let file = get("-n kube-system secret/hybrid-update")["data"]["settings.toml"].take();
    let update: Value =
        toml::from_str(&String::from_utf8(unbase64(file.as_str().unwrap()).unwrap()).unwrap())
            .unwrap();
    host.apply(&update["settings"]);
    for setting in &pod["containers"][0]["command"].as_array().unwrap()[2..] {
        host.apply(&toml::from_str(setting.as_str().unwrap()).unwrap());
    }
    let now = format!("{:.0}", jiff::Timestamp::now());
    let conditions =
        ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
    let status = json!({"status": {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}});
    sh(&format!(
        "kubectl patch {JOB} --subresource status --type merge -p '{status}'"
    ));
}
