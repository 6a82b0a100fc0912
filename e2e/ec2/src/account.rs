//! What the suite makes in the AWS account. Each thing carries its owner, so that removal needs no memory.

use crate::config::{Config, Machine};
use crate::kubectl::{Cluster, OWNER};
use crate::{failures, kubectl};
use anyhow::Context;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_ec2::types::{
    Filter, InstanceMetadataOptionsRequest, InstanceNetworkInterfaceSpecification, ResourceType,
    Tag, TagSpecification,
};
use aws_sdk_ssm::types::InstanceInformationStringFilter;
use base64::{Engine, prelude::BASE64_STANDARD};
use std::time::Duration;

const CLUSTER_TAG: &str = "hybrid-e2e-cluster";

pub struct Account {
    pub config: Config,
    ec2: aws_sdk_ec2::Client,
    eks: aws_sdk_eks::Client,
    ssm: aws_sdk_ssm::Client,
}

impl Account {
    pub async fn open(config: Config) -> Self {
        // Ctrl-C waits for a launch, so no call may hang.
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(Duration::from_secs(60));
        let sdk = aws_config::defaults(aws_config::BehaviorVersion::latest())
            .region(aws_config::Region::new(config.region.clone()))
            .timeout_config(timeouts.build())
            .load()
            .await;
        Self {
            config,
            ec2: aws_sdk_ec2::Client::new(&sdk),
            eks: aws_sdk_eks::Client::new(&sdk),
            ssm: aws_sdk_ssm::Client::new(&sdk),
        }
    }

    pub async fn cluster(&self) -> anyhow::Result<Cluster> {
        let reply = self
            .eks
            .describe_cluster()
            .name(&self.config.cluster)
            .send()
            .await
            .context("DescribeCluster")?;
        let details = reply.cluster.and_then(|cluster| {
            Some(Cluster {
                version: cluster.version?,
                endpoint: cluster.endpoint?,
                authority: cluster.certificate_authority?.data?,
                cidr: cluster.kubernetes_network_config?.service_ipv4_cidr?,
            })
        });
        details.context("the cluster must be ACTIVE, and use IPv4")
    }

    pub async fn image(&self, cluster: &Cluster, machine: &Machine) -> anyhow::Result<String> {
        let name = format!(
            "/aws/service/bottlerocket/aws-k8s-{}/{}/latest/image_id",
            cluster.version, machine.architecture
        );
        let reply = self
            .ssm
            .get_parameter()
            .name(&name)
            .send()
            .await
            .context(name.clone())?;
        reply
            .parameter
            .and_then(|parameter| parameter.value)
            .context(name)
    }

    /// `DescribeActivations` need not return tags, so the description names the owner too.
    fn description(&self, owner: &str) -> String {
        format!("{OWNER} {} {owner}", self.config.cluster)
    }

    /// Gives its ID and code.
    pub async fn create_activation(&self, owner: &str) -> anyhow::Result<(String, String)> {
        let tag = aws_sdk_ssm::types::Tag::builder()
            .key(OWNER)
            .value(owner)
            .build()?;
        let call = self
            .ssm
            .create_activation()
            .iam_role(&self.config.ssm.role)
            .registration_limit(1);
        let reply = call
            .description(self.description(owner))
            .tags(tag)
            .send()
            .await
            .context("CreateActivation")?;
        reply
            .activation_id
            .zip(reply.activation_code)
            .context("CreateActivation gave no code")
    }

    pub async fn registered_by(&self, activation_id: &str) -> anyhow::Result<Vec<String>> {
        let filter = InstanceInformationStringFilter::builder()
            .key("ActivationIds")
            .values(activation_id)
            .build()?;
        let pages = self
            .ssm
            .describe_instance_information()
            .filters(filter)
            .into_paginator();
        let instances = pages
            .items()
            .send()
            .try_collect()
            .await
            .context("DescribeInstanceInformation")?;
        Ok(instances
            .into_iter()
            .filter_map(|instance| instance.instance_id)
            .collect())
    }

