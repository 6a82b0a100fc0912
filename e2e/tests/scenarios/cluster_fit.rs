//! What `check` holds a fleet to: its cluster's description, and what Bottlerocket and AWS have.

use crate::folder::Folder;
use crate::support::*;

fn with(keys: &str, cluster: Value) -> Folder {
    let folder = Folder::with_pool(keys);
    let described = SettingsFile(folder.read("fleet/lab.json").parse().unwrap());
    folder.write(
        "fleet/lab.json",
        described.with(json!({"cluster": cluster})).0.to_string(),
    );
    folder
}

#[test]
fn a_variant_must_exist_and_suit_the_cluster() {
    let on = |variant: &str| {
        with(
            &format!("os: {{variant: {variant}}}"),
            json!({"version": "1.33"}),
        )
    };
    on("vmware-k8s-1.33").renders();
    on("vmware-k8s-1.30").renders();
    on("vmware-k8s-1.34").refuses("newer than the cluster");
    on("vmware-k8s-1.29").refuses("too old for the cluster");
    for absent in [
        "vmware-k8s-1.33-nvidia",
        "vmware-k8s-1.330",
        "aws-k8s-1.3",
        "vmware-k8s-1.27",
    ] {
        on(absent).refuses("no such variant");
    }
    let later = with("os: {variant: vmware-k8s-1.60}", json!({"version": "1.60"}));
    assert_eq!(later.run("check fleet.yaml --allow-unknown").0, 0);
}

#[test]
fn an_address_must_be_in_the_clusters_node_networks() {
    let cluster = json!({"remoteNetworkConfig": {"remoteNodeNetworks": [{"cidrs": ["10.9.0.0/16", "10.20.0.0/24"]}]}});
    let at = |address: &str| {
        with(
            &format!(
                "network: {{nameServers: [10.0.0.2], interfaces: {{eth0: {{addresses: [{address}/16]}}}}}}"
            ),
            cluster.clone(),
        )
    };
    at("10.20.0.7").renders();
    at("10.20.1.7").refuses("outside the cluster's remoteNodeNetworks");
    with("kubelet: {flags: [--node-ip=10.1.1.1]}", cluster).refuses("remoteNodeNetworks");
}

#[test]
fn access_of_both_kinds_is_a_warning() {
    for is_public in [false, true] {
        let access = json!({"resourcesVpcConfig": {"endpointPublicAccess": is_public, "endpointPrivateAccess": true}});
        assert_eq!(
            with("", access)
                .renders()
                .contains("warning[cluster-access]"),
            is_public
        );
    }
}

#[test]
fn fips_needs_a_region_that_has_it() {
    let arn =
        |region: &str| json!({"arn": format!("arn:aws:eks:{region}:111122223333:cluster/lab")});
    let config = |value: bool| {
        format!(
            r#"settings: {{aws: {{config: {{fromText: "[default]\nuse_fips_endpoint={value}"}}}}}}"#
        )
    };
    let variant = "os: {variant: vmware-k8s-1.33-fips}";
    with(variant, arn("ca-central-1")).renders();
    with(variant, arn("eu-central-1")).refuses("eu-central-1 has none");
    with(&config(true), arn("eu-central-1")).refuses("eu-central-1 has none");
    with(
        &format!("{variant}, {}", config(false)),
        arn("eu-central-1"),
    )
    .renders();
}

#[test]
fn another_tools_description_is_called_that() {
    let folder = Folder::with_pool("");
    folder.write(
        "fleet/lab.json",
        r#"[{"Name": "lab", "Endpoint": "https://a.example"}]"#,
    );
    folder.refuses("this describes no cluster");
}

#[test]
fn a_login_for_the_registry_alone_is_a_warning() {
    let registry = "settings: {container-registry: {mirrors: {docker.io: ['https://mirror.example']}, credentials: [{registry: docker.io, username: a, password: b}]}}";
    assert!(
        Folder::with_pool(registry)
            .renders()
            .contains("list the login under mirror.example too")
    );
}

#[test]
fn a_continued_line_and_a_parameter_with_its_value_are_named() {
    let config =
        helper_config(CERTIFICATE, KEY, "node-01").replace(" --role-arn", "\n    --role-arn");
    let settings = SettingsFile::roles_anywhere(&identity(&Machine::default()))
        .with(json!({"aws": {"config": base64(config)}}));
    let (code, said) = check("settings.toml", settings.to_toml());
    assert!(
        code == 78
            && said.contains("--role-arn is on a later line")
            && !said.contains("is missing"),
        "{said}"
    );
    let said =
        Folder::with_pool("settings: {boot: {kernel: {systemd.unified_cgroup_hierarchy=0: []}}}")
            .refuses("`systemd.unified_cgroup_hierarchy` has its value");
    assert!(!said.contains("not shown"), "{said}");
}
