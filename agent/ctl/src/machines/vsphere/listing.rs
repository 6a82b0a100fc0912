//! Reads VMs.

use super::session::{Fault, Object, Session, property_spec};
use super::xml::{Xml, leaf, table};
use hybrid_fleet::machine::mark::{self, Mark};
use hybrid_fleet::machine::vm::{Disk, Power, Vm};
use std::collections::BTreeMap;

pub const VM: &str = "VirtualMachine";
const HOST: &str = "HostSystem";
pub const DEVICES: &str = "config.hardware.device";
const PROPERTIES: [&str; 12] = [
    "name",
    "config.instanceUuid",
    "config.uuid",
    "config.template",
    "config.extraConfig",
    "config.hardware.numCPU",
    "config.hardware.memoryMB",
    DEVICES,
    "runtime.powerState",
    "runtime.connectionState",
    "runtime.host",
    "guest.ipAddress",
];

/// In the order of their keys, which is that of the guest.
pub fn devices(object: &Object) -> Vec<&Xml> {
    let mut all = Vec::from_iter(
        object
            .properties
            .get(DEVICES)
            .into_iter()
            .flat_map(|list| &list.children),
    );
    all.sort_by_key(|device| {
        device
            .text_at(&["key"])
            .and_then(|key| key.parse::<i64>().ok())
    });
    all
}

pub fn is_card(device: &Xml) -> bool {
    device
        .at(&["addressType"])
        .or(device.at(&["macAddress"]))
        .is_some()
}

pub fn disk(device: &Xml) -> Option<Disk> {
    let file = device
        .text_at(&["backing", "fileName"])
        .unwrap_or("a disk with no file");
    device.is("VirtualDisk").then(|| Disk {
        id: device.text_at(&["backing", "uuid"]).unwrap_or(file).into(),
        file: file.into(),
        kib: device
            .text_at(&["capacityInKB"])
            .and_then(|kib| kib.parse().ok())
            .unwrap_or_default(),
        is_volume: device.text_at(&["vDiskId", "id"]).is_some(),
    })
}

/// Its `host` is still the ID of that.
fn vm(server: &str, object: &Object) -> Vm {
    let text = |path| object.properties.get(path).map_or("", |value| &*value.text);
    let options = object
        .properties
        .get("config.extraConfig")
        .into_iter()
        .flat_map(|list| &list.children);
    // The last entry for a key counts.
    let mark = options
        .rev()
        .find(|option| option.text_at(&["key"]) == Some(mark::KEY));
    let devices = devices(object);
    Vm {
        server: server.into(),
        id: object.reference.text.clone(),
        name: percent_encoding::percent_decode_str(text("name"))
            .decode_utf8_lossy()
            .into(),
        uuid: text("config.instanceUuid").to_lowercase(),
        bios_uuid: text("config.uuid").to_lowercase(),
        is_template: text("config.template") == "true",
        power: match (text("runtime.connectionState"), text("runtime.powerState")) {
            ("connected", "poweredOn") => Power::On,
            ("connected", "poweredOff") => Power::Off,
            ("connected", "suspended") => Power::Suspended,
            _ => Power::Unknown,
        },
        host: Some(text("runtime.host").into()),
        address: Some(text("guest.ipAddress"))
            .filter(|address| !address.is_empty())
            .map(Into::into),
        mark: mark.and_then(|option| Mark::read(option.text_at(&["value"])?)),
        cpus: text("config.hardware.numCPU").parse().unwrap_or_default(),
        memory_mib: text("config.hardware.memoryMB").parse().unwrap_or_default(),
        disks: devices.iter().filter_map(|device| disk(device)).collect(),
        macs: devices
            .iter()
            .filter_map(|device| device.text_at(&["macAddress"]))
            .map(str::to_lowercase)
            .collect(),
    }
}

fn traversal(kind: &str, path: &str) -> Xml {
    table(
        "selectSet",
        [leaf("type", kind), leaf("path", path), leaf("skip", false)],
    )
    .of_kind("TraversalSpec")
}

/// The VMs that `start` leads to, each with its host's name.
async fn collect(
    session: &Session,
    ticket: &super::session::Ticket,
    start: Xml,
) -> Result<Vec<Vm>, Fault> {
    let (mut vms, mut hosts) = (Vec::new(), BTreeMap::new());
    let spec = vec![
        property_spec(VM, &PROPERTIES),
        property_spec(HOST, &["name"]),
        start,
    ];
    session
        .retrieve(ticket, spec, |mut object| {
            match object.reference.target.as_deref() {
                Some(HOST) => hosts.extend(
                    object
                        .properties
                        .remove("name")
                        .map(|name| (object.reference.text, name.text)),
                ),
                _ => vms.push(vm(&session.server, &object)),
            }
        })
        .await?;
    vms.iter_mut()
        .for_each(|vm| vm.host = vm.host.as_ref().and_then(|id| hosts.get(id)).cloned());
    Ok(vms)
}

/// Wherever they are, so that a VM which someone has moved is not made again.
pub async fn all(session: &Session) -> Result<Vec<Vm>, Fault> {
    match all_at_once(session).await {
        // A VM was deleted meanwhile, or the view has ended with its login.
        Err(fault) if fault.is("ManagedObjectNotFound") => all_at_once(session).await,
        result => result,
    }
}

async fn all_at_once(session: &Session) -> Result<Vec<Vm>, Fault> {
    session
        .logged_in(async |ticket| {
            let arguments = [
                ticket.service("rootFolder").named("container"),
                leaf("type", VM),
                leaf("type", HOST),
                leaf("recursive", true),
            ];
            let view = session
                .call_with(
                    ticket,
                    "CreateContainerView",
                    &ticket.service("viewManager"),
                    &arguments,
                )
                .await?
                .unwrap_or_default();
            collect(
                session,
                ticket,
                table(
                    "objectSet",
                    [
                        view.named("obj"),
                        leaf("skip", true),
                        traversal("ContainerView", "view"),
                    ],
                ),
            )
            .await
        })
        .await
}

pub async fn one(session: &Session, reference: &Xml) -> Result<Vm, Fault> {
    let start = table(
        "objectSet",
        [
            reference.named("obj"),
            leaf("skip", false),
            traversal(VM, "runtime.host"),
        ],
    );
    let mut vms = session
        .logged_in(async |ticket| collect(session, ticket, start.clone()).await)
        .await?;
    vms.pop().ok_or(Fault {
        kind: None,
        text: format!("vCenter does not show {}", reference.text),
    })
}
