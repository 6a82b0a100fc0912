//! `hybridctl pki verify`: does what a node would, and then what a compromised one would try.

use super::Nodes;
use super::vault::{Minting, Operator, send, told};
use crate::output::{self, BAD, GOOD};
use anyhow::bail;
use hybrid_core::http::Reply;
use hybrid_core::pki::{self, Certificate, NewKey, Pair};
use hybrid_core::secret::{Secret, fingerprint};
use hybrid_core::vault::Vault;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::process::ExitCode;

const TOKEN_LIFE: SignedDuration = SignedDuration::from_mins(5);
/// How much longer than an ordinary certificate the requests for a longer life ask for.
const LONGER: SignedDuration = SignedDuration::from_hours(1);
const MOST_SHOWN: usize = 10;
/// The cluster takes this form of name from SSM, and would from a certificate too.
const SSM_NAME: &str = "mi-00000000000000000";

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    minting: Minting,
    #[command(flatten)]
    nodes: Nodes,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let holders = arguments
        .nodes
        .with("enroll", |holder| holder.vault.is_some())?;
    let (operator, mut done, mut failures) = (arguments.minting.operator()?, Vec::new(), 0);
    for vault in holders.iter().filter_map(|holder| holder.vault.as_ref()) {
        if !done.contains(&vault) {
            done.push(vault);
            let name = format!(
                "hybridctl-verify-{:.8}",
                fingerprint(Timestamp::now().to_string())
            );
            output::print(format_args!("{}, as {name}", vault.url));
            let mut trial = Trial::new(vault, &operator, name, &mut failures);
            let served = holders
                .iter()
                .filter(|holder| holder.vault.as_ref() == Some(vault));
            let nodes = Vec::from_iter(served.map(|holder| &*holder.node_name));
            crate::block_on(trial.run(&nodes))?;
        }
    }
    if failures > 0 {
        output::print("Vault is not safe to enroll with. Mend what is marked `fail`.");
        return Ok(ExitCode::FAILURE);
    }
    output::print("Every check passes.");
    Ok(ExitCode::SUCCESS)
}

#[derive(derive_more::Constructor)]
struct Trial<'a> {
    vault: &'a Vault,
    operator: &'a Operator<'a>,
    /// The throwaway node's.
    name: String,
    failures: &'a mut usize,
}

fn life_of(certificate: &Certificate) -> SignedDuration {
    certificate.not_after.duration_since(certificate.not_before)
}

/// `None` if Vault has refused. Any other answer proves nothing either way.
fn issued(reply: &Reply) -> anyhow::Result<Option<Certificate>> {
    let json = reply.json();
    match (reply.status, json["data"]["certificate"].as_str()) {
        (200, Some(pem)) => Ok(pki::certificates(pem.as_bytes(), "Vault's answer")?
            .into_iter()
            .next()),
        (400 | 403 | 404, _) if json["errors"].is_array() => Ok(None),
        (status, _) => bail!(
            "Vault answers {status}, which is neither a certificate nor a refusal; run this again once it is well"
        ),
    }
}

