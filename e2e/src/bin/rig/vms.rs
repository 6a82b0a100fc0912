//! Simulated machines that share one real cluster, and one AWS.

use crate::control_plane::ControlPlane;
use crate::programs::work;
use crate::site::stand_in_for_kubelet;
use hybrid_e2e::sim::{ImageFault, Machine};
use hybrid_e2e::tls::Client;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub struct Vms {
    pub plane: ControlPlane,
    /// By their fleet names.
    pub machines: BTreeMap<String, Arc<Machine>>,
    /// What each machine finds in the registry.
    pub images: BTreeMap<String, ImageFault>,
    /// Every CA that the cluster will have, in PEM.
    pub authorities: String,
    made: usize,
}

impl Vms {
    pub fn new(plane: ControlPlane, authorities: String) -> Self {
        Self {
            plane,
            machines: BTreeMap::new(),
            images: BTreeMap::new(),
            authorities,
            made: 0,
        }
    }

    /// Boots these from what `render` wrote. The very first has the real kubelet.
    pub fn create(&mut self, names: &[String], variant: &str, version: &str) {
        let main = self.plane.machine.clone();
        // A few at a time, as in vSphere, and since they all share this machine's cores.
        for batch in names.chunks(8) {
            for name in batch {
                let machine = if self.made == 0 {
                    main.clone()
                } else {
                    main.neighbour().into()
                };
                let activations = main.world().cloud.activations.clone();
                let mut world = machine.world();
                (world.store.os.variant, world.store.os.version) = (variant.into(), version.into());
                (world.cloud.activations, world.images) = (activations, self.images.clone());
                world.cloud.first_serial = self.made * 1000;
                drop(world);
                if self.made > 0 {
                    let both = [&machine, &main].map(Arc::downgrade);
                    std::thread::spawn(move || share_with_aws(both));
                }
                machine.boot(
                    &std::fs::read_to_string(work(&format!("rendered/nodes/{name}.toml"))).unwrap(),
                );
                self.machines.insert(name.clone(), machine);
                self.made += 1;
            }
            for machine in batch.iter().map(|name| &self.machines[name]) {
                let node = machine.joined();
                if !Arc::ptr_eq(machine, &main) {
                    let url = main.world().cloud.cluster_url.clone();
                    stand_in_for_kubelet(Client::new(&url, &self.authorities), machine, &node);
                }
            }
        }
    }
}

/// Each machine simulates its own control container, whose registration and sessions AWS must know.
pub fn share_with_aws([machine, main]: [Weak<Machine>; 2]) {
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
