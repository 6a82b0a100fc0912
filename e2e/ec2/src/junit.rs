//! Results for a CI system.

use std::time::Duration;

pub struct Case {
    pub name: &'static str,
    pub time: Duration,
    pub failure: Option<String>,
}

fn escape(text: &str) -> String {
    text.replace(char::is_control, " ")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('"', "&quot;")
}

pub fn report(cases: &[Case]) -> String {
    let failures = cases.iter().filter(|case| case.failure.is_some()).count();
    let case = |Case {
                    name,
                    time,
                    failure,
                }: &Case| {
        let failure = failure
            .as_ref()
            .map(|why| format!("<failure message=\"{}\"/>", escape(why)));
        format!(
            "  <testcase classname=\"ec2\" name=\"{name}\" time=\"{}\">{}</testcase>\n",
            time.as_secs(),
            failure.unwrap_or_default()
        )
    };
    let body: String = cases.iter().map(case).collect();
    format!(
        "<?xml version=\"1.0\"?>\n<testsuite name=\"ec2\" tests=\"{}\" failures=\"{failures}\">\n{body}</testsuite>\n",
        cases.len()
    )
}
