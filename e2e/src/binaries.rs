//! The programs under test.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

/// `HYBRID_BIN_DIR` names programs that were built some other way, such as a release build.
pub fn path(program: &str) -> PathBuf {
    static DIRECTORY: OnceLock<PathBuf> = OnceLock::new();
    let given = || std::env::var_os("HYBRID_BIN_DIR").map(PathBuf::from);
    DIRECTORY
        .get_or_init(|| given().unwrap_or_else(build))
        .join(program)
}

/// Cargo builds no other package's programs for a test, so they could be missing or stale.
fn build() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(crate::repository());
    cargo.args([
        "build",
        "--quiet",
        "--bins",
        "--message-format=json-render-diagnostics",
    ]);
    // Cargo set these for us. Build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let output = cargo.output().expect("cargo runs");
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let executable =
        |message: serde_json::Value| Some(PathBuf::from(message["executable"].as_str()?));
    let built = messages
        .flatten()
        .find_map(executable)
        .expect("a program was built");
    built.parent().unwrap().into()
}
