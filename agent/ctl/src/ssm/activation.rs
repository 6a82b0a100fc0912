//! `hybridctl activation`.

use super::{Arguments, Session, refused, timestamp};
use crate::files::git::Untracked;
use crate::{files, fleet, output};
use anyhow::Context;
use aws_sdk_ssm::primitives::DateTime;
use aws_sdk_ssm::types::{Activation, Tag};
use hybrid_core::finding::Code;
use hybrid_core::names::arn_region;
use hybrid_core::secret::Secret;
use hybrid_core::spec::activation::{LARGEST_LIMIT, limit_for};
use hybrid_fleet::file::{Need, Selection};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create an activation for a cluster, and save its code
    #[command(
        after_help = "Example:\n  hybridctl activation create --cluster lab --role HybridNode --nodes 20 --code-file activation.secret"
    )]
    Create(Create),
    /// List activations, and whether each is expired or used up
    #[command(after_help = "Example:\n  hybridctl activation list --json")]
    List,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("size").required(true))]
pub struct Create {
    /// The cluster's name or ARN [default: that of --fleet]
    #[arg(long, required_unless_present = "fleet")]
    cluster: Option<String>,
    /// The name or ARN of the nodes' IAM role
    #[arg(long)]
    role: String,
    /// A new file for the code, which is never printed
    #[arg(long, value_name = "FILE")]
    code_file: PathBuf,
    /// Allow this many machines, and a tenth more for rebuilds
    #[arg(long, group = "size", value_parser = clap::value_parser!(u16).range(1..=1000))]
    nodes: Option<u16>,
    /// The same, for the nodes of --pool in this fleet file, which also gives the cluster and region
    #[arg(long, group = "size", requires = "pool", value_name = "FLEET.yaml")]
    fleet: Option<PathBuf>,
    /// A pool of --fleet whose nodes join by SSM; may repeat
    #[arg(long, requires = "fleet")]
    pool: Vec<String>,
    /// Allow exactly this many registrations
    #[arg(long, group = "size", value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: Option<u16>,
    /// For how many days machines may register
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=30))]
    days: u8,
}

pub fn run(mut arguments: Arguments<Command>) -> anyhow::Result<()> {
    if let Command::Create(create) = &mut arguments.command {
        create.follow_fleet(&mut arguments.account.region)?;
    }
    crate::block_on(async {
        let session = arguments.account.session().await?;
        match arguments.command {
            Command::Create(arguments) => create(&arguments, &session).await,
            Command::List => list(&session).await,
        }
    })
}

impl Create {
    /// Takes the size, cluster and region from the fleet, if there is one.
    fn follow_fleet(&mut self, region: &mut Option<String>) -> anyhow::Result<()> {
        let Some(path) = &self.fleet else {
            return Ok(());
        };
        let pool = self.pool.join(" and ");
        let selection = Selection {
            pools: self.pool.clone(),
            ..Selection::default()
        };
        let members = fleet::members(path, &selection, &[Need::Cluster])?.into_iter();
        let by_ssm = members.filter(|member| member.is_selected && member.certificate.is_none());
        let clusters =
            Vec::from_iter(by_ssm.map(|member| (member.cluster.name, member.cluster.region)));
        let refuse = |cause: String, remedy: &str| {
            Err(Code::BadValue.at(path.display(), cause, remedy).into())
        };
        let Some(first @ (name, pool_region)) =
            clusters.first().filter(|_| clusters.len() <= LARGEST_LIMIT)
        else {
            let cause =
                format!("there is no pool {pool} of 1 to {LARGEST_LIMIT} nodes that join by SSM");
            return refuse(
                cause,
                "check --pool, or split it; Roles Anywhere needs no activation",
            );
        };
        if clusters.iter().any(|other| other != first) {
            return refuse(
                format!("the nodes of {pool} join several clusters"),
                "make an activation for each, with --nodes",
            );
        }
        let cluster = self.cluster.get_or_insert_with(|| name.clone());
        if cluster.rsplit('/').next() != Some(name)
            || region.get_or_insert_with(|| pool_region.clone()) != pool_region
        {
            return refuse(
                format!("the nodes of {pool} join {name} in {pool_region}"),
                "leave out --cluster and --region",
            );
        }
        self.nodes = u16::try_from(clusters.len()).ok();
        Ok(())
    }
}

pub async fn cluster_arn(cluster: &str, session: &Session) -> anyhow::Result<String> {
    let region = &session.region;
    if cluster.starts_with("arn:") {
        anyhow::ensure!(
            arn_region(cluster) == Some(region),
            "the cluster is not in {region}: give its region as --region"
        );
        return Ok(cluster.into());
    }
    let call = aws_sdk_sts::Client::new(&session.config).get_caller_identity();
    let caller = call.send().await.map_err(refused("GetCallerIdentity"))?;
    match caller
        .arn()
        .unwrap_or_default()
        .split(':')
        .collect::<Vec<_>>()[..]
    {
        [_, partition, _, _, account, ..] => Ok(format!(
            "arn:{partition}:eks:{region}:{account}:cluster/{cluster}"
        )),
        _ => anyhow::bail!("STS named no account: give --cluster as an ARN"),
    }
}

