//! The agent's own form of user-data, of which cloud-config is a spelling.

use super::Draft;
use crate::bottlerocket::host::Version;
use crate::bottlerocket::model;
use crate::bottlerocket::path::HostPath;
use crate::document::tree::{Element, Value};
use crate::finding::{Code, Finding};
use crate::spec::Provider;
use jiff::SignedDuration;
use std::{ops::RangeInclusive, time::Duration};

/// `merge_how` asks for what always happens here: the lists of several documents add up.
const KEYS: [&str; 5] = ["iamra", "write_files", "agent", "merge_how", "fleet"];
/// The options that the first release lacks, each with the release that brought it.
const LATER_OPTIONS: [(&str, Version); 4] = [
    ("report", Version(0, 2, 0)),
    ("enroll", Version(0, 3, 0)),
    ("update_timeout", Version(0, 3, 0)),
    ("updates", Version(0, 3, 0)),
];
const OPTIONS: [&str; 8] = [
    "enroll",
    "pod_identity",
    "report",
    "restart_control",
    "metrics_file",
    "ignore_unsupported",
    "updates",
    "update_timeout",
];
/// SSM's credentials may have only half an hour left, and must outlast a trial and its roll-back.
const UPDATE_TIMEOUTS: RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_mins(20);

pub const NO_SHELL: &str =
    "give the agent the NodeConfig itself, and move other commands to a bootstrap container";

/// cloud-init's other top-level keys, and what does their work on Bottlerocket.
const MODULES: [(&str, &str); 8] = [
    ("runcmd bootcmd power_state phone_home", NO_SHELL),
    (
        "packages package_update package_upgrade package_reboot_if_required apt apt_pipelining \
         apt_reboot_if_required apt_update apt_upgrade apk_repos yum_repos yum_repo_dir zypper snap \
         repo_update repo_upgrade ansible chef puppet salt_minion mcollective landscape spacewalk \
         lxd wireguard fan drivers rh_subscription ubuntu_advantage ubuntu_pro",
        "run the software in a host container or a DaemonSet",
    ),
    (
        "users user groups ssh ssh_authorized_keys ssh_keys ssh_pwauth ssh_deletekeys ssh_import_id \
         ssh_genkeytypes ssh_publish_hostkeys ssh_quiet_keygen ssh_fp_console_blacklist \
         ssh_key_console_blacklist no_ssh_fingerprints allow_public_ssh_keys authkey_hash chpasswd \
         password disable_root disable_root_opts",
        "give SSH keys to the admin container in first-boot settings",
    ),
    (
        "hostname fqdn preserve_hostname manage_etc_hosts prefer_fqdn_over_hostname create_hostname_file",
        "remove it: the agent sets the host name to the node's name",
    ),
    ("ntp", "set settings.ntp.time-servers"),
    ("ca_certs ca-certs", "set settings.pki"),
    ("resolv_conf manage_resolv_conf", "set settings.dns"),
    (
        "mounts mount_default_fields disk_setup fs_setup device_aliases growpart resize_rootfs swap \
         timezone locale locale_configfile keyboard final_message output reporting rsyslog network \
         cloud_init_modules cloud_config_modules cloud_final_modules autoinstall byobu_by_default \
         disable_ec2_metadata grub-dpkg grub_dpkg launch-index merge_type migrate random_seed rpi \
         system_info updates vendor_data version datasource datasource_list",
        "remove it",
    ),
];

