//! Opens what SOPS has encrypted. Both texts pass through pipes, so the plain one reaches no disk.

use hybrid_core::text::{self, strip_controls};
use serde_json::Value;
use std::io::Write;
use std::process::{Command, Stdio};

/// SOPS would go by the name's ending, which a copy such as `fleet.yaml.enc` has lost.
fn format_of(name: &str, content: &[u8]) -> &'static str {
    let text = text::searchable(content);
    let has_line = |start| text.lines().any(|line| line.starts_with(start));
    match text.parse() {
        Ok(Value::Object(table))
            if table.len() == 2 && table.contains_key("data") && !name.ends_with(".json") =>
        {
            "binary"
        }
        Ok(_) => "json",
        _ if has_line("sops_mac=") => "dotenv",
        _ if has_line("[sops]") => "ini",
        _ => "yaml",
    }
}

/// An error follows "and".
pub fn decrypt(name: &str, content: &[u8]) -> Result<Vec<u8>, String> {
    let format = format_of(name, content);
    let ([first, last], mut command) = (crate::platform::SOPS_FROM_STDIN, Command::new("sops"));
    command.args([first, "--input-type", format, "--output-type", format, last]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let run = |mut child: std::process::Child| {
        let input = child.stdin.take();
        std::thread::scope(|scope| {
            // If it stops reading, its exit code tells why.
            scope.spawn(|| input.map(|mut input| input.write_all(content)));
            child.wait_with_output()
        })
    };
    let output = command
        .spawn()
        .and_then(run)
        .map_err(|error| format!("`sops` cannot be run ({error})"))?;
    let said = text::searchable(&output.stderr);
    let why = strip_controls(said.lines().next().unwrap_or_default());
    output
        .status
        .success()
        .then_some(output.stdout)
        .ok_or(format!("`sops` cannot open it ({why})"))
}
