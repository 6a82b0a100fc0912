//! When the agent takes first-boot user-data out of the journal, and when it leaves the journal alone.

use super::*;

fn is_scrub(action: &Action) -> bool {
    matches!(action, Action::ScrubJournal(_))
}

fn scrubs(host: &mut FakeHost) -> bool {
    host.pass().all_actions.iter().any(is_scrub)
}

fn with_setting(key: &str, value: &str) -> FakeHost {
    let mut host = FakeHost::new(&role_config("node-01", None, false));
    host.live.set(key, value);
    host
}

/// As on a node, the user-data is in the settings too.
fn with_user_data(user_data: &str) -> FakeHost {
    let mut host = FakeHost::new(user_data);
    let key = |name| format!("host-containers.{CONTAINER}.{name}");
    host.live.set(&key("user-data"), to_base64(user_data));
    host.live.set(&key("source"), "registry.example/agent:1");
    host.live.set(&key("enabled"), true);
    host.live.set(&key("superpowered"), true);
    host
}

#[test]
fn any_secret_of_a_first_boot_is_taken_out_before_all_else_and_only_once() {
    for mut host in [
        with_user_data(&ssm_config("")),
        with_user_data(&with_pair(&pair(YEAR))),
        with_user_data(&crate::enrolled::with_token("hvs.token")),
        with_user_data("write_files: [{path: /etc/token, content: a}]"),
        with_user_data("this cannot: [be read"),
        with_setting(PROXY, "http://node:password@proxy.example"),
        with_setting(CONTROL_USER_DATA, "e30="),
        with_setting(CONFIG, &to_base64("[default]\naws_secret_access_key = a")),
    ] {
        host.network = Box::new(|_, _| None);
        assert!(is_scrub(&host.pass().all_actions[0]), "{:?}", host.live);
        assert!(!scrubs(&mut host));
        host.restart();
        assert!(!scrubs(&mut host));
    }
}

#[test]
fn a_first_boot_with_no_secret_keeps_its_journal() {
    let mut host = with_user_data(&role_config("node-01", None, false));
    host.live.set(CONFIG, to_base64("[default]\n"));
    host.live.set(PROXY, "http://proxy.example");
    assert!(!scrubs(&mut host));
}

#[test]
fn a_node_that_may_have_joined_keeps_its_journal() {
    let signs: [fn(&mut FakeHost); 4] = [
        |host| {
            host.disk
                .put(&format!("{OWN}/user-data.last-valid"), "", START)
        },
        |host| {
            host.disk
                .put("/var/lib/kubelet/pki/kubelet-server-current.pem", "", START)
        },
        |host| _ = host.disk.links.insert(AWS_CREDENTIALS.into()),
        |host| host.live.set(NODE_NAME, INSTANCE),
    ];
    for sign in signs {
        let mut host = with_user_data(&ssm_config(""));
        sign(&mut host);
        host.restart();
        assert!(!scrubs(&mut host));
    }
}

#[test]
fn a_node_that_joined_but_could_store_nothing_keeps_its_journal() {
    let mut host = with_user_data(&with_pair(&pair(YEAR)));
    host.fails = |action| matches!(action, Action::Save(..)).then_some(Code::WriteFailed);
    host.settle();
    assert!(host.live.decoded(CONFIG).expose().contains(OWN_KEY));
    host.restart();
    assert!(!scrubs(&mut host));
}

#[test]
fn so_does_one_that_is_on_its_way_from_ssm_and_has_no_credentials() {
    let mut host = with_user_data(&ssm_config(""));
    host.fails = |action| matches!(action, Action::Save(..)).then_some(Code::WriteFailed);
    host.settle();
    host.live.set(NODE_NAME, "node-01");
    host.live.set(CREDENTIALS, "");
    host.restart();
    assert!(!scrubs(&mut host));
}

#[test]
fn a_kill_before_the_result_is_stored_begins_it_anew() {
    let mut host = with_user_data(&ssm_config(""));
    host.kill_after = Some(0);
    assert!(scrubs(&mut host));
    assert!(scrubs(&mut host));
}

#[test]
fn a_failure_is_a_warning_for_a_week_and_the_node_joins() {
    let mut host = with_user_data(&ssm_config(""));
    host.fails = |action| is_scrub(action).then_some(Code::SecretLogged);
    assert_eq!(host.settle().verdict(), "configured +secret-logged");
    host.restart();
    at_second(&mut host, 7 * DAY - 60);
    assert_eq!(host.settle().verdict(), "configured +secret-logged");
    at_second(&mut host, 7 * DAY);
    assert_eq!(host.settle().verdict(), "configured");
}
