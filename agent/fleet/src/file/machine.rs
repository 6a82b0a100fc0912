//! `machine`: how `apply` makes a node's VM.

use super::sources::{Secrets, Sources};
use super::{Fleet, Member, network, secrets};
use hybrid_core::bottlerocket::netdog::mac_address;
use hybrid_core::document::tree::Element;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::names::made_of;
use hybrid_core::secret::Secret;
use serde::{Deserialize, Serialize};
use url::Url;

pub const SSM: [&str; 2] = ["hybrid", "ssm"];
const LOGIN_KEYS: [&str; 3] = ["username", "password", "passwordFile"];
const PLACEMENT_KEYS: [&str; 8] = [
    "server",
    "caFile",
    "datacenter",
    "folder",
    "resourcePool",
    "datastore",
    "networks",
    "template",
];
/// vSphere's limit.
const MOST_CARDS: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub driver: Driver,
    pub size: Size,
    /// The IAM role for which each VM gets an activation of its own.
    pub ssm_role: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Driver {
    Vsphere(Placement),
    /// A program and its first arguments.
    Command(Vec<String>),
}

/// Where in vCenter a VM is made. The paths are relative to the datacenter's folder for their kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    /// A host, with its port unless that is 443.
    pub server: String,
    pub datacenter: String,
    pub folder: String,
    pub resource_pool: String,
    pub datastore: String,
    pub template: String,
    /// One for each card.
    pub networks: Vec<String>,
    /// For each card, the address by which `network.interfaces` names it.
    pub macs: Vec<Option<String>>,
}

/// What is left out stays as the template has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub cpus: Option<u64>,
    #[serde(rename = "memoryGiB")]
    pub memory_gib: Option<u64>,
    #[serde(rename = "diskGiB")]
    pub disk_gib: Option<u64>,
}

/// What it takes to talk to a vCenter.
pub struct Login {
    pub username: String,
    pub password: Secret,
    /// As PEM. `None` for those that this machine trusts.
    pub authorities: Option<String>,
}

impl Size {
    /// A line for each value that this gives, and that `old` does not have.
    pub fn changes_since(self, old: Self) -> Vec<String> {
        let values = [
            ("cpus", old.cpus, self.cpus),
            ("memoryGiB", old.memory_gib, self.memory_gib),
            ("diskGiB", old.disk_gib, self.disk_gib),
        ];
        let line = |(key, old, new): (_, Option<u64>, Option<u64>)| {
            let new = new.filter(|new| Some(*new) != old)?;
            Some(needs_new_vm(
                key,
                &old.map_or("another".into(), |old| old.to_string()),
                &new.to_string(),
            ))
        };
        values.into_iter().filter_map(line).collect()
    }
}

fn needs_new_vm(key: &str, old: &str, new: &str) -> String {
    format!("machine.{key}: {old} -> {new} (needs a new VM)")
}

impl Placement {
    /// A line for each difference that a running VM cannot be left with.
    pub fn changes_since(&self, server: &str, networks: &[String]) -> Vec<String> {
        let of_server =
            (server != self.server).then(|| needs_new_vm("vsphere.server", server, &self.server));
        let of_networks = (networks != self.networks).then(|| {
            needs_new_vm(
                "vsphere.networks",
                &networks.join(", "),
                &self.networks.join(", "),
            )
        });
        of_server.into_iter().chain(of_networks).collect()
    }

    fn read(
        given: &Element,
        layer: &Element,
        sources: &Sources,
        findings: &mut Findings,
    ) -> Option<Self> {
        given.allow_keys(&[&PLACEMENT_KEYS[..], &LOGIN_KEYS].concat(), findings);
        given
            .get("caFile")
            .map(|name| sources.bundle(name, findings));
        let server = findings.keep(given.require("server").and_then(server));
        let [datacenter, folder, resource_pool, datastore, template] = [
            "datacenter",
            "folder",
            "resourcePool",
            "datastore",
            "template",
        ]
        .map(|key| findings.keep(given.require(key).and_then(path)));
        let list = findings.keep(given.require("networks"))?;
        let networks = Vec::from_iter(list.items(findings).iter().map(path));
        if !(1..=MOST_CARDS).contains(&networks.len()) {
            findings.error(list.expected("a list of 1 to 10 networks, one for each card"));
        }
        let networks: Vec<_> = findings.keep(networks.into_iter().collect())?;
        Some(Self {
            macs: findings.keep(macs(layer, networks.len()))?,
            server: server?,
            datacenter: datacenter?,
            folder: folder?,
            resource_pool: resource_pool?,
            datastore: datastore?,
            template: template?,
            networks,
        })
    }
}

