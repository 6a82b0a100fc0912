use crate::support::*;
use hybrid_e2e::cloud::SECRET_MARKER;
use hybrid_e2e::sim::disguises;

#[test]
fn every_problem_is_reported_at_once_and_nothing_is_written() {
    let user_data = "iamra: maybe\nwrite_file: []\nwrite_files:\n- path: /var/lib/site/fine\n\
                     - path: /usr/bin/x\n- path: relative\n  permissions: '0999'\n";
    let machine = booted(SettingsFile::ssm().with_user_data(user_data));
    let status = machine.until_state("invalid", "");
    for problem in [
        "line 1, iamra: this value is not of the right form; give true or false",
        "line 2, write_file: this key is not known here; did you mean `write_files`?",
        "line 5, write_files[1].path: /usr/bin/x is read-only on Bottlerocket; choose",
        "line 6, write_files[2].path: `relative` is not an absolute path; give",
        "line 7, write_files[2].permissions",
    ] {
        assert!(
            status["reason"].as_str().unwrap().contains(problem),
            "{problem}: {status:#}"
        );
        assert!(machine.console().contains(problem));
    }
    assert_eq!(machine.run_once(), 78);
    assert!(!machine.path("/var/lib/site").exists());
    assert_eq!(machine.commit_count(), 0);
}

#[test]
fn bad_user_data_is_reported_while_the_api_is_down() {
    let machine = Machine::default().holding(&[Unit::Api]);
    machine.boot(&SettingsFile::ssm().with_user_data("iamra: [").to_toml());
    assert_eq!(machine.run_once(), 78);
}

#[test]
fn the_last_valid_user_data_carries_a_node_through_a_bad_edit_and_a_reboot() {
    let good = "write_files: [{path: /etc/site/rack, content: r12}]";
    let machine = booted(SettingsFile::ssm().with_user_data(good));
    machine.joined();
    assert_eq!(machine.mode(&format!("{OWN}/user-data.last-valid")), 0o600);
    machine.apply(&user_data_change(
        "write_files: [{path: /etc/site/rack, contents: r13}]",
    ));
    assert!(has_warning(
        &machine.until_state("invalid", "contents"),
        "last valid"
    ));
    machine.reboot();
    machine.until("the file is back", |world| {
        world.read("/etc/site/rack") == Some("r12".into())
    });
    machine.until("control is back", |world| world.cloud.sessions.len() == 2);
    machine.rotate();
}

#[test]
fn user_data_that_is_torn_under_a_running_agent_is_not_read() {
    let machine = joined("iam-ra");
    machine.write(&format!("{OWN}/user-data"), "");
    after_a_pass(&machine);
    assert_eq!(machine.status()["provider"], "iam-ra");
}

#[test]
fn no_planted_secret_shows_in_any_output() {
    let pair = identity(&Machine::default());
    let good = native_user_data(&pair);
    let key_line = pair.key.lines().nth(2).unwrap();
    for user_data in [
        good.clone(),
        good.replace(&format!("      {key_line}"), key_line),
        good.replace(&format!("      {key_line}"), &format!("    {key_line}: x")),
        good.replace(key_line, &key_line[1..]),
        good.replace("content: |", "content:"),
        good.replace("content: |", "permissions: |"),
        format!("iamra: {SECRET_MARKER}\nwrite_files: {SECRET_MARKER}"),
        format!("write_files:\n- path: {key_line}\n  content: [{SECRET_MARKER}]"),
        format!("{key_line}: 1\n{key_line}: 2"),
        format!("iamra: \"{SECRET_MARKER}\\q\""),
        format!("iamra: *{SECRET_MARKER}"),
        format!("iamra: !{SECRET_MARKER} x"),
        format!("iamra: !!int {SECRET_MARKER}"),
    ] {
        let machine = booted(SettingsFile::roles_anywhere(&pair).with_user_data(&user_data));
        machine.until_status("a verdict", |status| status["state"] != "waiting");
        let outputs = [
            machine.console(),
            String::from_utf8(machine.exec(&["status"]).stdout).unwrap(),
            machine.read(&format!("{OWN}/status.json")).unwrap(),
            machine
                .read(&format!("{OWN}/state.json"))
                .unwrap_or_default(),
        ];
        for form in [&key_line[8..40], SECRET_MARKER]
            .into_iter()
            .flat_map(disguises)
        {
            assert!(!outputs.concat().contains(&form), "{outputs:?}");
        }
    }
}