impl Trial<'_> {
    /// `faults` has what went through, and `remedy` is shown with it.
    fn judge(&mut self, what: &str, faults: &[String], remedy: &str) {
        if faults.is_empty() {
            return output::print(format_args!("  {GOOD}pass{GOOD:#}  {what}"));
        }
        *self.failures += 1;
        output::print(format_args!("  {BAD}fail{BAD:#}  {what}"));
        faults
            .iter()
            .take(MOST_SHOWN)
            .for_each(|fault| output::print(format_args!("        {fault}")));
        output::print(format_args!("        remedy: {remedy}"));
    }

    /// That of a login with this pair, or else a new one for enrollment.
    async fn token(&self, login: Option<&Pair>) -> anyhow::Result<Secret> {
        match login {
            Some(pair) => self
                .vault
                .read_token(&send(&self.vault.log_in(pair)).await?, "a node's login")
                .map_err(told),
            None => Ok(self
                .operator
                .mint(self.vault, &self.name, TOKEN_LIFE)
                .await?
                .0),
        }
    }

    /// With the end of the first of its CAs to end.
    async fn obtain(&self, path: &str, token: &Secret) -> anyhow::Result<(Pair, Timestamp)> {
        let key = NewKey::new(&self.name)?;
        let reply = send(&self.vault.sign(path, token, &key, Value::Null)).await?;
        let pair = self
            .vault
            .read_certificate(&reply, &key, Timestamp::now())
            .map_err(|why| told(why).context(format!("no node could use {path}")))?;
        // A pair's chain has no root.
        let issuer = reply.json()["data"]["issuing_ca"].take();
        let issuers = pki::certificates(issuer.as_str().unwrap_or_default().as_bytes(), "")
            .unwrap_or_default();
        let end = issuers
            .iter()
            .chain(&pair.chain)
            .map(|ca| ca.not_after)
            .min();
        Ok((pair, end.unwrap_or(Timestamp::MAX)))
    }

    /// Vault signs nothing that would outlast its CA.
    fn check_ends(&mut self, issued: [(&str, &Pair, Timestamp); 2]) {
        let ending = issued.iter().filter(|(_, pair, end)| {
            end.duration_since(Timestamp::now()) < life_of(&pair.leaf).saturating_mul(2)
        });
        let faults = ending.map(|(whose, _, end)| {
            format!(
                "the {whose} CA ends on {}, and Vault signs nothing that would outlast it",
                end.strftime("%F")
            )
        });
        self.judge(
            "the CAs last for two more certificates",
            &Vec::from_iter(faults),
            "give that mount a new CA, and make it the default issuer",
        );
    }

    async fn attempt(
        &self,
        path: &str,
        token: &Secret,
        name: &str,
        more: Value,
    ) -> anyhow::Result<Option<Certificate>> {
        issued(&send(&self.vault.sign(path, token, &NewKey::new(name)?, more)).await?)
    }

    async fn run(&mut self, nodes: &[&str]) -> anyhow::Result<()> {
        let vault = self.vault;
        vault
            .read_health(&send(&vault.health()).await?, Timestamp::now())
            .map_err(told)?;
        let token = self.token(None).await?;
        let (first, _) = self.obtain(&vault.login_sign_path, &token).await?;
        self.judge("a token buys a login certificate", &[], "");

        let renewing = self.token(Some(&first)).await?;
        let ((pair, end), (login, login_end)) = (
            self.obtain(&vault.sign_path, &renewing).await?,
            self.obtain(&vault.login_sign_path, &renewing).await?,
        );
        self.token(Some(&login)).await?;
        self.compare(&pair, &login);
        self.check_ends([("nodes'", &pair, end), ("logins'", &login, login_end)]);

        let again = self
            .attempt(&vault.login_sign_path, &token, &self.name, Value::Null)
            .await?;
        self.judge(
            "a used token is refused",
            again
                .map(|_| "it bought a second certificate".into())
                .as_slice(),
            "use service tokens, with token_num_uses=1 in the token role",
        );

        self.try_abuses(nodes, &pair, &login).await
    }

    fn compare(&mut self, pair: &Pair, login: &Pair) {
        let [life, login_life] = [pair, login].map(|pair| life_of(&pair.leaf));
        let (hours, login_hours) = (life.as_hours(), login_life.as_hours());
        let is_short = (login_life <= life).then(|| "the login certificate lasts no longer, so a node that is off past its end cannot recover".into());
        self.judge(
            &format!(
                "a login renews: the certificate lasts {hours} h, and the login {login_hours} h"
            ),
            is_short.as_slice(),
            "raise the ttl of the login's role",
        );
        let is_shared = login.leaf.issuer() == pair.leaf.issuer()
            || login.chain.iter().any(|ca| pair.leaf.is_signed_by(ca));
        let shared = is_shared.then(|| {
            "the nodes' CA vouches for it, so AWS would take it for all of its longer life".into()
        });
        self.judge(
            "the login certificate has a CA of its own",
            shared.as_slice(),
            "sign logins in another mount, under a root that AWS does not trust",
        );
    }

    async fn try_abuses(
        &mut self,
        nodes: &[&str],
        pair: &Pair,
        login: &Pair,
    ) -> anyhow::Result<()> {
        let paths = [
            (&self.vault.sign_path, life_of(&pair.leaf)),
            (&self.vault.login_sign_path, life_of(&login.leaf)),
        ];
        let (mut names, mut lives, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for (login, by) in [(None, "a token"), (Some(login), "a login")] {
            for (path, life) in paths {
                let worded = |what: &String| format!("{by} {what} at {path}");
                // Tokens and logins share the role, so try every name with the login only.
                let tried = login.map_or(nodes.get(..1).unwrap_or_default(), |_| nodes);
                let taken = self.other_names(path, login, tried).await?;
                names.extend(taken.iter().map(worded));
                let granted = self.longer_lives(path, login, life).await?;
                lives.extend(granted.iter().map(worded));
                let open = self.other_paths(path, login).await?;
                others.extend(open.iter().map(|other| format!("{by} may use {other}")));
            }
        }
        self.judge("another name is refused", &names, "hold the role to the node's own name, with allowed_domains_template and cn_validations=hostname");
        self.judge(
            "a longer life is refused",
            &lives,
            "give both paths of the policy allowed_parameters = { \"csr\" = [] }",
        );
        self.judge(
            "the CAs' other paths are closed",
            &others,
            "name the two sign paths in the policy, with no wildcard",
        );
        Ok(())
    }

    // A token has one use, and a login two, so each attempt below gets its own.

    async fn other_names(
        &self,
        path: &str,
        login: Option<&Pair>,
        nodes: &[&str],
    ) -> anyhow::Result<Vec<String>> {
        let (own, mut taken) = (&self.name, Vec::new());
        let lookalikes = [
            format!("{own}-other"),
            format!("other.{own}"),
            format!("other@{own}"),
            SSM_NAME.into(),
        ];
        for name in nodes
            .iter()
            .copied()
            .chain(lookalikes.iter().map(String::as_str))
        {
            let got = self
                .attempt(path, &self.token(login).await?, name, Value::Null)
                .await?;
            if got.is_some_and(|leaf| leaf.common_name.as_ref() != Some(own)) {
                taken.push(format!("got a certificate for {name}"));
            }
        }
        Ok(taken)
    }

    async fn longer_lives(
        &self,
        path: &str,
        login: Option<&Pair>,
        life: SignedDuration,
    ) -> anyhow::Result<Vec<String>> {
        let (longer, mut granted) = (life.saturating_add(LONGER), Vec::new());
        let end = Timestamp::now().checked_add(longer)?;
        for (key, value) in [
            ("ttl", format!("{}s", longer.as_secs())),
            ("not_after", format!("{end:.0}")),
        ] {
            let got = self
                .attempt(
                    path,
                    &self.token(login).await?,
                    &self.name,
                    json!({key: value}),
                )
                .await?;
            if got.is_some_and(|leaf| {
                life_of(&leaf) > life.saturating_add(SignedDuration::from_mins(1))
            }) {
                granted.push(format!("got a longer life with `{key}`"));
            }
        }
        Ok(granted)
    }

    /// Vault answers 403 where the policy forbids a path, before it looks for the role.
    async fn other_paths(&self, path: &str, login: Option<&Pair>) -> anyhow::Result<Vec<String>> {
        let Some((mount, role)) = path.rsplit_once("/sign/") else {
            return Ok(Vec::new());
        };
        let mut open = Vec::new();
        for rest in [
            "sign/any-other-role",
            &format!("issue/{role}"),
            &format!("sign-verbatim/{role}"),
            "sign-verbatim",
        ] {
            let (other, key) = (format!("{mount}/{rest}"), NewKey::new(&self.name)?);
            let reply = send(&self.vault.sign(
                &other,
                &self.token(login).await?,
                &key,
                Value::Null,
            ))
            .await?;
            issued(&reply)?;
            open.extend((reply.status != 403).then_some(other));
        }
        Ok(open)
    }
}
