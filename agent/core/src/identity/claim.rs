//! Who the node is, and what it can prove that with. The agent, `doctor`, `check` and `render`
//! all ask here.

use super::helper::Helper;
use super::roles_anywhere::Setup;
use super::ssm::{self, Registration};
use super::tpm::TpmKey;
use crate::aws::profile::Issued;
use crate::aws::session::SessionRequest;
use crate::bottlerocket::host::HostView;
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::{CONTROL_ENABLED, NODE_NAME, Settings};
use crate::finding::{Code, Finding};
use crate::pki::Pair;
use crate::spec::{FileSpec, Provider, Spec, activation};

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
    Tpm(Box<TpmKey>),
}

/// A pair, and the signing helper that uses it.
pub struct Certified {
    pub setup: Setup,
    pub owner: PairOwner,
    pub pair: Result<Pair, Finding>,
    pub chain_path: HostPath,
    /// A chain that user-data has in a file of its own. It changes together with the pair.
    pub chain_file: Option<FileSpec>,
    pub command: Result<Helper, Finding>,
    /// What the helper asks AWS for.
    pub request: Result<SessionRequest, Finding>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PairOwner {
    /// The agent writes the pair.
    UserData,
    /// The agent only reads it.
    Host,
}

impl Claim {
    /// What user-data asks for.
    pub fn wanted(spec: &Spec, live: &Settings, host: &dyn HostView) -> Result<Self, Finding> {
        match spec.provider {
            Provider::Ssm => Ok(Self::by_ssm(spec, live, host)),
            Provider::RolesAnywhere => Self::by_certificate(spec, live, host),
        }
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
                let is_whole = match &claim.proof {
                    Proof::Ssm(_) => true,
                    Proof::Certificate(its) => its.request.is_ok(),
                    Proof::Tpm(its) => its.certificate.is_ok(),
                };
                (is_whole && claim.name.as_deref() == Ok(name)).then_some(claim)
            })
    }

    pub fn provider(&self) -> Provider {
        match self.proof {
            Proof::Ssm(_) => Provider::Ssm,
            Proof::Certificate(_) | Proof::Tpm(_) => Provider::RolesAnywhere,
        }
    }

    pub fn certified(&self) -> Option<&Certified> {
        match &self.proof {
            Proof::Ssm(_) | Proof::Tpm(_) => None,
            Proof::Certificate(certified) => Some(certified),
        }
    }

    fn by_ssm(spec: &Spec, live: &Settings, host: &dyn HostView) -> Self {
        match Registration::read(host) {
            Some(Registration {
                instance_id,
                region,
            }) => Self {
                proof: Proof::Ssm(ssm::credentials(host, &instance_id)),
                name: Ok(instance_id),
                region: Some(region),
            },
            None => {
                let user_data = activation::control_user_data(live).unwrap_or_default();
                let region = user_data.get("ssm").and_then(|ssm| ssm["region"].as_str());
                Self {
                    name: Err(unregistered(spec, live)),
                    region: region.map(Into::into),
                    proof: Proof::Ssm(None),
                }
            }
        }
    }

    fn by_certificate(spec: &Spec, live: &Settings, host: &dyn HostView) -> Result<Self, Finding> {
        let setup = Setup::new(spec, live)?;
        if setup.has_tpm_key() {
            let key = TpmKey::new(setup, spec, live, host);
            return Ok(Self {
                name: key.setup.name_with(live, key.certificate.as_ref().ok()),
                region: key.setup.region.clone(),
                proof: Proof::Tpm(Box::new(key)),
            });
        }
        let (owner, pair) = match &spec.pair {
            Some(pair) => (PairOwner::UserData, Ok(pair.clone())),
            None => (
                PairOwner::Host,
                setup.pair_on_host(host).map_err(|(_, finding)| finding),
            ),
        };
        let name = match (setup.node_name(live, pair.as_ref().ok()), &pair) {
            // The name may yet come with the pair.
            (Err(_), Err(missing)) if setup.flag(super::helper::SESSION_NAME).is_none() => {
                Err(missing.clone())
            }
            (name, _) => name,
        };
        let request = pair.as_ref().map_err(Clone::clone);
        let certified = Certified {
            request: request.and_then(|pair| setup.request(spec, live, host, pair)),
            command: setup.command(spec, live),
            chain_path: setup.chain_path(spec),
            chain_file: setup.chain_file(spec).cloned(),
            setup,
            owner,
            pair,
        };
        Ok(Self {
            name,
            region: certified.setup.region.clone(),
            proof: Proof::Certificate(Box::new(certified)),
        })
    }
}

impl Certified {
    /// What findings about the pair call it.
    pub fn place(&self) -> String {
        self.setup.paths.certificate.to_string()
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
