//! `hybridctl check`, held to what Bottlerocket's real programs were seen to do.

use crate::support::*;
use hybrid_e2e::{fixture_path, pki};
use regex_lite::RegexBuilder;

#[test]
fn every_row_of_the_table_holds() {
    let table = fixture("cases/verdicts/expected.tsv");
    let mut wrong = Vec::new();
    for row in table.lines().skip(1) {
        let [file, flags, exit, wanted, unwanted, _why] = row.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{row}");
        };
        let mut command = hybridctl(&fixture_path("cases/verdicts"));
        command
            .args(["check", file])
            .args(flags.split(' ').filter(|flag| *flag != "-"));
        let (code, output) = outcome(&mut command);
        // The file's own name must not count as naming the cause.
        let said = output.replace(file, "FILE");
        let has = |pattern| {
            RegexBuilder::new(pattern)
                .case_insensitive(true)
                .build()
                .unwrap()
                .is_match(&said)
        };
        if code.to_string() != exit
            || (wanted != "-" && !has(wanted))
            || (unwanted != "-" && has(unwanted))
        {
            wrong.push(format!("{row}\n{output}"));
        }
    }
    assert!(
        wrong.is_empty() && table.lines().count() > 40,
        "{}",
        wrong.join("\n")
    );
}

/// Each recorded value, with `check`'s report on a sound file that has it.
fn recorded() -> Vec<(Value, Value)> {
    let directory = tempfile::tempdir().unwrap();
    let rows = Vec::from_iter(
        fixture("recorded/values.jsonl")
            .lines()
            .map(|line| line.parse::<Value>().unwrap()),
    );
    let mut command = hybridctl(directory.path());
    command.args(["check", "--json", "--variant", "vmware-k8s-1.33"]);
    for (index, row) in rows.iter().enumerate() {
        let (name, file) = (
            format!("{index}.toml"),
            SettingsFile::ssm().with(row["settings"].clone()),
        );
        std::fs::write(directory.path().join(&name), file.to_toml()).unwrap();
        command.arg(name);
    }
    let report: Value = outcome(&mut command).1.parse().unwrap();
    rows.into_iter()
        .zip(report["files"].as_array().unwrap().clone())
        .collect()
}

