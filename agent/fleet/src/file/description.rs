//! `cluster.describeFile`: what `aws eks describe-cluster` printed, and whether a node fits that cluster.

use hybrid_core::bottlerocket::settings::{NODE_IP, Settings};
use hybrid_core::bottlerocket::variant::MOST_SKEW;
use hybrid_core::bottlerocket::variant::Variant;
use hybrid_core::cluster::Described;
use hybrid_core::document::tree::{Element, Place};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::names::arn_region;
use ipnet::IpNet;
use std::net::IpAddr;
use std::rc::Rc;

const SAVE_AGAIN: &str = "or save `aws eks describe-cluster` again if the cluster has changed";

pub struct Description {
    pub place: Place,
    /// A NodeConfig's keys for a cluster, from its name and region on.
    pub keys: [(&'static str, Option<String>); 5],
    /// The 33 of 1.33.
    kubernetes_minor: Option<u32>,
    node_networks: Vec<IpNet>,
    is_public_and_private: bool,
}

impl Description {
    pub fn read(file: &Element) -> Result<Self, Finding> {
        let json: serde_json::Value = file.text()?.parse().map_err(|error| {
            let remedy = "save what `aws eks describe-cluster --output json` prints";
            Code::BadJson.at(&file.place, format!("this is not JSON ({error})"), remedy)
        })?;
        let json = json.get("cluster").unwrap_or(&json);
        if json.get("name").or(json.get("endpoint")).is_none() {
            let remedy = "save what `aws eks describe-cluster --output json` prints, and not what eksctl or Terraform does";
            return Err(Code::WrongFile.at(&file.place, "this describes no cluster", remedy));
        }
        let described = Described::read(json, &file.place)?;
        let access = &json["resourcesVpcConfig"];
        Ok(Self {
            place: file.place.clone(),
            keys: [
                ("name", json["name"].as_str().map(Into::into)),
                (
                    "region",
                    json["arn"].as_str().and_then(arn_region).map(Into::into),
                ),
                ("apiServerEndpoint", Some(described.endpoint)),
                ("certificateAuthority", Some(described.authority)),
                ("cidr", described.service_cidr),
            ],
            kubernetes_minor: json["version"]
                .as_str()
                .and_then(|version| version.strip_prefix("1.")?.parse().ok()),
            node_networks: described.node_networks,
            is_public_and_private: access["endpointPublicAccess"] == true
                && access["endpointPrivateAccess"] == true,
        })
    }

    /// `place` is where the variant is given.
    fn check_variant(&self, variant: Variant, place: &Place) -> Result<(), Finding> {
        let Some(newest) = self.kubernetes_minor else {
            return Ok(());
        };
        let oldest = newest.saturating_sub(MOST_SKEW);
        let how = match variant.kubernetes_minor {
            minor if minor > newest => "newer than",
            minor if minor < oldest => "too old for",
            _ => return Ok(()),
        };
        let cause = format!("{variant} is {how} the cluster, which runs Kubernetes 1.{newest}");
        Err(Code::WrongVariant.at(
            place,
            cause,
            format!("give a variant from 1.{oldest} to 1.{newest}, {SAVE_AGAIN}"),
        ))
    }

    /// `place` is where the node's address is given.
    fn check_address(&self, address: IpAddr, place: &Place) -> Result<(), Finding> {
        if self.node_networks.is_empty()
            || self
                .node_networks
                .iter()
                .any(|network| network.contains(&address))
        {
            return Ok(());
        }
        let networks = Vec::from_iter(self.node_networks.iter().map(IpNet::to_string)).join(", ");
        let cause = format!(
            "the node's address is outside the cluster's remoteNodeNetworks ({networks}), so EKS would approve no serving certificate for it"
        );
        Err(Code::BadNetwork.at(
            place,
            cause,
            format!("give an address inside those, {SAVE_AGAIN}"),
        ))
    }

    fn check_access(&self, findings: &mut Findings) {
        if self.is_public_and_private {
            let cause = "the cluster has both public and private access, so outside its VPC the endpoint's name gives the public addresses, and nodes may fail to join";
            findings.warn(Code::ClusterAccess.at(
                &self.place,
                cause,
                "turn one of the two off, or have the site's DNS forward that name to the VPC",
            ));
        }
    }
}

/// A node's cluster, and the places of what must fit it.
pub struct Fit {
    description: Rc<Description>,
    variant: Place,
    address: Place,
}

impl Fit {
    pub fn new(description: Rc<Description>, layer: &Element) -> Self {
        let place = |path| layer.at(path).unwrap_or(layer).place.clone();
        Self {
            description,
            variant: place(&["os", "variant"]),
            address: place(&["network", "interfaces"]),
        }
    }

    pub fn check(&self, variant: Option<Variant>, settings: &Settings, findings: &mut Findings) {
        let address = settings.text(NODE_IP).and_then(|text| text.parse().ok());
        variant
            .map(|variant| findings.keep(self.description.check_variant(variant, &self.variant)));
        address
            .map(|address| findings.keep(self.description.check_address(address, &self.address)));
        self.description.check_access(findings);
    }
}
