//! The manual's alerts, run by Prometheus on what an agent has written.

use crate::folder::Folder;
use crate::support::*;

const FILE: &str = "/var/metrics.prom";
const DAY: i64 = 86400;

/// Exactly these alerts fire, once `metrics` have stood for so many seconds from now.
#[track_caller]
fn assert_firing(metrics: &str, later: i64, alerts: &[&str]) {
    // The test's clock starts at 0 and is read after 15 minutes, so each time is moved to match.
    let shift = jiff::Timestamp::now().as_second() + later - 900;
    let series = metrics
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(|line| {
            let (name, value) = line.rsplit_once(' ').unwrap();
            let value =
                value.parse::<i64>().unwrap() - if name.contains("timestamp") { shift } else { 0 };
            json!({"series": name, "values": format!("{value}+0x20")})
        });
    let samples = alerts
        .iter()
        .map(|name| json!({"labels": format!("{{alertname=\"{name}\"}}"), "value": 1}));
    let query = json!({
        "expr": "count by (alertname) (ALERTS{alertstate=\"firing\"})",
        "eval_time": "15m",
        "exp_samples": Vec::from_iter(samples),
    });
    let test = json!({"interval": "1m", "input_series": Vec::from_iter(series), "promql_expr_test": [query]});
    let folder = Folder::new();
    folder.write("metrics", metrics);
    folder.write(
        "rules.yaml",
        hybrid_e2e::documented("operations.md", "groups:"),
    );
    folder.write(
        "test.yaml",
        json!({"rule_files": ["rules.yaml"], "tests": [test]}).to_string(),
    );
    let (code, said) =
        folder.shell("promtool check metrics <metrics; promtool test rules test.yaml");
    assert_eq!(code, 0, "{said}");
}

fn until_metrics(machine: &Machine, state: &str) -> String {
    let line = format!("{{state=\"{state}\"}} 1");
    machine.wait(&line, || {
        machine.read(FILE).filter(|text| text.contains(&line))
    })
}

#[test]
#[ignore = "needs promtool"]
fn the_alerts_are_quiet_on_a_healthy_node_and_fire_on_each_fault() {
    let options = format!("agent: {{metrics_file: {FILE}}}");
    let by_ssm = until_metrics(
        &booted(SettingsFile::ssm().with_user_data(&options)),
        "configured",
    );
    assert_firing(&by_ssm, 0, &[]);
    assert_firing(&by_ssm, 50 * 60, &["HybridCredentialsExpiring"]);

    let machine = Machine::default();
    let pair = machine
        .world()
        .cloud
        .authority
        .issue_for("node-01", valid_for(30 * DAY));
    machine.boot(
        &SettingsFile::roles_anywhere(&pair)
            .with_user_data(native_user_data(&pair) + &options)
            .to_toml(),
    );
    let certified = until_metrics(&machine, "configured");
    assert_firing(&certified, 15 * DAY, &[]);
    assert_firing(&certified, 21 * DAY, &["HybridCertificateExpiring"]);
    machine.apply(&user_data_change("write_files: 1"));
    assert_firing(
        &until_metrics(&machine, "invalid"),
        0,
        &["HybridNodeUnhealthy"],
    );

    // The core's tests show when an agent writes this line.
    let renewal = "# HELP hybrid_agent_renewal_failing a\nhybrid_agent_renewal_failing 1\n";
    assert_firing(renewal, 0, &["HybridRenewalFailing"]);
}