pub fn read(document: &Element, draft: &mut Draft) {
    if !matches!(document.value, Value::Map(_)) {
        let forms = "a NodeConfig, `iamra` and `write_files`, MIME, or one of AWS's command lines";
        return draft.findings.error(document.expected(forms));
    }
    for (key, element) in document.entries(&mut draft.findings) {
        let module = MODULES
            .iter()
            .find(|(names, _)| names.split(' ').any(|name| name == key));
        if let Some((_, way_out)) = module {
            let cause = format!("Bottlerocket has no cloud-init to carry out `{key}`");
            draft
                .unsupported
                .error(Code::Unsupported.at(&element.place, cause, *way_out));
        } else if !KEYS.contains(&key.as_str()) {
            draft.findings.error(element.unknown_key(key, &KEYS[..3]));
        }
    }
    match document.flag("iamra", &mut draft.findings) {
        Some(true) => draft.choose(Provider::RolesAnywhere, "`iamra: true`", &document.place),
        Some(false) => draft.choose(Provider::Ssm, "`iamra: false`", &document.place),
        None => {}
    }
    if let Some(list) = document.get("write_files") {
        super::write_files::read(list, draft);
    }
    if let Some(options) = document.get("agent") {
        read_options(options, draft);
    }
    if let Some(lists) = document.get("fleet") {
        read_fleet_lists(lists, draft);
    }
}

/// Only `hybridctl` writes these.
fn read_fleet_lists(given: &Element, draft: &mut Draft) {
    let (options, findings) = (&mut draft.spec.options, &mut draft.findings);
    given.allow_keys(&["settings", "secret", "held"], findings);
    for (name, keys) in [
        ("settings", &mut options.fleet_settings),
        ("secret", &mut options.secret_settings),
        ("held", &mut options.held_settings),
    ] {
        for item in given.items_of(name, findings) {
            keys.extend(findings.keep(item.text()).map(model::stored_key));
        }
    }
}

fn read_options(given: &Element, draft: &mut Draft) {
    let (options, findings) = (&mut draft.spec.options, &mut draft.findings);
    given.allow_keys(&OPTIONS, findings);
    let later = |(key, release)| Some((given.get(key)?.place.clone(), release));
    draft
        .later_keys
        .extend(LATER_OPTIONS.into_iter().filter_map(later));
    for (key, option) in [
        ("pod_identity", &mut options.pod_identity),
        ("report", &mut options.report),
        ("updates", &mut options.updates),
        ("restart_control", &mut options.restart_control),
        ("ignore_unsupported", &mut draft.ignore_unsupported),
    ] {
        *option = given.flag(key, findings).unwrap_or(*option);
    }
    if let Some(element) = given.get("metrics_file") {
        options.metrics_file = findings.keep(HostPath::writable_at(element));
    }

    if let Some(element) = given.get("update_timeout") {
        let timeout = element.parsed("a time from 10s to 20m, such as 5m", |text| {
            let time = Duration::try_from(text.parse::<SignedDuration>().ok()?).ok()?;
            UPDATE_TIMEOUTS.contains(&time).then_some(time)
        });
        options.update_timeout = findings.keep(timeout).unwrap_or(options.update_timeout);
    }
    if let Some(element) = given.get("enroll") {
        options.enroll = super::enroll::read(element, findings);
        draft.enroll_place = Some(element.place.clone());
    }
    if options.updates && !options.report {
        let cause = "an update reaches a node through its Node, which `report: false` leaves alone";
        findings.error(Code::BadValue.at(&given.place, cause, "remove `report`, or `updates`"));
    }
}

/// cloud-init's other kinds of input. YAML would take their first line for a comment.
pub fn not_a_document(text: &str, origin: &str) -> Option<Finding> {
    let kinds = [
        ("#!", "a shell script", NO_SHELL),
        ("#cloud-boothook", "a boothook", NO_SHELL),
        ("#part-handler", "a part handler", NO_SHELL),
        (
            "#include",
            "an #include list",
            "put what it names in the user-data itself",
        ),
        ("## template:", "a template", "render it first"),
    ];
    let starts = |(start, ..): &(&str, _, _)| text.trim_start().starts_with(start);
    let (_, kind, way_out) = kinds.into_iter().find(starts)?;
    let cause = format!("this is {kind}, which nothing on Bottlerocket runs");
    Some(Code::Unsupported.at(origin, cause, way_out))
}
