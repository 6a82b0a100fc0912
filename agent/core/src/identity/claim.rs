//! Who the node is, and what it can prove that with. The agent, `doctor`, `check` and `render`
//! all ask here.

use super::roles_anywhere::Setup;
use super::ssm::{self, Registration};
use crate::aws_profile::Issued;
use crate::bottlerocket::host::HostView;
use crate::bottlerocket::settings::{CONTROL_ENABLED, NODE_NAME, Settings};
use crate::finding::{Code, Finding};
use crate::identity::certified::Certified;
use crate::identity::roles_anywhere::KeySource;
use crate::pki::Pair;
use crate::spec::{Provider, Spec, activation};

pub struct Claim {
    /// An error says why the node has no name yet.
    pub name: Result<String, Finding>,
    /// The provider's region, which serves if no setting has one.
    pub region: Option<String>,
    pub proof: Proof,
}

pub enum Proof {
    /// The control container's credentials, if it has whole ones. They may have expired.
    Ssm(Option<Issued>),
    Certificate(Box<Certified>),
}

impl Claim {
    /// What user-data asks for.
    pub fn wanted(spec: &Spec, live: &Settings, host: &dyn HostView) -> Result<Self, Finding> {
        Self::holding(None, spec, live, host)
    }

    /// The same, for a node that enrolls and has this pair.
    pub fn holding(
        enrolled: Option<&Pair>,
        spec: &Spec,
        live: &Settings,
        host: &dyn HostView,
    ) -> Result<Self, Finding> {
        if spec.provider == Provider::Ssm {
            return Ok(Self::by_ssm(spec, live, host));
        }
        let mut setup = Setup::new(spec, live)?;
        if let KeySource::Enrolled(pair) = &mut setup.source {
            *pair = enrolled.cloned().map(Box::new);
        }
        let certified = Certified::new(setup, spec, live, host);
        let Certified { setup, leaf, .. } = &certified;
        let name = match (setup.node_name(live, leaf.as_ref().ok()), leaf) {
            // The name may yet come with the certificate.
            (Err(_), Err(missing)) if setup.flag(super::helper::SESSION_NAME).is_none() => {
                Err(missing.clone())
            }
            (name, _) => name,
        };
        Ok(Self {
            name,
            region: setup.region.clone(),
            proof: Proof::Certificate(certified.into()),
        })
    }

    /// What stands behind the name that the host has now, whatever user-data asks for.
    pub fn in_use(live: &Settings, host: &dyn HostView) -> Option<Self> {
        let name = live.text(NODE_NAME)?;
        [Provider::Ssm, Provider::RolesAnywhere]
            .into_iter()
            .find_map(|provider| {
                // User-data that names only a provider takes all else from the host.
                let bare = Spec {
                    provider,
                    ..Spec::default()
                };
                let claim = Self::wanted(&bare, live, host).ok()?;
                let is_whole = claim.certified().is_none_or(Certified::is_whole);
                (is_whole && claim.name.as_deref() == Ok(name)).then_some(claim)
            })
    }

    pub fn provider(&self) -> Provider {
        match self.proof {
            Proof::Ssm(_) => Provider::Ssm,
            Proof::Certificate(_) => Provider::RolesAnywhere,
        }
    }

    pub fn certified(&self) -> Option<&Certified> {
        match &self.proof {
            Proof::Ssm(_) => None,
            Proof::Certificate(certified) => Some(certified),
        }
    }

    fn by_ssm(spec: &Spec, live: &Settings, host: &dyn HostView) -> Self {
        let found = Registration::read(host);
        let to_come = || {
            let user_data = activation::control_user_data(live).ok()?;
            Some(user_data.get("ssm")?["region"].as_str()?.into())
        };
        let (id, region) = found.map(|found| (found.instance_id, found.region)).unzip();
        Self {
            proof: Proof::Ssm(id.as_ref().and_then(|id| ssm::credentials(host, id))),
            name: id.ok_or_else(|| unregistered(spec, live)),
            region: region.or_else(to_come),
        }
    }
}

fn unregistered(spec: &Spec, live: &Settings) -> Finding {
    let remedy = if live.is_true(CONTROL_ENABLED) || spec.activation.is_some() {
        "check its activation's ID, code, region, expiry and limit: its own errors are on the console"
    } else {
        "it is disabled: set settings.host-containers.control.enabled to true"
    };
    let cause = "it has not registered with SSM yet";
    Code::NotRegistered.at(ssm::CONTROL, cause, remedy)
}
