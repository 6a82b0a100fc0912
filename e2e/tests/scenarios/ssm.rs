use crate::expiry::expire_credentials;
use crate::support::*;
use control::{CONTROL_ROOT, SSM_DIRECTORY, credentials_file, identity_config};

fn source() -> String {
    format!("{CONTROL_ROOT}/root/.aws/credentials")
}

fn config() -> String {
    format!("{SSM_DIRECTORY}/runtimeconfig/identity_config.json")
}

#[test]
fn each_rotation_is_one_commit_no_restart_and_no_console_line() {
    let machine = joined("ssm");
    let (commits, console) = (machine.commit_count(), machine.console());
    let last = (0..20)
        .map(|_| machine.rotate())
        .fold(None, |_, s| Some(s))
        .unwrap();
    let expiry = last.expires_at.to_string();
    machine.until_status("the expiry shows", |s| {
        s["credentials_expire_at"] == *expiry
    });
    assert_eq!(machine.commit_count(), commits + 20);
    assert_eq!(machine.world().kubelet_restarts, 1);
    assert_eq!(machine.console(), console);
}

#[test]
fn credentials_outlive_a_control_restart_and_are_followed_after_it() {
    let machine = joined("ssm").holding(&[Unit::Control]);
    let expiry = machine.status()["credentials_expire_at"].clone();
    machine.world().stop_control();
    assert_at_rest(&machine);
    assert_eq!(machine.status()["credentials_expire_at"], expiry);
    assert!(machine.world().kubelet_works());

    machine.release(Unit::Agent);
    machine.until_state("configured", "");
    machine.release(Unit::Control);
    let session = machine.wait("a fetch", || machine.world().cloud.sessions.get(1).cloned());
    machine.until_host_has(&session);
}

#[test]
fn torn_stale_and_foreign_files_never_reach_the_host() {
    let machine = joined("ssm");
    let first = machine.world().cloud.sessions[0].clone();
    let first_config = machine.read(&config()).unwrap();
    let good = machine.rotate();
    let good_config = machine.read(&config()).unwrap();
    let next = machine.world().cloud.open_session(&good.name);
    let foreign = machine.world().cloud.open_session("mi-0ffffffffffffffff");
    machine.world().cloud.session_life = SignedDuration::from_secs(-1);
    let expired = machine.world().cloud.open_session(&good.name);
    machine.world().cloud.session_life = SignedDuration::from_hours(1);
    let (whole, times) = (credentials_file(&next), identity_config(&next));
    let commits = machine.commit_count();
    for (file, config_file) in [
        (String::new(), times.clone()),
        (whole[..whole.len() - 5].into(), times.clone()),
        (
            whole.lines().take(3).map(|l| format!("{l}\n")).collect(),
            times.clone(),
        ),
        (whole.clone(), times[..times.len() - 9].into()),
        (credentials_file(&first), first_config),
        (credentials_file(&first), good_config),
        (credentials_file(&foreign), identity_config(&foreign)),
        (credentials_file(&expired), identity_config(&expired)),
    ] {
        machine.write(&config(), "");
        machine.write(&source(), file);
        machine.write(&config(), config_file);
        after_a_pass(&machine);
        assert_eq!(machine.commit_count(), commits);
        assert!(machine.world().kubelet_works());
    }
    machine.rotate();
}

#[test]
fn expiry_degrades_the_node_until_ssm_is_back() {
    let machine = joined("ssm");
    expire_credentials(&machine);
    machine.until_state("degraded", "credentials-expired");
    machine.rotate();
    machine.until_state("configured", "");
}

#[test]
fn a_disabled_control_container_is_named() {
    let machine = booted(SettingsFile::cluster());
    let status = machine.until_state("waiting", "control.enabled");
    assert!(has_warning(&status, "control-disabled"));
    assert_eq!(machine.run_once(), 75);
    assert_eq!(machine.commit_count(), 0);
}

#[test]
fn the_bootstrap_scripts_symlink_is_left_alone() {
    let machine = Machine::default().holding(&[Unit::Agent]);
    machine.boot(&SettingsFile::ssm().to_toml());
    let link = machine.path(render::AWS_CREDENTIALS);
    std::fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(machine.path(&source()), &link).unwrap();
    machine.release(Unit::Agent);
    let status = machine.until_state("configured", "");
    assert!(has_warning(&status, "symlink"));
    assert!(link.is_symlink());
    assert_eq!(machine.setting("aws.credentials"), Value::Null);
}

#[test]
fn other_profiles_in_the_credentials_stay() {
    let theirs = "[backup]\naws_access_key_id = OTHER\n";
    let machine = booted(SettingsFile::ssm().with(json!({"aws": {"credentials": base64(theirs)}})));
    assert_joins(&machine, "ssm");
    machine.rotate();
    assert!(
        machine
            .read(render::AWS_CREDENTIALS)
            .unwrap()
            .contains(theirs)
    );
}

#[test]
fn the_provider_id_that_ec2_generates_is_replaced() {
    let machine = Machine::new("aws-k8s-1.33", "1.50.0");
    let placeholder = json!({"kubernetes": {"hostname-override": "placeholder"}});
    machine.boot(&SettingsFile::ssm().with(placeholder).to_toml());
    assert_joins(&machine, "ssm");
}
