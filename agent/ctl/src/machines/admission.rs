//! The credential of each new VM, from SSM or Vault, and its guestinfo.

use crate::pki::vault::Minting;
use crate::render::guestinfo;
use crate::ssm::{Account, Session, instances, own_activations};
use anyhow::{Context, anyhow};
use hybrid_core::check::Target;
use hybrid_core::finding::Findings;
use hybrid_core::secret::Secret;
use hybrid_fleet::file::{Credential, Fleet, Member};
use hybrid_fleet::machine::mark::Owner;
use hybrid_fleet::plan::File;
use hybrid_fleet::rollout::{Admission, Answer, CredentialCall, Failure};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;
use tokio::sync::OnceCell;

/// The VM must have enrolled by then, after the drain of the one that it replaces.
const TOKEN_LIFE: SignedDuration = SignedDuration::from_hours(4);

/// For one cluster.
pub struct Admissions<'a> {
    fleet: &'a Fleet<'a>,
    file: &'a File,
    target: Target,
    minting: &'a Minting,
    /// A fleet with no SSM node needs no way to AWS.
    session: OnceCell<Session>,
}

impl<'a> Admissions<'a> {
    pub fn new(fleet: &'a Fleet<'a>, file: &'a File, target: Target, minting: &'a Minting) -> Self {
        Self {
            fleet,
            file,
            target,
            minting,
            session: OnceCell::new(),
        }
    }

    async fn session(&self) -> anyhow::Result<&Session> {
        self.session
            .get_or_try_init(|| Account::in_region(&self.file.cluster().region).session())
            .await
    }

    fn prefix(&self) -> String {
        Owner::new(&self.file.name, &self.file.cluster()).activation_prefix()
    }

    /// The nodes for which an earlier run has left an activation.
    pub async fn leftovers(&self) -> anyhow::Result<BTreeSet<String>> {
        if !self
            .file
            .members
            .iter()
            .any(|member| member.is_selected && member.ssm_role().is_some())
        {
            return Ok(BTreeSet::new());
        }
        let all = own_activations::list(&self.prefix(), self.session().await?).await?;
        Ok(all.into_iter().map(|(node, _)| node).collect())
    }

    pub async fn carry_out(&self, call: CredentialCall) -> Result<Answer, Failure> {
        // The others only read or delete, so they may be repeated.
        let is_lasting = matches!(call, CredentialCall::Admit(..));
        self.answer(call).await.map_err(|error| Failure {
            text: format!("{error:#}"),
            is_lasting,
        })
    }

    async fn answer(&self, call: CredentialCall) -> anyhow::Result<Answer> {
        match call {
            CredentialCall::Admit(name, admission) => {
                let member = self.file.members.iter().find(|member| member.name == name);
                return self
                    .admit(member.context("it is not in the file")?, admission)
                    .await
                    .map(Answer::Guestinfo);
            }
            CredentialCall::ListActivations(name) => {
                return own_activations::of_node(&self.prefix(), &name, self.session().await?)
                    .await
                    .map(Answer::Activations);
            }
            CredentialCall::DeleteActivation(id) => {
                own_activations::delete(&id, self.session().await?).await?
            }
            CredentialCall::Deregister(id) => {
                _ = instances::deregister(&id, self.session().await?).await?
            }
        }
        Ok(Answer::Done)
    }

    async fn credential(
        &self,
        member: &Member,
        admission: Admission,
    ) -> anyhow::Result<Credential> {
        let vault = member
            .certificate
            .as_ref()
            .and_then(|node| node.vault.as_ref().zip(Some(&node.node_name)));
        Ok(match (admission, vault) {
            (Admission::Activation(role), _) => {
                let description = self.prefix() + &member.name;
                let (id, code) = own_activations::create(
                    &role,
                    &member.cluster.name,
                    &description,
                    self.session().await?,
                )
                .await?;
                Credential::Activation(id, code)
            }
            (Admission::AnyToken, _) if std::env::var_os("VAULT_TOKEN").is_none() => {
                Credential::OfFile
            }
            (Admission::Token | Admission::AnyToken, Some((vault, node))) => {
                let operator = self
                    .minting
                    .operator()
                    .context("its new VM needs a new token")?;
                Credential::Token(operator.mint(vault, node, TOKEN_LIFE).await?.0)
            }
            _ => Credential::OfFile,
        })
    }

    async fn admit(&self, member: &Member, admission: Admission) -> anyhow::Result<Secret> {
        let (credential, mut findings) = (
            self.credential(member, admission).await?,
            Findings::default(),
        );
        let target = Target {
            now: Timestamp::now(),
            ..self.target
        };
        let first_boot = self
            .fleet
            .first_boot(member, target, &credential, &mut findings)
            .ok_or_else(|| {
                let errors = findings
                    .errors
                    .iter()
                    .map(|error| format!("{}; {}", error.problem(), error.remedy));
                anyhow!("{}", Vec::from_iter(errors).join("; "))
            })?;
        if let (Credential::OfFile, Some(id)) = (&credential, &first_boot.activation) {
            own_activations::require_usable(id, self.session().await?).await?;
        }
        Ok(Secret::new(guestinfo::encode(
            &member.name,
            &guestinfo::to_toml(&first_boot.settings)?,
        )?))
    }
}
