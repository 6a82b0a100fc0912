//! Which build of Bottlerocket a machine runs.

use crate::bottlerocket::host::{Os, Version};
use std::ops::RangeInclusive;
use std::{fmt, str::FromStr};

/// By how many minor versions kubelet may be behind the API server.
pub const MOST_SKEW: u32 = 3;

/// A build for one platform and one Kubernetes release, such as `vmware-k8s-1.33-fips`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub is_aws: bool,
    /// The 33 of 1.33.
    pub kubernetes_minor: u32,
    pub has_nvidia: bool,
    pub has_fips: bool,
}

impl FromStr for Variant {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "give a Kubernetes variant, such as vmware-k8s-1.33, \
                            vmware-k8s-1.33-fips or aws-k8s-1.33-nvidia";
        let (platform, rest) = text.split_once("-k8s-1.").ok_or(FORM)?;
        let (minor, flavour) = rest.split_at(rest.find('-').unwrap_or(rest.len()));
        if !matches!(platform, "aws" | "vmware")
            || !matches!(flavour, "" | "-fips" | "-nvidia" | "-nvidia-fips")
        {
            return Err(FORM);
        }
        Ok(Self {
            is_aws: platform == "aws",
            kubernetes_minor: minor.parse().map_err(|_| FORM)?,
            has_nvidia: flavour.contains("nvidia"),
            has_fips: flavour.contains("fips"),
        })
    }
}

impl Variant {
    /// The Kubernetes releases for which Bottlerocket has had a variant, up to the newest known.
    const MINORS: RangeInclusive<u32> = 15..=37;
    /// The first with FIPS, and the first for VMware in a release that can join.
    const FIRST_RECENT_MINOR: u32 = 28;

    /// Why Bottlerocket has no such variant, if so. `allows_newer` lets one pass that may have come since.
    pub fn why_absent(&self, allows_newer: bool) -> Option<&'static str> {
        let minor = self.kubernetes_minor;
        if self.has_nvidia && !self.is_aws {
            Some("only the aws variants have NVIDIA's drivers")
        } else if minor > *Self::MINORS.end() && !allows_newer {
            Some(
                "its Kubernetes release is newer than any known, so check it, or give --allow-unknown",
            )
        } else if minor < *Self::MINORS.start()
            || (minor < Self::FIRST_RECENT_MINOR && (self.has_fips || !self.is_aws))
        {
            Some("its Kubernetes release is too old")
        } else {
            None
        }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let platform = if self.is_aws { "aws" } else { "vmware" };
        let nvidia = if self.has_nvidia { "-nvidia" } else { "" };
        let fips = if self.has_fips { "-fips" } else { "" };
        write!(
            f,
            "{platform}-k8s-1.{}{nvidia}{fips}",
            self.kubernetes_minor
        )
    }
}

/// As much as is known of the OS that settings are for.
#[derive(Clone, Copy, Default)]
pub struct Build {
    /// `None` for the newest.
    pub version: Option<Version>,
    pub variant: Option<Variant>,
}

impl Build {
    pub fn of(os: &Os) -> Self {
        Self {
            version: os.version(),
            variant: os.variant_id.parse().ok(),
        }
    }

    pub fn is_at_least(&self, version: Version) -> bool {
        self.version.is_none_or(|own| own >= version)
    }

    pub fn is_aws(&self) -> bool {
        self.variant.is_some_and(|variant| variant.is_aws)
    }

    pub fn has_fips(&self) -> bool {
        self.variant.is_some_and(|variant| variant.has_fips)
    }
}
