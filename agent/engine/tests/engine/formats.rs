use crate::input::*;
use hybrid_core::bottlerocket::host::Owner;

#[test]
fn scripts_and_cloud_inits_other_inputs_are_not_taken_for_comments() {
    for (input, name) in [
        ("#!/bin/bash\n# nothing\n", "shell script"),
        ("#include\n", "#include"),
        ("## template: jinja\n#cloud-config\n", "template"),
        ("#cloud-config\nntp: {}", "settings.ntp"),
        (
            "write_files: [{path: /etc/a, source: {uri: 'https://a'}}]",
            "source",
        ),
        ("write_files: [{path: /etc/a, owner: ubuntu}]", "owner"),
        ("write_files: [{path: /etc/a, encoding: rot13}]", "encoding"),
        ("write_files: [{path: /etc/../usr/a}]", "`..`"),
        ("[settings.kubernetes]\n", "settings file"),
        ("kind: Pod", "NodeConfig"),
        ("iamra:\u{a0}true\nagent: {}", "line 1 has a no-break space"),
        ("```yaml\niamra: true\n```", "line 1 has a Markdown fence"),
        (
            &mime("b", &[("text/x-shellscript", "echo")]),
            "text/x-shellscript",
        ),
        (&format!("{HEAD}write_files: []"), "`---`"),
    ] {
        assert_refused(input, name);
    }
}

#[test]
fn a_damaged_archive_loses_nothing_silently() {
    let whole = mime(
        "b",
        &[
            ("text/cloud-config", "iamra: true"),
            ("text/cloud-config", "agent: {}"),
        ],
    );
    accepted(&whole);
    for (from, to) in [
        ("--b--\n", ""),
        ("config\n\niamra", "config\niamra"),
        ("\n\n--b\n", "\n\n--c\n"),
        ("true\n--b\n", "true\n--b--\n"),
        ("=\"b\"", "=\"c\""),
    ] {
        assert_refused(whole.replacen(from, to, 1), "bad-mime");
    }
}

#[test]
fn a_command_line_is_never_expanded() {
    let command = case("aws-ssm-command.txt");
    let split = command
        .replace(" --", " \\ \r\n  --")
        .replace("region=", "region ");
    assert_eq!(
        accepted(format!("#!/bin/sh\r\nset -e\r\n{split}")),
        accepted(&command)
    );
    assert_eq!(
        accepted(mime("b", &[("text/x-shellscript", &command)])),
        accepted(&command)
    );
    assert_refused(
        command.replace("Example/Code+0123456", "${SSM_ACTIVATION_CODE}"),
        "--activation-code",
    );
    assert_refused(
        command.replace("--region", "--regoin"),
        "did you mean `--region`",
    );
    assert_refused(format!("{command}\nreboot"), "bad-command");
    assert_refused(
        command.replace("0123456\"", "0123456\";reboot"),
        "bad-command",
    );
}

#[test]
fn deferred_entries_come_last_and_owners_are_numbers() {
    let spec = accepted(
        "write_files:\n- {path: /etc/a, content: c, append: true, defer: true}\n\
         - {path: /etc/a, content: a, owner: '7:8'}\n- {path: /etc/a, content: b, append: yes}",
    );
    let file = &spec.files[0];
    assert_eq!(
        (&file.data.content.expose()[..], file.append),
        (&b"abc"[..], false)
    );
    assert_eq!(file.data.owner, Owner { user: 7, group: 8 });
}

#[test]
fn no_name_or_arn_can_add_to_aws_config() {
    let valid = case("nodeconfig-iamra-multidoc.yaml");
    for extra in ["\\n[x]", " --debug", "\\\"", "'"] {
        for value in ["node-01", "arn:aws:iam::111122223333:role/HybridNode"] {
            assert_refused(
                valid.replace(value, &format!("\"{value}{extra}\"")),
                "bad-value",
            );
        }
    }
    assert_refused(
        valid.replace(
            "      nodeName",
            "      privateKeyPath: \"/var/a\\nb\"\n      nodeName",
        ),
        "bad-path",
    );
}

#[test]
fn a_node_config_that_is_only_written_to_a_file_is_pointed_out() {
    let sample = case("ubuntu-cloud-config-runcmd.yaml");
    let warnings = read(&sample[..sample.find("runcmd").unwrap()])
        .findings
        .warnings;
    assert!(warnings[0].cause.contains("writes a NodeConfig"));
}