#[test]
fn no_recorded_value_that_does_harm_passes_and_the_sensible_ones_do() {
    let mut wrong = Vec::new();
    let mut refused_though_taken = String::new();
    for (row, report) in recorded() {
        let (passes, warns) = (report["valid"] == true, report["warnings"] != json!([]));
        let holds = match row["outcome"].as_str().unwrap() {
            "garbled" => !passes || warns,
            "taken" => {
                if !passes {
                    refused_though_taken += &format!("{:.150}\n", row["settings"].to_string());
                }
                true
            }
            // A lone bundle with no `trusted` loses only itself, and the table of verdicts makes it a warning.
            _ => !passes || report["warnings"][0]["code"] == "untrusted-ca",
        };
        if !holds {
            wrong.push(row.to_string());
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    let listed = fixture("recorded/taken-but-refused.txt");
    assert!(
        listed.split_once("\n\n").unwrap().1 == refused_though_taken,
        "\n{refused_though_taken}"
    );
}

#[test]
fn the_simulated_templates_break_and_garble_what_the_real_ones_did() {
    let machine =
        Machine::default().holding(&[Unit::Api, Unit::Agent, Unit::Control, Unit::Kubelet]);
    let mut judged = 0;
    for line in fixture("recorded/values.jsonl").lines() {
        let row: Value = line.parse().unwrap();
        if row["outcome"] != "breaks" && row["outcome"] != "garbled" {
            continue;
        }
        let mut world = machine.world();
        world.replace_disk("vmware-k8s-1.33", "1.68.0");
        let booted = world
            .read_user_data(&SettingsFile::ssm().with(row["settings"].clone()).to_toml())
            .and_then(|()| world.power_on());
        if row["outcome"] == "garbled" {
            let files = hybrid_e2e::run(&world.path("/etc"), "grep -r -h . .");
            assert!(
                ["&amp;", "&quot;", "&#x"]
                    .iter()
                    .any(|entity| files.contains(entity)),
                "{line}"
            );
        } else {
            let has_lost_a_ca = line.contains("pki")
                && world.read(render::CA_BUNDLE) == Some(world.store.public_roots.clone());
            let is_whole = world.is_toml(render::REGISTRIES) && world.is_toml(render::UPDATES);
            assert!(booted.is_err() || !is_whole || has_lost_a_ca, "{line}");
        }
        judged += 1;
    }
    assert_eq!(judged, 58);
}

fn codes(file: impl AsRef<[u8]>, flags: &str) -> String {
    findings(file, &Vec::from_iter(flags.split_whitespace())).join(" ")
}

#[test]
fn the_variant_and_the_version_decide_what_depends_on_them() {
    let gpu = json!({"kubelet-device-plugins": {"nvidia": {"time-slicing": {"replicas": 4}}}});
    let pool = json!({"autoscaling": {"should-wait": true}});
    let oom = json!({"kubernetes": {"single-process-oom-kill": true}});
    let ids = json!({"kubernetes": {"ids-per-pod": 65536}});
    let config = |text| json!({"aws": {"config": base64(text)}});
    for (change, flags, expected) in [
        (&gpu, "", "warning:needs-variant"),
        (&gpu, "--variant aws-k8s-1.33-nvidia-fips", ""),
        (&gpu, "--variant aws-k8s-1.33", "error:wrong-variant"),
        (&pool, "", "warning:needs-variant"),
        (&pool, "--variant aws-k8s-1.33", ""),
        (&oom, "", "warning:needs-variant"),
        (&oom, "--variant vmware-k8s-1.31", "warning:no-effect"),
        (&oom, "--variant vmware-k8s-1.32", ""),
        (&ids, "--os-version 1.66.0", "warning:no-effect"),
        (&ids, "", ""),
        (
            &config("[default]"),
            "--variant vmware-k8s-1.33-fips",
            "warning:no-fips",
        ),
        (
            &config("[default]\nuse_fips_endpoint=true"),
            "--variant vmware-k8s-1.33-fips",
            "",
        ),
        (
            &json!({}),
            "--variant vmware-k8s-1.31 --os-version 1.36.0",
            "error:os-too-old",
        ),
        (&json!({}), "--variant aws-k8s-1.31 --os-version 1.36.0", ""),
    ] {
        let file = SettingsFile::ssm().with(change.clone()).to_toml();
        assert_eq!(codes(file, flags), expected, "{change} {flags}");
    }
    assert_eq!(check_with("s.toml", "", &["--variant", "aws-ecs-2"]).0, 2);
}

#[test]
fn guestinfo_is_read_as_strictly_as_bottlerocket_reads_it() {
    let mut file = SettingsFile::ssm().to_toml();
    while file.len() % 3 != 1 {
        file += "\n";
    }
    let encoded = base64(&file);
    assert_eq!(codes(&encoded, ""), "");
    let wrapped = format!("{}\n{}", &encoded[..76], &encoded[76..]);
    for spoilt in [format!("{encoded}\n"), encoded.replace('=', ""), wrapped] {
        assert_eq!(codes(spoilt, ""), "error:bad-encoding");
    }
    let noise = String::from_iter((0..100_000).map(|_| fastrand::alphanumeric()));
    let large = SettingsFile::ssm().with(json!({"motd": noise})).to_toml();
    assert_eq!(codes(large, ""), "warning:large-guestinfo");
}

#[test]
fn the_helpers_command_is_read_as_the_helper_reads_it() {
    let identity = pki::Authority::root("r").issue("node-01");
    let long = "a".repeat(32) + "." + &"b".repeat(31);
    for (from, to, expected) in [
        (":trust-anchor/", ":alias/trust-anchor/", ""),
        (":profile/", ":alias/profile/", ""),
        (":profile/", ":alias/trust-anchor/", "error:bad-helper"),
        ("= aws_signing", "= /usr/bin/aws_signing", ""),
        ("= aws_signing", "= ./aws_signing", "error:bad-helper"),
        (
            " --role-arn",
            " --session-duration=900 --no-verify-ssl --role-arn",
            "",
        ),
        (
            " --role-arn",
            " --session-duration 1h --role-arn",
            "error:bad-helper",
        ),
        (
            " --role-arn",
            " --region --with-proxy --role-arn",
            "error:bad-helper",
        ),
        (" --role-arn", " -with-proxy --role-arn", "error:bad-helper"),
        (
            "name node-01",
            &format!("name {long}"),
            "error:bad-node-name warning:cn-mismatch",
        ),
    ] {
        let config = helper_config(CERTIFICATE, KEY, "node-01").replace(from, to);
        let file = SettingsFile::roles_anywhere(&identity)
            .with(json!({"aws": {"config": base64(config)}}));
        assert_eq!(codes(file.to_toml(), ""), expected, "{to}");
    }
}

#[test]
fn a_helper_that_cannot_run_degrades_the_node_as_it_fails_check() {
    for (from, to, code) in [
        ("= aws_signing", "= /opt/aws_signing", "bad-helper"),
        (
            "us-west-2:111122223333:profile",
            "eu-west-1:111122223333:profile",
            "region-mismatch",
        ),
    ] {
        let machine = Machine::default();
        let config = helper_config(CERTIFICATE, KEY, "node-01").replace(from, to);
        let file = settings_for(&machine, "iam-ra")
            .with(json!({"aws": {"config": base64(config)}}))
            .to_toml();
        assert_eq!(codes(&file, ""), format!("error:{code}"));
        machine.boot(&file);
        machine.until_state("degraded", code);
        assert!(
            machine
                .doctor()
                .iter()
                .any(|check| check["name"] == "settings" && check["result"] == "fail")
        );
    }
}

#[test]
fn a_certificate_that_ends_this_week_is_named() {
    let identity = pki::Authority::root("r").issue_for("node-01", pki::valid_for(5 * 24 * 3600));
    assert_eq!(
        codes(SettingsFile::roles_anywhere(&identity).to_toml(), ""),
        "warning:certificate-expiring"
    );
}

#[test]
fn a_verdict_that_cannot_be_printed_is_a_failure() {
    let mut command = hybridctl(&fixture_path("cases/verdicts"));
    command
        .args(["check", "--json", "sound.toml"])
        .stdout(std::fs::File::create("/dev/full").unwrap());
    let (code, output) = outcome(&mut command);
    assert!(code == 1 && output.contains("standard output"), "{output}");
}
