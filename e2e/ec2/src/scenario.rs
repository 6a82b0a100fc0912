//! The life of one machine.

use crate::account::Account;
use crate::config::Machine;
use crate::kubectl::{Cluster, OWNER};
use crate::user_data::{self, Credentials};
use crate::{Options, failures, kubectl};
use anyhow::{Context, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use tokio::sync::SetOnce;

const POD_IMAGE: &str = "public.ecr.aws/docker/library/busybox:stable";

pub struct Scenario<'a> {
    pub account: &'a Account,
    pub cluster: &'a Cluster,
    pub options: &'a Options,
    pub interruption: &'a SetOnce<()>,
    pub machine: Machine,
    pub owner: String,
}

impl Scenario<'_> {
    pub async fn run(&self) -> anyhow::Result<()> {
        ensure!(!self.interruption.initialized(), "interrupted");
        let outcome = self.launch_and_test().await;
        failures::together([outcome, self.account.sweep(&self.owner).await])
    }

    fn say(&self, what: &str) {
        eprintln!(
            "{} {:<13} {what}",
            Timestamp::now().strftime("%T"),
            self.machine.name
        );
    }

    /// An error is a reason to ask again, until patience runs out.
    async fn until<T>(
        &self,
        what: &str,
        ask: impl AsyncFn() -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        self.say(&format!("waiting until {what}"));
        let end = Instant::now() + self.options.patience.unsigned_abs();
        loop {
            match ask().await {
                Err(_) if Instant::now() < end => tokio::time::sleep(Duration::from_secs(2)).await,
                answer => return answer.with_context(|| format!("gave up waiting until {what}")),
            }
        }
    }

    async fn launch_and_test(&self) -> anyhow::Result<()> {
        let Self {
            account,
            cluster,
            machine,
            owner,
            ..
        } = self;
        let image = account.image(cluster, machine).await?;
        let (credentials, activation) = match machine.provider {
            "ssm" => {
                let (id, code) = account.create_activation(owner).await?;
                (Credentials::activation(&id, &code), Some(id))
            }
            _ => (Credentials::certificate(&account.config, owner)?, None),
        };
        let user_data = user_data::gzipped(&account.config, cluster, owner, credentials)?;
        let instance = account.launch(machine, owner, &image, &user_data).await?;
        self.say(&format!("launched {instance} from {image}"));
        // EC2's lists lag behind a launch, and the clean-up goes by them: so Ctrl-C waits for this.
        self.until(&format!("EC2 lists {instance}"), async || {
            ensure!(
                account.instances(owner).await?.contains(&instance),
                "terminate it yourself"
            );
            Ok(())
        })
        .await?;
        let outcome = tokio::select! {
            outcome = self.test(&instance, activation.as_deref()) => outcome,
            () = self.interruption.wait() => Err(anyhow!("interrupted")),
        };
        if outcome.is_err() {
            let path = self
                .options
                .out
                .join(format!("{}.console.txt", machine.name));
            match account
                .console(&instance)
                .await
                .and_then(|text| Ok(std::fs::write(&path, text)?))
            {
                Ok(()) => self.say(&format!("saved {}", path.display())),
                Err(error) => self.say(&format!("cannot save the console: {error:#}")),
            }
        }
        outcome
    }

    async fn test(&self, instance: &str, activation: Option<&str>) -> anyhow::Result<()> {
        let name = match activation {
            Some(id) => {
                self.until("it registers with SSM", async || {
                    self.account
                        .registered_by(id)
                        .await?
                        .pop()
                        .context("no instance")
                })
                .await?
            }
            None => self.owner.clone(),
        };
        let node = self
            .until(&format!("Node {name} is Ready"), async || {
                ready(&name).await
            })
            .await?;
        self.check_identity(&name, &node).await?;
        if !self.options.no_pod {
            self.run_pod(&name).await?;
        }
        self.account.reboot(instance).await?;
        let boot = |node: &Value| node["status"]["nodeInfo"]["bootID"].clone();
        self.until("it is Ready after a reboot", async || {
            ensure!(
                boot(&ready(&name).await?) != boot(&node),
                "it has not rebooted"
            );
            Ok(())
        })
        .await?;
        if let Some(time) = self.options.outlast {
            self.outlast(&name, time).await?;
        }
        Ok(())
    }

    async fn check_identity(&self, name: &str, node: &Value) -> anyhow::Result<()> {
        let config = &self.account.config;
        let labels = &node["metadata"]["labels"];
        for (found, wanted) in [
            (
                &node["spec"]["providerID"],
                &*format!("eks-hybrid:///{}/{}/{name}", config.region, config.cluster),
            ),
            (&labels["eks.amazonaws.com/compute-type"], "hybrid"),
            (
                &labels["eks.amazonaws.com/hybrid-credential-provider"],
                self.machine.provider,
            ),
        ] {
            ensure!(
                found == wanted,
                "the Node has {found} where it should have {wanted}"
            );
        }
        let all = kubectl::get(&["nodes", "-l", &format!("{OWNER}={}", self.owner)]).await?;
        ensure!(
            all["items"][1].is_null(),
            "the machine has registered under a second name"
        );
        Ok(())
    }

    /// Reading the log proves kubelet's serving certificate, and the route to the node.
    async fn run_pod(&self, node: &str) -> anyhow::Result<()> {
        let owner = &*self.owner;
        let placed = json!({"spec": {
            "nodeName": node,
            "hostNetwork": true,
            "tolerations": [{"operator": "Exists"}],
        }});
        let flags = [
            format!("--image={POD_IMAGE}"),
            format!("--labels={OWNER}={owner}"),
            format!("--overrides={placed}"),
        ];
        kubectl::run(&[
            "run",
            owner,
            "--namespace=default",
            "--restart=Never",
            &flags[0],
            &flags[1],
            &flags[2],
            "--",
            "echo",
            owner,
        ])
        .await?;
        self.until("a pod's log can be read", async || {
            ensure!(
                kubectl::run(&["logs", owner, "--namespace=default"])
                    .await?
                    .trim()
                    == owner,
                "the log is empty"
            );
            Ok(())
        })
        .await
    }

    async fn outlast(&self, name: &str, time: SignedDuration) -> anyhow::Result<()> {
        self.say(&format!("letting {time:#} pass"));
        tokio::time::sleep(time.unsigned_abs()).await;
        let end = Timestamp::now();
        self.until("its lease renews", async || {
            let lease = kubectl::get(&["lease", name, "--namespace=kube-node-lease"]).await?;
            let renewed: Timestamp = lease["spec"]["renewTime"]
                .as_str()
                .unwrap_or_default()
                .parse()?;
            ensure!(renewed > end, "it was last renewed at {renewed}");
            Ok(())
        })
        .await
    }
}

async fn ready(name: &str) -> anyhow::Result<Value> {
    let node = kubectl::get(&["node", name]).await?;
    let mut conditions = node["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    let ready = conditions
        .find(|condition| condition["type"] == "Ready")
        .context("it has no conditions")?;
    ensure!(ready["status"] == "True", "{}", ready["message"]);
    Ok(node)
}
