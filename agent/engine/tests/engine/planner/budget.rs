//! Another program keeps undoing what the agent does.

use super::*;

/// The seconds at which the agent acts, if the rival strikes before each pass that found all well.
fn put_backs(host: &mut FakeHost, end: u64, rival: fn(&mut FakeHost)) -> Vec<u64> {
    let seconds = host.second + 1..end;
    let acts = |second: &u64| {
        host.second = *second;
        rival(host);
        let is_put_back = |action: &Action| !matches!(action, Action::Apply(_));
        let has_acted = host.pass().actions.iter().any(is_put_back);
        if has_acted {
            host.render();
            host.pass();
        }
        has_acted
    };
    seconds.filter(acts).collect()
}

fn sets_max_pods(host: &mut FakeHost) {
    host.live.set(MAX_PODS, 99);
}

#[test]
fn a_key_or_a_file_is_put_back_three_times_and_then_every_ten_minutes() {
    let user_data =
        ssm_config("config: {maxPods: 30}") + "---\nwrite_files: [{path: /etc/a, content: x}]";
    let rivals: [fn(&mut FakeHost); 4] = [
        sets_max_pods,
        |host| {
            host.live
                .set(&key(LABELS, "eks.amazonaws.com/compute-type"), "other")
        },
        |host| host.live.set(CREDENTIALS, ""),
        |host| host.disk.put("/etc/a", "theirs", START),
    ];
    for rival in rivals {
        let mut host = joined_with(&user_data);
        host.second = 10;
        assert_eq!(put_backs(&mut host, 1300, rival), [11, 12, 13, 613, 1213]);
        assert_eq!(host.pass().verdict(), "degraded setting-does-not-stay");
        assert_eq!(host.status().state, State::Degraded);
    }
}

#[test]
fn the_budget_outlives_a_restart_and_new_user_data_resets_it() {
    let mut host = joined_with(&ssm_config("config: {maxPods: 30}"));
    assert_eq!(put_backs(&mut host, 20, sets_max_pods).len(), 3);
    host.restart();
    assert_eq!(put_backs(&mut host, 40, sets_max_pods), [0; 0]);
    host.set_user_data(&ssm_config("config: {maxPods: 31}"));
    assert_eq!(put_backs(&mut host, 60, sets_max_pods).len(), 1 + 3);
}

#[test]
fn a_key_over_its_budget_holds_up_neither_a_rotation_nor_another_key() {
    let mut host = joined_with(&ssm_config("config: {maxPods: 30, eventBurst: 5}"));
    put_backs(&mut host, 20, sets_max_pods);
    host.live.set("kubernetes.event-burst", 6);
    at_second(&mut host, 30);
    let passed = host.pass();
    assert!(
        passed.commits(CREDENTIALS)
            && passed.commits("kubernetes.event-burst")
            && !passed.commits(MAX_PODS)
    );
}

#[test]
fn a_rival_for_the_name_or_the_provider_id_costs_the_node_no_credentials() {
    for key in [NODE_NAME, PROVIDER_ID] {
        let mut host = joined();
        for second in (10..700).step_by(5) {
            at_second(&mut host, second);
            host.live.set(key, "theirs");
            host.render();
            host.pass();
            let keys = host.live.decoded(CREDENTIALS);
            assert!(
                keys.expose().contains(&format!("ID{}\n", second + 2)),
                "{key} at {second}"
            );
        }
        assert_eq!(host.pass().health.reasons[0].code, Code::SettingDoesNotStay);
    }
}

#[test]
fn a_put_back_that_gets_no_answer_counts_too() {
    let mut host = joined_with(&ssm_config("config: {maxPods: 30}"));
    sets_max_pods(&mut host);
    host.fails = |action| matches!(action, Action::Commit(_)).then_some(Code::ApiUnreachable);
    assert_eq!(
        host.seconds_when(500, |passed| passed.commits(MAX_PODS))
            .len(),
        3
    );
}

#[test]
fn applies_that_restart_kubelet_and_never_bring_its_files_right_have_the_same_budget() {
    let mut host = joined();
    let mut repeats = Vec::new();
    for second in 10..1000 {
        if second == 10 || repeats.last() == Some(&(second - 1)) {
            host.second = second;
            host.render();
            host.disk.put(KUBELET_ENV, "NODE_LABELS=", host.wall());
        }
        host.second = second;
        repeats.extend((host.pass().actions == [Action::apply(NODE_NAME)]).then_some(second));
    }
    assert_eq!(repeats[..3], [20, 40, 80]);
    assert!(repeats.len() == 4 && repeats[3] >= 680, "{repeats:?}");
    assert_eq!(host.pass().verdict(), "degraded setting-does-not-stay");
}

#[test]
fn a_file_that_bottlerocket_renders_is_refused_or_held_back_if_it_is_already_in_use() {
    let user_data = format!(
        "write_files: [{{path: {KUBELET_CONFIG}, content: x}}, {{path: /etc/a, content: x}}]"
    );
    let mut host = FakeHost::new(&user_data);
    assert_eq!(host.settle().verdict(), "invalid forbidden-path");
    host.disk
        .put(&format!("{OWN}/user-data.last-valid"), user_data, START);
    host.restart();
    assert_eq!(host.settle().verdict(), "configured +held-back");
    assert_eq!(host.disk.text("/etc/a"), "x");
}

#[test]
fn the_label_of_each_new_os_is_no_put_back() {
    let mut host = joined();
    for minor in 51..57 {
        host.os.version_id = format!("1.{minor}.0");
        host.restart();
        let label = r#"kubernetes.node-labels."os.bottlerocket.aws/version""#;
        assert!(host.pass().commits(label), "{minor}");
        host.render();
        host.second += 10;
        host.pass();
    }
}
