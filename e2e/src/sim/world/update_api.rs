//! The API's update routes. Each command runs after its answer, and only the status tells how it went.

use super::banks::Flags;
use super::{Unit, World};
use crate::http::{Request, Response};
use crate::sim::render::UPDATES;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const TIME_TO_RUN: Duration = Duration::from_millis(300);
const GONE: &str = "Metadata error: Failed to fetch https://updates.example/tuf/timestamp.json: Transport 'file not found' error fetching 'https://updates.example/tuf/timestamp.json?seed=793&version=1.54.0': HTTP status client error (404 Not Found) for url (https://updates.example/tuf/timestamp.json?seed=793&version=1.54.0)\n";

/// A reboot forgets it all.
#[derive(Default)]
pub struct UpdateApi {
    /// `None` until the first command.
    status: Option<Value>,
    running: Option<(String, Instant)>,
}

fn version_in(image: &Value) -> Option<String> {
    image["version"].as_str().map(Into::into)
}

impl World {
    fn os_image(&self, version: &str) -> Value {
        json!({"arch": "x86_64", "version": version, "variant": self.store.os.variant})
    }

    /// `None` for any other route.
    pub(super) fn answer_update_route(&mut self, request: &Request) -> Option<Response> {
        let is_busy = self.update_api.running.is_some();
        Some(match (&*request.method, request.path()) {
            ("GET", "/updates/status") => match &self.update_api.status {
                _ if is_busy => Response::text(
                    423,
                    "Unable to obtain shared lock for reading update status: Resource temporarily unavailable (os error 11)",
                ),
                None => Response::text(
                    404,
                    "Update status is uninitialized, refresh-updates to initialize it",
                ),
                Some(status) => Response::json(200, status.clone()),
            },
            ("POST", "/actions/reboot") => {
                self.banks.is_rebooting = true;
                Response::text(204, "")
            }
            ("POST", path) => self.start_command(
                path.strip_prefix("/actions/")?.split_once("-update")?.0,
                is_busy,
            ),
            _ => return None,
        })
    }

    fn start_command(&mut self, verb: &str, is_busy: bool) -> Response {
        let active = json!({"image": self.os_image(&self.store.os.version), "next_to_boot": true});
        let status = self.update_api.status.get_or_insert(json!({
        "update_state": "Idle", "available_updates": [], "chosen_update": null,
        "active_partition": active, "staging_partition": null, "most_recent_command": null,
        }));
        match (verb, status["update_state"].as_str().unwrap()) {
            _ if is_busy => Response::text(423, "Update lock held"),
            ("refresh", _)
            | ("prepare", "Available" | "Staged")
            | ("activate", "Staged")
            | ("deactivate", "Ready") => {
                self.update_api.running = Some((verb.into(), Instant::now() + TIME_TO_RUN));
                Response::text(204, "")
            }
            _ => Response::text(409, "Update action not allowed according to update state"),
        }
    }

    pub(super) fn tick_update_api(&mut self) {
        let is_held = self.held.contains(&Unit::UpdateCommand);
        let Some((verb, _)) = self
            .update_api
            .running
            .take_if(|(_, end)| !is_held && *end <= Instant::now())
        else {
            return;
        };
        let mut status = self.update_api.status.take().unwrap();
        let has_failed = self.repository.is_gone_for == Some(&verb);
        let stderr = if has_failed {
            GONE.into()
        } else {
            self.run_command(&verb, &mut status)
        };
        status["most_recent_command"] = json!({
        "cmd_type": verb, "cmd_status": if has_failed { "Failed" } else { "Success" },
        "timestamp": jiff::Timestamp::now().to_string(), "exit_status": u8::from(has_failed), "stderr": stderr,
        });
        self.update_api.status = Some(status);
    }

    /// The releases that `updog` lists, and the one that it would take. It reads its own file, and not the API.
    fn choose_release(&self) -> (Vec<&'static str>, Option<&'static str>) {
        let file: Value = toml::from_str(&self.read(UPDATES).unwrap()).unwrap();
        let early = self
            .repository
            .early
            .filter(|_| file["ignore_waves"] == true);
        let listed = Vec::from_iter(early.into_iter().chain(self.repository.releases.clone()));
        let chosen = match file["version_lock"]
            .as_str()
            .unwrap()
            .trim_start_matches('v')
        {
            "latest" => listed.first(),
            lock => listed.iter().find(|version| **version == lock),
        };
        let chosen = chosen
            .copied()
            .filter(|version| *version != self.store.os.version);
        (listed, chosen)
    }

    /// Gives what it says on standard error.
    fn run_command(&mut self, verb: &str, status: &mut Value) -> String {
        let (listed, chosen) = self.choose_release();
        let (mut stderr, is_ready) = (String::new(), verb == "activate");
        match verb {
            "refresh" => {
                (status["available_updates"], status["chosen_update"]) = (
                    json!(listed),
                    chosen.map(|version| self.os_image(version)).into(),
                );
                if status["staging_partition"].is_null() {
                    status["update_state"] = if chosen.is_some() {
                        "Available"
                    } else {
                        "Idle"
                    }
                    .into();
                }
                return stderr;
            }
            "prepare" => {
                stderr = chosen.map_or("No update required\n".into(), |version| {
                    format!("Starting update to {version}\n")
                });
                if let Some(version) = chosen {
                    self.banks.spare = version.into();
                    self.set_flags(|_, spare| {
                        *spare = Flags {
                            priority: 0,
                            tries_left: 1,
                            is_successful: false,
                        }
                    });
                }
                status["staging_partition"] = json!({"image": self.os_image(&version_in(&status["chosen_update"]).unwrap_or_default())});
            }
            _ => self.set_flags(|running, spare| {
                (running.priority, spare.priority) = if is_ready { (1, 2) } else { (2, 0) }
            }),
        }
        status["update_state"] = if is_ready { "Ready" } else { "Staged" }.into();
        status["staging_partition"]["next_to_boot"] = is_ready.into();
        status["active_partition"]["next_to_boot"] = (!is_ready).into();
        stderr
    }
}
