//! The vSphere driver.

mod listing;
mod session;
mod xml;

use crate::render::guestinfo::ENCODING;
use hybrid_fleet::file::{Login, Placement};
use hybrid_fleet::machine::mark::{self, Mark, Stage};
use hybrid_fleet::machine::vm::Vm;
use hybrid_fleet::rollout::{Answer, Configuration, Failure, VmCall};
use listing::{DEVICES, VM};
use session::{Fault, Session};
use xml::{Xml, leaf, reference, table};

const USER_DATA: &str = "guestinfo.userdata";
const USER_DATA_ENCODING: &str = "guestinfo.userdata.encoding";

pub struct Vcenter(Session);

/// An empty value deletes the key.
fn option(key: &str, value: &str) -> Xml {
    table(
        "extraConfig",
        [leaf("key", key), leaf("value", value).of_kind("xsd:string")],
    )
    .of_kind("OptionValue")
}

fn marking(mark: &Mark) -> Xml {
    let erased = [USER_DATA, USER_DATA_ENCODING]
        .into_iter()
        .filter(|_| mark.stage == Stage::Joined)
        .map(|key| option(key, ""));
    table("spec", erased.chain([option(mark::KEY, &mark.text())]))
}

fn device_change(operation: &str, device: &Xml) -> Xml {
    table(
        "deviceChange",
        [leaf("operation", operation), device.named("device")],
    )
    .of_kind("VirtualDeviceConfigSpec")
}

fn grown(disk: &Xml, gib: u64) -> Xml {
    let mut disk = disk.clone();
    for child in &mut disk.children {
        match &*child.name {
            "capacityInKB" => child.text = (gib << 20).to_string(),
            "capacityInBytes" => child.text = (gib << 30).to_string(),
            _ => {}
        }
    }
    disk
}

fn card(number: usize, backing: Xml, mac: &str) -> Xml {
    let connectable = table(
        "connectable",
        [
            leaf("startConnected", true),
            leaf("allowGuestControl", true),
            leaf("connected", false),
        ],
    );
    // A new device has a negative key.
    let key = leaf("key", format!("-{}", 100 + number));
    table(
        "device",
        [
            key,
            backing,
            connectable,
            leaf("addressType", "manual"),
            leaf("macAddress", mac),
        ],
    )
    .of_kind("VirtualVmxnet3")
}

impl Vcenter {
    pub fn new(server: &str, login: Login) -> reqwest::Result<Self> {
        Session::new(server, login).map(Self)
    }

    pub async fn list(&self) -> Result<Vec<Vm>, Failure> {
        Ok(listing::all(&self.0).await?)
    }

    pub async fn log_out(&self) {
        self.0.log_out().await;
    }

    pub async fn carry_out(&self, call: VmCall) -> Result<Answer, Failure> {
        let task = async |vm: &Vm, method, arguments: &[Xml]| {
            self.0
                .run_task(method, &reference(VM, &vm.id), arguments)
                .await
        };
        match call {
            VmCall::ReadTemplate(placement) => {
                return Ok(self
                    .read(self.find(&placement, "vm", &placement.template).await?)
                    .await?);
            }
            VmCall::Find(uuid) => {
                let arguments = [
                    leaf("uuid", uuid),
                    leaf("vmSearch", true),
                    leaf("instanceUuid", true),
                ];
                return Ok(self
                    .read(self.0.search("FindByUuid", &arguments).await?)
                    .await?);
            }
            VmCall::Clone(placement, name, mark) => {
                self.clone_template(&placement, &name, &mark).await?
            }
            VmCall::Configure(vm, configuration) => {
                let outcome = task(
                    &vm,
                    "ReconfigVM_Task",
                    &[self.spec(&vm, &configuration).await?],
                )
                .await;
                outcome.map_err(|fault| Fault {
                    text: fault.text.replace(configuration.guestinfo.expose(), "***"),
                    ..fault
                })?;
            }
            VmCall::Mark(vm, mark) => task(&vm, "ReconfigVM_Task", &[marking(&mark)]).await?,
            VmCall::PowerOn(vm) => task(&vm, "PowerOnVM_Task", &[]).await?,
            VmCall::ShutDown(vm) => {
                _ = self
                    .0
                    .call("ShutdownGuest", &reference(VM, &vm.id), &[])
                    .await?
            }
            VmCall::PowerOff(vm) => task(&vm, "PowerOffVM_Task", &[]).await?,
            VmCall::Reset(vm) => task(&vm, "ResetVM_Task", &[]).await?,
            VmCall::Rename(vm, name) => task(&vm, "Rename_Task", &[leaf("newName", name)]).await?,
            VmCall::Destroy(vm) => task(&vm, "Destroy_Task", &[]).await?,
        }
        Ok(Answer::Done)
    }

    async fn read(&self, found: Option<Xml>) -> Result<Answer, Fault> {
        Ok(Answer::Vm(
            match found.filter(|found| found.target.as_deref() == Some(VM)) {
                Some(vm) => Some(listing::one(&self.0, &vm).await?.into()),
                None => None,
            },
        ))
    }

    /// `kind` is one of the datacenter's four folders.
    async fn find(
        &self,
        placement: &Placement,
        kind: &str,
        path: &str,
    ) -> Result<Option<Xml>, Fault> {
        let path = format!("{}/{kind}/{path}", placement.datacenter);
        self.0
            .search(
                "FindByInventoryPath",
                &[leaf("inventoryPath", path.trim_end_matches('/'))],
            )
            .await
    }

