use crate::input::*;

const COMMAND: &str = "eks-hybrid-ssm-setup --activation-id=0a1b2c3d-1111-4222-8333-444455556666 \\\n  --activation-code=Example/Code+0123456 --region=us-west-2";

#[test]
fn harmless_lines_around_the_command_change_nothing() {
    let alone = accepted(COMMAND);
    assert!(alone.activation.is_some());
    for (before, after) in [
        (
            "#!/bin/bash\nset -euo pipefail\n\necho \"it's $(date); starting\" >&2\n",
            "\n",
        ),
        (
            "# don't edit\nsleep 5\nexec /usr/bin/",
            " # that's all\nprintf '%s\\n' 'done -> ok'\nexit 0\n",
        ),
        ("", "\necho 'two\nlines é'\nset +x\nlogger \\é done"),
    ] {
        assert_eq!(accepted(format!("{before}{COMMAND}{after}")), alone);
    }
}

#[test]
fn a_line_that_does_something_is_never_passed_over() {
    for line in [
        "echo a > /etc/a",
        "echo \"$(reboot)\"",
        "echo `id`",
        "echo a; reboot",
        "true && reboot",
        "mount /a",
        "exit 1",
    ] {
        assert_refused(format!("#!/bin/sh\n{line}\n{COMMAND}\n"), "shell script");
        assert_refused(format!("#!/bin/sh\n{COMMAND}\n{line}\n"), "bad-command");
    }
}

#[test]
fn a_command_behind_set_is_said_not_to_run() {
    let warns = |line: &str| {
        let warnings = read(format!("{line}\n{COMMAND}\n")).findings.warnings;
        warnings
            .iter()
            .any(|warning| warning.is(hybrid_core::finding::Code::NoEffect))
    };
    assert!(warns("set -e; mount /a") && !warns("set -e # a; b"));
}
