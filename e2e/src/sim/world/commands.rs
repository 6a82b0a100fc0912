//! Bootstrap commands, which run at boot in the order of their names, before any container.

use super::World;
use crate::sim::model::parse_key;
use crate::sim::netdog::{self, NET_TOML};
use crate::sim::writes::write_now;
use std::ops::ControlFlow;

impl World {
    /// Breaks if a command reboots the machine.
    pub(in crate::sim) fn run_bootstrap_commands(&mut self) -> Result<ControlFlow<()>, String> {
        // A reboot waits until the commands have ended.
        let mut flow = ControlFlow::Continue(());
        'entries: for (name, entry) in self.store.table("bootstrap-commands") {
            if entry["mode"] != "once" && entry["mode"] != "always" {
                continue;
            }
            for words in entry["commands"].as_array().into_iter().flatten() {
                let words = words
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|word| word.as_str());
                match self.apiclient(&Vec::from_iter(words)) {
                    Ok(ControlFlow::Continue(())) => {}
                    Ok(reboot) => flow = reboot,
                    Err(_) if entry["essential"] != true => continue 'entries,
                    Err(_) if flow.is_break() => return Ok(flow),
                    Err(why) => return Err(format!("{name}: {why}")),
                }
            }
            // The reboot may come first, so that its own entry stays on.
            if entry["mode"] == "once" && !entry["commands"].to_string().contains("reboot") {
                self.store.live.insert(
                    vec!["bootstrap-commands".into(), name.clone(), "mode".into()],
                    "off".into(),
                );
            }
            self.bootstrap_runs.push((name, self.address.is_some()));
        }
        Ok(flow)
    }

    fn apiclient(&mut self, words: &[&str]) -> Result<ControlFlow<()>, String> {
        match words {
            ["apiclient", "reboot"] => return Ok(ControlFlow::Break(())),
            ["apiclient", "network", "configure", source] if self.store.os.at_least("1.51.0") => {
                let file = source
                    .strip_prefix("base64:")
                    .and_then(crate::unbase64)
                    .ok_or("no base64")?;
                netdog::read(&String::from_utf8_lossy(&file))?;
                write_now(&self.path(NET_TOML), 0o644, &file);
            }
            ["apiclient", "set", pair] => {
                let (key, value) = pair
                    .trim_start_matches("settings.")
                    .split_once('=')
                    .ok_or("no value")?;
                let change = crate::sim::model::nest([(&parse_key(key), &value.into())]);
                self.store.live.extend(self.store.os.accept(&change)?);
            }
            // This machine has no instance disks.
            ["apiclient", "ephemeral-storage", ..] => {}
            _ => return Err(format!("apiclient does not know {words:?}")),
        }
        Ok(ControlFlow::Continue(()))
    }
}