fn prepare_code_file(path: &Path) -> anyhow::Result<()> {
    if path == Path::new("-") {
        let cause = "the code is never printed, since a terminal or a CI log would keep it";
        return Err(Code::BadPath
            .at("--code-file -", cause, "name a new file")
            .into());
    }
    if !files::is_vacant(path) {
        return Err(Code::BadPath
            .at(
                path.display(),
                "this exists, and may hold the only copy of a code",
                "name a new file",
            )
            .into());
    }
    // Before the call, since AWS tells the code only once.
    tempfile::tempfile_in(files::folder_of(path))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Untracked::files([path])?.ignore()?;
    Ok(())
}

async fn create(arguments: &Create, session: &Session) -> anyhow::Result<()> {
    let nodes = arguments.nodes.unwrap_or(0).into();
    let limit = arguments.limit.map_or(limit_for(nodes), Into::into);
    let path = &arguments.code_file;
    prepare_code_file(path)?;

    let cluster = cluster_arn(arguments.cluster.as_deref().unwrap_or_default(), session).await?;
    let role = hybrid_core::names::role_name(&arguments.role);
    // A minute short, so that 30 days pass on AWS's clock too.
    let expires_at =
        Timestamp::now() + SignedDuration::from_mins(i64::from(arguments.days) * 24 * 60 - 1);
    let expiry = DateTime::from_secs(expires_at.as_second());
    let description = &format!("Hybrid nodes of {cluster}");
    let (id, code) = Order {
        role,
        cluster_arn: &cluster,
        description,
        limit: limit as i32,
        expires_at,
    }
    .send(session)
    .await?;
    let code = code.expose();
    files::create_secret(path, &Secret::new(format!("{code}\n"))).with_context(|| {
        format!("the code cannot be saved: run `aws ssm delete-activation --activation-id {id}`")
    })?;

    let row = json!({
        "activation_id": id,
        "region": session.region,
        "limit": limit,
        "expires_at": timestamp(Some(&expiry)),
        "code_file": path.display().to_string(),
    });
    if session.json {
        output::print(format_args!("{row:#}"));
    } else {
        let columns = "activation_id region limit expires_at code_file";
        output::rows(vec![row], columns, false);
        output::note(
            "Put this ID into the fleet file as activationId. The code works with no other.",
        );
    }
    Ok(())
}

pub struct Order<'a> {
    pub role: &'a str,
    pub cluster_arn: &'a str,
    pub description: &'a str,
    pub limit: i32,
    pub expires_at: Timestamp,
}

impl Order<'_> {
    /// Gives the new activation's ID and code.
    pub async fn send(self, session: &Session) -> anyhow::Result<(String, Secret)> {
        let tag = Tag::builder().key("EKSClusterARN").value(self.cluster_arn);
        let call = session
            .ssm
            .create_activation()
            .iam_role(self.role)
            .registration_limit(self.limit)
            .expiration_date(DateTime::from_secs(self.expires_at.as_second()))
            .description(self.description)
            .tags(tag.build()?);
        let reply = call.send().await.map_err(refused("CreateActivation"))?;
        reply
            .activation_id
            .zip(reply.activation_code.map(Secret::new))
            .context("SSM gave no activation")
    }
}

pub async fn all(session: &Session) -> anyhow::Result<Vec<Activation>> {
    let pages = session
        .ssm
        .describe_activations()
        .max_results(50)
        .into_paginator();
    pages
        .items()
        .send()
        .try_collect()
        .await
        .map_err(refused("DescribeActivations"))
}

pub const USABLE: &str = "usable";

pub fn state(activation: &Activation) -> &'static str {
    match activation.expired() {
        true => "expired",
        false
            if activation.registrations_count().unwrap_or(0)
                >= activation.registration_limit().unwrap_or(1) =>
        {
            "used-up"
        }
        false => USABLE,
    }
}

async fn list(session: &Session) -> anyhow::Result<()> {
    let activations = all(session).await?;
    let rows = activations.iter().map(|activation| {
        let (used, limit) = (
            activation.registrations_count().unwrap_or(0),
            activation.registration_limit().unwrap_or(1),
        );
        json!({
            "activation_id": activation.activation_id(),
            "state": state(activation),
            "used": used,
            "limit": limit,
            "expires_at": timestamp(activation.expiration_date()),
            "role": activation.iam_role(),
            "description": activation.description(),
        })
    });
    let columns = "activation_id state used limit expires_at role description";
    output::rows(rows.collect(), columns, session.json);
    Ok(())
}