/// As people type it, or as `GOVC_URL` has it.
fn server(given: &Element) -> Result<String, Finding> {
    given.parsed(
        "vCenter's host name, with no login in it; only HTTPS is spoken",
        |text| {
            let url = Url::parse(&if text.contains("://") {
                text.into()
            } else {
                format!("https://{text}")
            })
            .ok()?;
            let is_plain = url.scheme() == "https"
                && !url.authority().contains('@')
                && ["", "/sdk", "/ui"].contains(&url.path().trim_end_matches('/'));
            is_plain.then(|| url.authority().into())
        },
    )
}

fn path(given: &Element) -> Result<String, Finding> {
    given.parsed(
        "a name in vCenter, or a path of names with / between them",
        |text| {
            let path = text.trim_matches('/');
            (!path.contains(char::is_control) && path.split('/').all(|name| !name.is_empty()))
                .then(|| path.into())
        },
    )
}

/// The interfaces that are named by a MAC address take the cards that none names as `ethN`, in their order.
fn macs(layer: &Element, cards: usize) -> Result<Vec<Option<String>>, Finding> {
    let Some(interfaces) = layer.at(&["network", "interfaces"]) else {
        return Ok(vec![None; cards]);
    };
    let names = interfaces
        .entries(&mut Findings::default())
        .iter()
        .map(|(name, _)| name);
    let mut given = names
        .clone()
        .filter_map(|name| mac_address(&network::respelt(name)));
    let macs = (0..cards).map(|card| {
        interfaces
            .get(&format!("eth{card}"))
            .is_none()
            .then(|| given.next())
            .flatten()
    });
    let macs = Vec::from_iter(macs);
    let lacks_card = |name: &&String| {
        name.strip_prefix("eth")
            .and_then(|card| card.parse().ok())
            .is_some_and(|card: usize| card >= cards)
    };
    let refuse = |cause: String, remedy| Err(Code::BadNetwork.at(&interfaces.place, cause, remedy));
    if let Some(name) = given.next().or(names.clone().find(lacks_card).cloned()) {
        return refuse(
            format!("the VM would have no card for {name}"),
            "list a network for each card in machine.vsphere.networks",
        );
    }
    match macs.iter().flatten().find(|mac| !can_be_given(mac)) {
        Some(mac) => refuse(
            format!("vCenter lets nobody choose the address {mac}"),
            "call the card eth0, or give one from 00:50:56:00:00:00 to 00:50:56:3f:ff:ff",
        ),
        None => Ok(macs),
    }
}

/// Whether vCenter lets a client give a card this MAC address.
pub fn can_be_given(mac: &str) -> bool {
    mac.strip_prefix("00:50:56:")
        .is_some_and(|rest| rest < "40")
}

fn refuse_variables_in_command(machine: &Element) -> Result<(), Finding> {
    let cause = "a value from a variable counts as a secret, and a command's arguments are shown";
    match machine.get("command") {
        Some(command) if secrets::names_a_variable(command, &|_| true) => Err(Code::BadValue.at(
            &command.place,
            cause,
            "have the program read the variable itself",
        )),
        _ => Ok(()),
    }
}

impl Machine {
    /// From a node's merged layer. `None` if it has no `machine`.
    pub(super) fn read(
        layer: &Element,
        is_fleet_named: bool,
        sources: &Sources,
        findings: &mut Findings,
    ) -> Option<Self> {
        let ssm_role = ssm_role(layer, sources, findings);
        let mut given = layer.get("machine")?.clone();
        if !is_fleet_named {
            let cause = "each VM is marked with its fleet's name, and this file has none";
            findings.error(Code::MissingKey.at(
                &given.place,
                cause,
                "add `name` at the top of the file",
            ));
        }
        for key in LOGIN_KEYS {
            given.get_mut("vsphere").map(|vsphere| vsphere.take(key));
        }
        findings.keep(refuse_variables_in_command(&given))?;
        secrets::resolve(&mut given, sources, Secrets::Required, false, findings);
        given.allow_keys(
            &["command", "cpus", "diskGiB", "memoryGiB", "vsphere"],
            findings,
        );
        let [cpus, memory_gib, disk_gib] = [
            ("cpus", 768),
            ("memoryGiB", 24 << 10),
            ("diskGiB", 62 << 10),
        ]
        .map(|(key, most)| {
            let read = |text: &str| {
                text.parse()
                    .ok()
                    .filter(|number| (1..=most).contains(number))
            };
            findings.keep(given.get(key)?.parsed(
                &format!("a whole number from 1 to {most}, with no unit"),
                read,
            ))
        });
        let driver = match (given.get("vsphere"), given.get("command")) {
            (Some(vsphere), None) => {
                Driver::Vsphere(Placement::read(vsphere, layer, sources, findings)?)
            }
            (None, Some(command)) => Driver::Command(words(command, findings)?),
            _ => {
                let cause = "a node's layers must give exactly one of `vsphere` and `command` here";
                return findings.keep(Err(Code::BadValue.at(
                    &given.place,
                    cause,
                    "give it in the layer of each site",
                )));
            }
        };
        Some(Self {
            driver,
            size: Size {
                cpus,
                memory_gib,
                disk_gib,
            },
            ssm_role,
        })
    }

