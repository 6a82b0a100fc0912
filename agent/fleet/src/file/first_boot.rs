//! The settings of one VM, at the moment when `apply` makes it.

use super::machine::SSM;
use super::node::{Identity, Maker, RenderMode};
use super::secrets::ENROLL;
use super::sources::Secrets;
use super::{Fleet, Member, Pool, secrets, token_expiry};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::check::Target;
use hybrid_core::document::tree::Element;
use hybrid_core::finding::{Code, Findings};
use hybrid_core::secret::Secret;

/// What a VM proves itself with.
pub enum Credential {
    /// The activation, pair or token that the fleet file gives.
    OfFile,
    /// An activation's ID and code.
    Activation(String, Secret),
    Token(Secret),
}

pub struct FirstBoot {
    pub settings: Settings,
    /// The ID of the activation in them.
    pub activation: Option<String>,
}

impl Fleet<'_> {
    pub(super) fn layer_of(&self, member: &Member) -> Option<(&Pool, Element)> {
        let pool = self.pools.iter().find(|pool| pool.name == member.pool)?;
        let (name, own) = pool.nodes.iter().find(|(name, _)| *name == member.name)?;
        Some((
            pool,
            pool.layer_of(Some((name, own)), &mut Findings::default())
                .layer,
        ))
    }

    /// `None` after an error.
    pub fn first_boot(
        &self,
        member: &Member,
        target: Target,
        credential: &Credential,
        findings: &mut Findings,
    ) -> Option<FirstBoot> {
        let (pool, mut layer) = self.layer_of(member)?;
        layer.take("machine");
        match credential {
            Credential::OfFile => token_expiry::drop_dead_token(
                &mut layer,
                &self.sources,
                Secrets::Required,
                target.now,
            ),
            Credential::Activation(id, code) => {
                let ssm = layer.at_mut(&SSM)?;
                *ssm = ssm.map([
                    ("activationId", ssm.derived(id)),
                    ("activationCode", ssm.derived(code.expose())),
                ]);
            }
            Credential::Token(token) => {
                let enroll = layer.at_mut(&ENROLL)?;
                enroll.take("tokenFile");
                enroll.merge(&enroll.map([("token", enroll.derived(token.expose()))]));
            }
        }
        let absent = secrets::resolve(
            &mut layer,
            &self.sources,
            Secrets::Required,
            pool.shared.is_encrypted,
            findings,
        );
        let activation = layer
            .at(&SSM)
            .and_then(|ssm| Some(ssm.get("activationId")?.text().ok()?.trim().to_owned()));
        let node = Maker::new(target, &self.sources, findings).node(
            member,
            layer,
            &mut Identity::new(),
            &absent,
            RenderMode::FirstBoot,
        );
        // Only a node that has joined before can do without these.
        let is_fatal = |code| findings.warnings.iter().any(|warning| warning.is(code));
        if is_fatal(Code::NoToken) || is_fatal(Code::NoActivation) {
            let remedy = "export VAULT_TOKEN for a node that enrolls, or give hybrid.ssm.role";
            findings.error(Code::UnresolvedSecret.at(
                &member.name,
                "a new VM would have no token or activation to join with",
                remedy,
            ));
        }
        let settings = node.filter(|_| findings.errors.is_empty())?.settings;
        Some(FirstBoot {
            settings,
            activation,
        })
    }
}
