//! The drivers, which make and destroy VMs as they are told.

pub mod admission;
mod command;
mod vsphere;

use crate::Invalid;
use crate::fleet::LocalInputs;
use anyhow::anyhow;
use hybrid_core::finding::Findings;
use hybrid_fleet::file::{Fleet, Member, Need, Secrets, Selection};
use hybrid_fleet::machine::vm::Vm;
use hybrid_fleet::rollout::{Answer, DriverCall, Failure};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use vsphere::Vcenter;

pub struct Drivers {
    /// Those of the selected nodes, by their addresses. `None` if the login is not at hand.
    vcenters: BTreeMap<String, Option<Vcenter>>,
    runner: command::Runner,
}

impl Drivers {
    /// It calls nobody yet. `folder` is the fleet file's.
    pub fn new<'a>(
        fleet: &Fleet,
        members: impl IntoIterator<Item = &'a Member>,
        secrets: Secrets,
        folder: PathBuf,
    ) -> anyhow::Result<Self> {
        let (mut vcenters, mut findings) = (BTreeMap::new(), Findings::default());
        for member in members.into_iter().filter(|member| member.is_selected) {
            if let Some(placement) = member
                .placement()
                .filter(|placement| !vcenters.contains_key(&placement.server))
            {
                let vcenter = fleet
                    .login(member, secrets, &mut findings)
                    .map(|login| Vcenter::new(&placement.server, login));
                vcenters.insert(placement.server.clone(), vcenter.transpose()?);
            }
        }
        Invalid::unless_sound(findings)?;
        Ok(Self {
            vcenters,
            runner: command::Runner::new(folder),
        })
    }

    /// Every VM, or an error. `None` if a login is not at hand.
    pub async fn list(&self) -> anyhow::Result<Option<Vec<Vm>>> {
        let mut all = Vec::new();
        for vcenter in self.vcenters.values() {
            let Some(vcenter) = vcenter else {
                return Ok(None);
            };
            all.extend(
                vcenter
                    .list()
                    .await
                    .map_err(|failure| anyhow!("the VMs cannot be listed: {}", failure.text))?,
            );
        }
        Ok(Some(all))
    }

    pub async fn carry_out(&self, call: DriverCall) -> Result<Answer, Failure> {
        match call {
            DriverCall::Command(words, input) => {
                self.runner.run(&words, &input).await.map(|()| Answer::Done)
            }
            DriverCall::Vsphere(server, call) => match self.vcenters.get(&server) {
                Some(Some(vcenter)) => vcenter.carry_out(*call).await,
                _ => Err(Failure::lasting(format!(
                    "no selected node has a login for {server}"
                ))),
            },
        }
    }

    /// Does the work, and logs out however that ends, since vCenter has room for only so many sessions.
    pub fn block_on<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        crate::block_on(async {
            let result = work.await;
            for vcenter in self.vcenters.values().flatten() {
                vcenter.log_out().await;
            }
            result
        })
    }
}

/// The fleet's name, its nodes, and their drivers. `secrets` says whether a login to vCenter is looked for, and needed.
pub fn read_fleet(
    path: &Path,
    selection: &Selection,
    secrets: Secrets,
) -> anyhow::Result<(String, Vec<Member>, Drivers)> {
    let (inputs, mut findings) = (LocalInputs::of(path), Findings::default());
    let opens = if secrets == Secrets::Required {
        secrets
    } else {
        Secrets::Unread
    };
    let fleet = crate::fleet::read(path, &inputs, opens, &mut findings)?;
    let members = fleet.members(selection, &[Need::Cluster, Need::Machine], &mut findings);
    Invalid::unless_sound(findings)?;
    let drivers = Drivers::new(&fleet, &members, secrets, inputs.directory.clone())?;
    Ok((fleet.name, members, drivers))
}