    pub fn placement(&self) -> Option<&Placement> {
        match &self.driver {
            Driver::Vsphere(placement) => Some(placement),
            Driver::Command(_) => None,
        }
    }

    /// How this differs from what an older fleet file says.
    pub fn changes_since(&self, older: &Self) -> Vec<String> {
        let mut lines = self.size.changes_since(older.size);
        if let Some((new, old)) = self.placement().zip(older.placement()) {
            lines.extend(new.changes_since(&old.server, &old.networks));
        }
        lines
    }
}

fn words(command: &Element, findings: &mut Findings) -> Option<Vec<String>> {
    let words: Result<Vec<_>, _> = command
        .items(findings)
        .iter()
        .map(|word| word.text().map(String::from))
        .collect();
    let words = findings.keep(words)?;
    let is_whole = words.first().is_some_and(|program| !program.is_empty());
    findings.keep(is_whole.then_some(words).ok_or_else(|| {
        command.expected("a list of a program and its arguments, such as [./vm.sh]")
    }))
}

fn ssm_role(layer: &Element, sources: &Sources, findings: &mut Findings) -> Option<String> {
    let mut ssm = layer
        .at(&SSM)
        .filter(|ssm| ssm.get("role").is_some())?
        .clone();
    secrets::require(&mut ssm, "role", sources, findings);
    let role = ssm.take("role")?;
    if !ssm.is_empty() {
        let remedy = "keep `role`, or the activation; move the other to the layers that need it";
        findings.error(Code::BadValue.at(
            &ssm.place,
            "this has a role, and other keys too",
            remedy,
        ));
    } else if layer.get("machine").is_none() {
        let remedy = "add `machine`, or give an activation in its place";
        findings.error(Code::BadValue.at(
            &role.place,
            "only a VM that `apply` makes can get an activation of its own",
            remedy,
        ));
    }
    findings.keep(
        role.parsed("the name or ARN of the nodes' IAM role", |text| {
            let name = hybrid_core::names::role_name(text);
            made_of(name, "_+=,.@/-", 1..=64).then(|| name.into())
        }),
    )
}

impl Fleet<'_> {
    /// For the vCenter of this member. `None` if the login is not at hand, which is an error if secrets are required.
    pub fn login(
        &self,
        member: &Member,
        secrets: Secrets,
        findings: &mut Findings,
    ) -> Option<Login> {
        let (pool, layer) = self.layer_of(member)?;
        let vsphere = layer.at(&["machine", "vsphere"])?;
        let login = vsphere.map(
            LOGIN_KEYS
                .into_iter()
                .chain(["caFile"])
                .filter_map(|key| Some((key, vsphere.get(key)?.clone()))),
        );
        let mut table = layer.map([("vsphere", login)]);
        let absent = secrets::resolve(
            &mut table,
            &self.sources,
            secrets,
            pool.shared.is_encrypted,
            findings,
        );
        let given = table.get("vsphere").filter(|_| absent.names.is_empty())?;
        let [username, password] = [("username", "GOVC_USERNAME"), ("password", "GOVC_PASSWORD")]
            .map(|(key, variable)| {
                let value = match given.get(key) {
                    Some(value) => findings.keep(value.text().map(String::from)),
                    None => self.sources.variable(variable),
                };
                if value.is_none() && secrets == Secrets::Required {
                    let remedy = format!("export {variable}, or give `{key}` here");
                    findings.error(Code::UnresolvedSecret.at(
                        &vsphere.place,
                        format!("vCenter's {key} is not at hand"),
                        remedy,
                    ));
                }
                value
            });
        Some(Login {
            username: username?,
            password: Secret::new(password?),
            authorities: given
                .get("caFile")
                .and_then(|name| self.sources.bundle(name, findings)),
        })
    }
}
