//! Boots a simulated host for each VM that is powered on in vcsim, from that VM's guestinfo.

use crate::govc::{captured, govc, option, property};
use crate::site::{register, renew_lease};

use hybrid_e2e::sim::Machine;
use hybrid_e2e::tls::Client;
use hybrid_e2e::{gunzip, poll, unbase64};

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// A VM from this template never gets as far as its agent.
pub const BROKEN: &str = "broken";

#[derive(Default)]
struct State {
    /// The template of each VM, by the name that it was cloned under. It is named after its variant.
    templates: BTreeMap<String, String>,
    /// By their VMs' IDs.
    hosts: BTreeMap<String, Arc<Machine>>,
    made: usize,
}

pub struct Hypervisor {
    /// It is never booted, and stands for AWS.
    main: Arc<Machine>,
    state: Mutex<State>,
    /// The CA that the cluster will have later, in PEM.
    pub next_ca: String,
}

impl Hypervisor {
    pub fn new(main: Arc<Machine>) -> Self {
        Self {
            main,
            state: Mutex::default(),
            next_ca: String::new(),
        }
    }

    /// That of the VM with this path.
    pub fn host(&self, path: &str) -> Arc<Machine> {
        let id = govc(&format!("ls -i {path}"));
        self.state.lock().unwrap().hosts[id.split_whitespace().next().unwrap()].clone()
    }

    pub fn hosts(&self) -> Vec<Arc<Machine>> {
        self.state.lock().unwrap().hosts.values().cloned().collect()
    }

    /// The VM stops for good, and its Node shows that.
    pub fn kill(&self, path: &str) {
        let host = self.host(path);
        let node = host.world().kubelet.as_ref().unwrap().node.name.clone();
        host.world().power_off();
        self.state
            .lock()
            .unwrap()
            .hosts
            .retain(|_, other| !Arc::ptr_eq(other, &host));
        govc(&format!("vm.power -off {path}"));
        crate::programs::run(&format!(
            r#"kubectl patch node {node} --subresource status -p '{{"status":{{"conditions":[{{"type":"Ready","status":"Unknown"}}]}}}}'"#
        ));
    }

    /// Takes note of a request that vcsim has carried out.
    pub fn follow(&self, method: &str, body: &str) {
        let vm = format!(
            "VirtualMachine:{}",
            captured("<_this[^>]*>(.*?)<", body).unwrap()
        );
        let mut state = self.state.lock().unwrap();
        match method {
            "CloneVM_Task" => {
                _ = state.templates.insert(
                    captured("<name>(.*?)<", body).unwrap(),
                    property(&vm, "name").as_str().unwrap().into(),
                )
            }
            "PowerOnVM_Task" => self.power_on(&mut state, &vm),
            "PowerOffVM_Task" | "ShutdownGuest" => state
                .hosts
                .get(&vm)
                .into_iter()
                .for_each(|host| host.world().power_off()),
            "ResetVM_Task" => state.hosts[&vm].reboot(),
            "Destroy_Task" => _ = state.hosts.remove(&vm),
            _ => {}
        }
    }

    fn power_on(&self, state: &mut State, vm: &str) {
        let config = property(vm, "config");
        let host = if let Some(host) = state.hosts.get(vm) {
            host.reboot();
            host.clone()
        } else {
            let template = state.templates[property(vm, "name").as_str().unwrap()].clone();
            if template == BROKEN {
                return;
            }
            state.made += 1;
            let (host, activations) = (
                Arc::new(self.main.neighbour()),
                self.main.world().cloud.activations.clone(),
            );
            let mut world = host.world();
            (
                world.store.os.variant,
                world.store.os.version,
                world.bios_uuid,
            ) = (
                template,
                "1.52.0".into(),
                config["Uuid"].as_str().unwrap().into(),
            );
            (world.cloud.activations, world.cloud.first_serial) = (activations, state.made * 1000);
            world.images = self.main.world().images.clone();
            drop(world);
            assert_eq!(
                option(&config, "guestinfo.userdata.encoding"),
                "gzip+base64"
            );
            host.boot(&gunzip(
                &unbase64(&option(&config, "guestinfo.userdata")).unwrap(),
            ));
            let both = [&host, &self.main].map(Arc::downgrade);
            std::thread::spawn(move || share_with_aws(both));
            state.hosts.insert(vm.into(), host.clone());
            host
        };
        let cloud = &self.main.world().cloud;
        let (client, host) = (
            Client::new(
                &cloud.cluster_url,
                &(cloud.cluster_certificate.clone() + &self.next_ca),
            ),
            Arc::downgrade(&host),
        );
        std::thread::spawn(move || {
            let registered = poll(|| {
                let host = host.upgrade()?;
                let world = host.world();
                world
                    .kubelet
                    .as_ref()
                    .filter(|_| world.kubelet_works())
                    .map(|kubelet| kubelet.node.clone())
            });
            let Some(node) = registered else { return };
            // A VM that starts again may have its Node already.
            register(&client, &node);
            renew_lease(&client, &node.name, &host);
        });
    }
}

/// Each machine simulates its own control container, whose registration and sessions AWS must know.
fn share_with_aws([machine, main]: [Weak<Machine>; 2]) {
    let mut is_registered = false;
    while let Some((machine, main)) = machine.upgrade().zip(main.upgrade()) {
        let world = machine.world();
        let (session, instances) = (
            world.cloud.sessions.last().cloned(),
            world.cloud.instances.clone(),
        );
        drop(world);
        let mut aws = main.world();
        if !is_registered {
            is_registered = !instances.is_empty();
            aws.cloud.instances.extend(instances);
        }
        if let Some(new) = session.filter(|session| !aws.cloud.sessions.contains(session)) {
            aws.cloud.sessions.push(new);
        }
        drop(aws);
        drop((machine, main));
        std::thread::sleep(Duration::from_millis(100));
    }
}
