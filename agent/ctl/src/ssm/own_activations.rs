//! The activations that `apply` makes, one for each VM. Each names its node in its description.

use super::activation::{self, Order};
use super::{Session, instances, refused};
use hybrid_core::secret::Secret;
use hybrid_fleet::rollout::Activation;
use jiff::{SignedDuration, Timestamp};

const LIFE: SignedDuration = SignedDuration::from_hours(24);

/// Gives its ID and code.
pub async fn create(
    role: &str,
    cluster: &str,
    description: &str,
    session: &Session,
) -> anyhow::Result<(String, Secret)> {
    let cluster_arn = &activation::cluster_arn(cluster, session).await?;
    Order {
        role,
        cluster_arn,
        description,
        limit: 1,
        expires_at: Timestamp::now() + LIFE,
    }
    .send(session)
    .await
}

/// Each one's node and ID.
pub async fn list(prefix: &str, session: &Session) -> anyhow::Result<Vec<(String, String)>> {
    let all = activation::all(session).await?;
    let own = all.iter().filter_map(|one| {
        Some((
            one.description()?.strip_prefix(prefix)?.into(),
            one.activation_id()?.into(),
        ))
    });
    Ok(own.collect())
}

pub async fn of_node(
    prefix: &str,
    node: &str,
    session: &Session,
) -> anyhow::Result<Vec<Activation>> {
    let mut all = Vec::new();
    for (_, id) in list(prefix, session)
        .await?
        .into_iter()
        .filter(|(name, _)| name == node)
    {
        let registered = instances::described(Some(&id), session).await?;
        all.push(Activation {
            id,
            instances: registered
                .into_iter()
                .filter_map(|instance| instance.instance_id)
                .collect(),
        });
    }
    Ok(all)
}

pub async fn delete(id: &str, session: &Session) -> anyhow::Result<()> {
    match session
        .ssm
        .delete_activation()
        .activation_id(id)
        .send()
        .await
    {
        Err(error)
            if !error
                .as_service_error()
                .is_some_and(|error| error.is_invalid_activation()) =>
        {
            Err(refused("DeleteActivation")(error))
        }
        _ => Ok(()),
    }
}

/// For one that the fleet file names.
pub async fn require_usable(id: &str, session: &Session) -> anyhow::Result<()> {
    let all = activation::all(session).await?;
    let state = all
        .iter()
        .find(|one| one.activation_id() == Some(id))
        .map_or("unknown to this account", activation::state);
    anyhow::ensure!(
        state == activation::USABLE,
        "the activation {id} is {state}, so a new VM could not join; give hybrid.ssm.role in its place, or make another"
    );
    Ok(())
}