    /// `key` is the fleet file's, and `types` are those that the object may have.
    async fn require(
        &self,
        placement: &Placement,
        (kind, path): (&str, &str),
        key: &str,
        types: &[&str],
    ) -> Result<Xml, Fault> {
        let found = self.find(placement, kind, path).await?.filter(|found| {
            found
                .target
                .as_deref()
                .is_some_and(|found| types.contains(&found))
        });
        found.ok_or_else(|| {
            Fault::of_ours(format!(
                "vCenter has no {} at /{}/{kind}/{path}; correct machine.vsphere.{key}",
                types[0], placement.datacenter
            ))
        })
    }

    /// Makes whatever part of it is missing.
    async fn folder(&self, placement: &Placement) -> Result<Xml, Fault> {
        let (mut folder, mut path) = (
            self.require(placement, ("vm", ""), "datacenter", &["Folder"])
                .await?,
            String::new(),
        );
        for name in placement.folder.split('/') {
            path = format!("{path}{name}/");
            folder = match self.find(placement, "vm", &path).await? {
                Some(found) => found,
                None => self
                    .0
                    .call("CreateFolder", &folder, &[leaf("name", name)])
                    .await?
                    .unwrap_or_default(),
            };
        }
        Ok(folder)
    }

    async fn clone_template(
        &self,
        placement: &Placement,
        name: &str,
        mark: &Mark,
    ) -> Result<(), Fault> {
        let template = self
            .require(placement, ("vm", &placement.template), "template", &[VM])
            .await?;
        let datastore = self
            .require(
                placement,
                ("datastore", &placement.datastore),
                "datastore",
                &["Datastore"],
            )
            .await?;
        let pool = self
            .require(
                placement,
                ("host", &placement.resource_pool),
                "resourcePool",
                &["ResourcePool"],
            )
            .await?;
        let spec = [
            table(
                "location",
                [datastore.named("datastore"), pool.named("pool")],
            ),
            leaf("template", false),
            table(
                "config",
                [
                    leaf("instanceUuid", &mark.uuid),
                    option(mark::KEY, &mark.text()),
                ],
            ),
            leaf("powerOn", false),
        ];
        let arguments = [
            self.folder(placement).await?.named("folder"),
            leaf("name", name),
            table("spec", spec),
        ];
        self.0.run_task("CloneVM_Task", &template, &arguments).await
    }

    async fn backing(&self, placement: &Placement, path: &str) -> Result<Xml, Fault> {
        let network = self
            .require(
                placement,
                ("network", path),
                "networks",
                &["Network", "DistributedVirtualPortgroup"],
            )
            .await?;
        if network.target.as_deref() == Some("Network") {
            let name = leaf("deviceName", path.rsplit('/').next().unwrap_or(path));
            return Ok(table("backing", [name]).of_kind("VirtualEthernetCardNetworkBackingInfo"));
        }
        let mut group = self
            .0
            .read(&network, &["key", "config.distributedVirtualSwitch"])
            .await?
            .properties;
        let [key, switch] = ["key", "config.distributedVirtualSwitch"]
            .map(|path| group.remove(path).unwrap_or_default());
        let uuid = self
            .0
            .read(&switch, &["uuid"])
            .await?
            .properties
            .remove("uuid")
            .unwrap_or_default();
        let port = table(
            "port",
            [
                leaf("switchUuid", uuid.text),
                leaf("portgroupKey", key.text),
            ],
        );
        Ok(
            table("backing", [port])
                .of_kind("VirtualEthernetCardDistributedVirtualPortBackingInfo"),
        )
    }

    async fn spec(
        &self,
        vm: &Vm,
        Configuration {
            placement,
            size,
            macs,
            guestinfo,
            mark,
        }: &Configuration,
    ) -> Result<Xml, Fault> {
        let mut spec = vec![leaf(
            "annotation",
            format!(
                "The node {} of the fleet {}. hybridctl replaces and deletes this VM.",
                mark.node, mark.owner.fleet
            ),
        )];
        spec.extend(size.cpus.map(|cpus| leaf("numCPUs", cpus)));
        spec.extend(size.memory_gib.map(|gib| leaf("memoryMB", gib << 10)));
        let object = self.0.read(&reference(VM, &vm.id), &[DEVICES]).await?;
        let growth = vm
            .data_disk()
            .zip(size.disk_gib)
            .filter(|(disk, gib)| disk.kib != gib << 20);
        for device in listing::devices(&object) {
            if listing::is_card(device) {
                spec.push(device_change("remove", device));
            } else if let Some((_, gib)) = growth
                .filter(|(data, _)| listing::disk(device).is_some_and(|disk| disk.id == data.id))
            {
                spec.push(device_change("edit", &grown(device, gib)));
            }
        }
        for (number, (network, mac)) in placement.networks.iter().zip(macs).enumerate() {
            spec.push(device_change(
                "add",
                &card(number, self.backing(placement, network).await?, mac),
            ));
        }
        // vSphere's CSI driver finds its volumes by their UUIDs.
        let options = [
            ("disk.enableUUID", "TRUE"),
            (USER_DATA, guestinfo.expose()),
            (USER_DATA_ENCODING, ENCODING),
            (mark::KEY, &mark.text()),
        ];
        spec.extend(options.map(|(key, value)| option(key, value)));
        Ok(table("spec", spec))
    }
}
