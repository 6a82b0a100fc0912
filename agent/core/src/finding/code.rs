//! Every finding code, with its usual severity. Whoever files a finding may know better.

/// What a finding means for a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// It stops the boot, the agent, kubelet or the join.
    Error,
    /// Something has yet to happen, and may well happen by itself.
    Wait,
    /// The node works, but this may hurt later.
    Warning,
}

macro_rules! codes {
    ($($severity:ident { $($variant:ident = $name:literal,)* })*) => {
        /// What scripts know a finding by. A released code keeps its name.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, derive_more::Display)]
        #[display("{}", self.name())]
        pub enum Code {
            $($(#[serde(rename = $name)] $variant,)*)*
        }

        impl Code {
            pub const ALL: &[Code] = &[$($(Code::$variant,)*)*];

            pub fn name(self) -> &'static str {
                match self {
                    $($(Code::$variant => $name,)*)*
                }
            }

            pub fn severity(self) -> Severity {
                match self {
                    $($(Code::$variant => Severity::$severity,)*)*
                }
            }
        }
    };
}

codes! {
    Error {
        ApiRefused = "api-refused",
        AuthenticationMode = "authentication-mode",
        AwsRefused = "aws-refused",
        BadCommand = "bad-command",
        BadCsv = "bad-csv",
        BadEncoding = "bad-encoding",
        BadHelper = "bad-helper",
        BadImage = "bad-image",
        BadJson = "bad-json",
        BadKey = "bad-key",
        BadMime = "bad-mime",
        BadName = "bad-name",
        BadNetwork = "bad-network",
        BadNodeName = "bad-node-name",
        BadOva = "bad-ova",
        BadPath = "bad-path",
        BadPem = "bad-pem",
        BadToml = "bad-toml",
        BadValue = "bad-value",
        BadYaml = "bad-yaml",
        BothProviders = "both-providers",
        CertificateExpired = "certificate-expired",
        CertificateUntrusted = "certificate-untrusted",
        ClockSkew = "clock-skew",
        Clone = "clone",
        ClusterIncomplete = "cluster-incomplete",
        ControlDisabled = "control-disabled",
        CredentialsExpired = "credentials-expired",
        DiscoveryFailed = "discovery-failed",
        ForbiddenPath = "forbidden-path",
        ForeignVm = "foreign-vm",
        HalfPair = "half-pair",
        KeyEncrypted = "key-encrypted",
        KeyMismatch = "key-mismatch",
        KubeletConflict = "kubelet-conflict",
        KubeletExits = "kubelet-exits",
        Limit = "limit",
        MissingKey = "missing-key",
        NoAgent = "no-agent",
        NoHelper = "no-helper",
        NoToken = "no-token",
        NotConverging = "not-converging",
        NotSuperpowered = "not-superpowered",
        NotText = "not-text",
        OsTooOld = "os-too-old",
        OtherFleet = "other-fleet",
        PairRefused = "pair-refused",
        PrivateEcr = "private-ecr",
        SameIdentity = "same-identity",
        SecretInOva = "secret-in-ova",
        SettingDoesNotStay = "setting-does-not-stay",
        SettingTooNew = "setting-too-new",
        StandaloneMode = "standalone-mode",
        StopsBoot = "stops-boot",
        StopsPulls = "stops-pulls",
        TokenSpent = "token-spent",
        TooManyFindings = "too-many-findings",
        UnknownKey = "unknown-key",
        Unreachable = "unreachable",
        Unreadable = "unreadable",
        UnresolvedSecret = "unresolved-secret",
        Unsupported = "unsupported",
        WriteFailed = "write-failed",
        WrongFile = "wrong-file",
        WrongVariant = "wrong-variant",
    }
    Wait {
        ApiUnreachable = "api-unreachable",
        ApplyPending = "apply-pending",
        CertificateNotYetValid = "certificate-not-yet-valid",
        DiscoveryPending = "discovery-pending",
        Enrolling = "enrolling",
        KubeletStarting = "kubelet-starting",
        NoCredentials = "no-credentials",
        NoPair = "no-pair",
        NoStatus = "no-status",
        NotRegistered = "not-registered",
        PairOnTrial = "pair-on-trial",
    }
    Warning {
        AddressLost = "address-lost",
        AwsBusy = "aws-busy",
        AwsFilesUnreadable = "aws-files-unreadable",
        CertificateExpiring = "certificate-expiring",
        CertificateUsage = "certificate-usage",
        ChainUnused = "chain-unused",
        CheckFailed = "check-failed",
        CloneSeen = "clone-seen",
        CloudProvider = "cloud-provider",
        ClusterAccess = "cluster-access",
        ClusterCaBehind = "cluster-ca-behind",
        ClusterMismatch = "cluster-mismatch",
        ClusterUnchecked = "cluster-unchecked",
        CnMismatch = "cn-mismatch",
        ControlRestarted = "control-restarted",
        CredentialsLinked = "credentials-linked",
        EvictionOff = "eviction-off",
        Garbled = "garbled",
        HeldBack = "held-back",
        KubeletFilesUnrecognised = "kubelet-files-unrecognised",
        LargeGuestinfo = "large-guestinfo",
        LeftInPlace = "left-in-place",
        MachineChanged = "machine-changed",
        MirrorUnused = "mirror-unused",
        MountsHeld = "mounts-held",
        NameMismatch = "name-mismatch",
        NeedsVariant = "needs-variant",
        NoActivation = "no-activation",
        NoClusterDns = "no-cluster-dns",
        NoEffect = "no-effect",
        NoFips = "no-fips",
        NoImageProvider = "no-image-provider",
        NoInotify = "no-inotify",
        NoProvider = "no-provider",
        NoServingCertificate = "no-serving-certificate",
        NoSshKey = "no-ssh-key",
        NoUpdates = "no-updates",
        NodeLeftBehind = "node-left-behind",
        Overridden = "overridden",
        PairInMemory = "pair-in-memory",
        PairPermissions = "pair-permissions",
        PairSuperseded = "pair-superseded",
        PairUnused = "pair-unused",
        ProviderId = "provider-id",
        ProviderUnchanged = "provider-unchanged",
        RegionMismatch = "region-mismatch",
        RenewalFailing = "renewal-failing",
        ReportFailed = "report-failed",
        SecretLogged = "secret-logged",
        SessionName = "session-name",
        ShortSession = "short-session",
        StateUnreadable = "state-unreadable",
        TwoMachines = "two-machines",
        UntrustedCa = "untrusted-ca",
        UpdateUnfinished = "update-unfinished",
        UsingLastValid = "using-last-valid",
    }
}
