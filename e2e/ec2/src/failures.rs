//! Clean-up goes on after a failure, and reports every one.

use anyhow::ensure;

pub fn together(results: impl IntoIterator<Item = anyhow::Result<()>>) -> anyhow::Result<()> {
    let failures = results.into_iter().filter_map(Result::err);
    let messages = Vec::from_iter(failures.map(|error| format!("{error:#}")));
    ensure!(messages.is_empty(), "{}", messages.join("; "));
    Ok(())
}