    /// With no instance profile, which would hide a broken credential path.
    pub async fn launch(
        &self,
        machine: &Machine,
        owner: &str,
        image: &str,
        user_data: &[u8],
    ) -> anyhow::Result<String> {
        let tags = [
            (OWNER, owner),
            (CLUSTER_TAG, &self.config.cluster),
            ("Name", owner),
        ];
        let tags = Vec::from(tags.map(|(key, value)| Tag::builder().key(key).value(value).build()));
        let tagged = [
            ResourceType::Instance,
            ResourceType::Volume,
            ResourceType::NetworkInterface,
        ]
        .map(|kind| {
            TagSpecification::builder()
                .resource_type(kind)
                .set_tags(Some(tags.clone()))
                .build()
        });
        let metadata = InstanceMetadataOptionsRequest::builder()
            .http_tokens(machine.http_tokens.as_str().into())
            .http_endpoint(machine.http_endpoint.as_str().into())
            .http_put_response_hop_limit(machine.hop_limit);
        let interface = InstanceNetworkInterfaceSpecification::builder()
            .device_index(0)
            .subnet_id(&self.config.subnet_id)
            .groups(&self.config.security_group_id)
            .associate_public_ip_address(true);
        let call = (self
            .ec2
            .run_instances()
            .min_count(1)
            .max_count(1)
            .image_id(image))
        .instance_type(machine.instance_type.as_str().into())
        .user_data(BASE64_STANDARD.encode(user_data))
        .metadata_options(metadata.build())
        .network_interfaces(interface.build())
        .set_tag_specifications(Some(tagged.into()));
        let reply = call.send().await.context("RunInstances")?;
        reply
            .instances()
            .first()
            .and_then(|instance| instance.instance_id.clone())
            .context("RunInstances gave no instance")
    }

    pub async fn reboot(&self, instance: &str) -> anyhow::Result<()> {
        self.ec2
            .reboot_instances()
            .instance_ids(instance)
            .send()
            .await
            .map(drop)
            .context("RebootInstances")
    }

    pub async fn console(&self, instance: &str) -> anyhow::Result<Vec<u8>> {
        let reply = self
            .ec2
            .get_console_output()
            .instance_id(instance)
            .latest(true)
            .send()
            .await
            .context("GetConsoleOutput")?;
        Ok(BASE64_STANDARD.decode(reply.output.unwrap_or_default().trim())?)
    }

    /// Removes all that belongs to an owner starting with `prefix`. One failure does not stop the rest.
    pub async fn sweep(&self, prefix: &str) -> anyhow::Result<()> {
        let instances = self.terminate(prefix).await;
        let activations = self.deactivate(prefix).await;
        let nodes = async { kubectl::delete_owned(&self.cluster().await?, prefix).await };
        failures::together([instances, activations, nodes.await])
            .context("the clean-up is incomplete: run `sweep`")
    }

    pub async fn instances(&self, prefix: &str) -> anyhow::Result<Vec<String>> {
        let filter = |name: &str, values: &[&str]| {
            Filter::builder()
                .name(name)
                .set_values(Some(values.iter().map(|v| v.to_string()).collect()))
                .build()
        };
        let call = (self.ec2.describe_instances())
            .filters(filter(&format!("tag:{OWNER}"), &[&format!("{prefix}*")]))
            .filters(filter(
                &format!("tag:{CLUSTER_TAG}"),
                &[&self.config.cluster],
            ))
            .filters(filter(
                "instance-state-name",
                &["pending", "running", "stopping", "stopped"],
            ));
        let reservations = call
            .into_paginator()
            .items()
            .send()
            .try_collect()
            .await
            .context("DescribeInstances")?;
        let instances = reservations.iter().flat_map(|r| r.instances());
        Ok(instances.filter_map(|i| i.instance_id.clone()).collect())
    }

    async fn terminate(&self, prefix: &str) -> anyhow::Result<()> {
        let mut results = Vec::new();
        for id in self.instances(prefix).await? {
            eprintln!("terminating {id}");
            let reply = self
                .ec2
                .terminate_instances()
                .instance_ids(&id)
                .send()
                .await;
            results.push(reply.map(drop).context(format!("cannot terminate {id}")));
        }
        failures::together(results)
    }

    async fn deactivate(&self, prefix: &str) -> anyhow::Result<()> {
        let all = self
            .ssm
            .describe_activations()
            .into_paginator()
            .items()
            .send()
            .try_collect()
            .await
            .context("DescribeActivations")?;
        let ours = all.iter().filter(|a| {
            a.description()
                .is_some_and(|text| text.starts_with(&self.description(prefix)))
        });
        let mut results = Vec::new();
        for id in ours.filter_map(|activation| activation.activation_id()) {
            results.push(self.delete_activation(id).await);
        }
        failures::together(results)
    }

    /// Its machine goes first, since only the activation leads to it.
    async fn delete_activation(&self, id: &str) -> anyhow::Result<()> {
        for instance in self.registered_by(id).await? {
            eprintln!("deregistering {instance}");
            let call = self.ssm.deregister_managed_instance().instance_id(instance);
            call.send().await.context("DeregisterManagedInstance")?;
        }
        let call = self.ssm.delete_activation().activation_id(id);
        call.send().await.map(drop).context("DeleteActivation")
    }
}
