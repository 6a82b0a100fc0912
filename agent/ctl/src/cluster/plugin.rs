//! A kubeconfig's exec plugin. It runs once while its answer lasts, since it may ask for a code each time.
//! The library would run it three times to begin with.

use super::kubeconfig::Access;
use derive_more::{Display, Error};
use http::HeaderValue;
use hybrid_core::text::strip_controls;
use jiff::Timestamp;
use kube::config::{ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use std::io::IsTerminal;
use std::process::Stdio;
use tokio::process::Command;
use tokio::sync::Mutex;

/// It never quotes what the plugin printed, which may be a token.
#[derive(Debug, Display, Error)]
#[display("the kubeconfig's user gives no credentials, since `{command}` {why}")]
pub struct LoginFailure {
    command: String,
    why: String,
}

#[derive(Deserialize)]
struct Answer {
    status: Credentials,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credentials {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Credentials {
    /// In PEM.
    pub fn identity(&self) -> Option<Vec<u8>> {
        Some(
            format!(
                "{}\n{}",
                self.client_certificate_data.as_ref()?,
                self.client_key_data.as_ref()?
            )
            .into(),
        )
    }

    pub fn authorization(&self) -> Option<HeaderValue> {
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.token.as_ref()?)).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

pub struct Plugin {
    config: ExecConfig,
    last: Mutex<Option<Credentials>>,
}

impl Plugin {
    /// Takes it out of the user's entry. kubectl runs none for a user who has other credentials.
    pub fn take(access: &mut Access) -> anyhow::Result<Option<Self>> {
        let has_others = access.user.token.is_some()
            || access.user.token_file.is_some()
            || access.identity()?.is_some();
        let Some(mut config) = access.user.exec.take().filter(|_| !has_others) else {
            return Ok(None);
        };
        config.cluster = config
            .provide_cluster_info
            .then(|| ExecAuthCluster::try_from(&access.cluster))
            .transpose()?;
        Ok(Some(Self {
            config,
            last: Mutex::default(),
        }))
    }

    pub async fn credentials(&self) -> Result<Credentials, LoginFailure> {
        let mut last = self.last.lock().await;
        match last.clone().filter(|last| {
            last.expiration_timestamp
                .is_none_or(|end| Timestamp::now() < end)
        }) {
            Some(lasting) => Ok(lasting),
            None => Ok(last.insert(self.run().await?).clone()),
        }
    }

    async fn run(&self) -> Result<Credentials, LoginFailure> {
        let (config, program) = (
            &self.config,
            self.config.command.as_deref().unwrap_or_default(),
        );
        let failure = |why: String| LoginFailure {
            command: strip_controls(program),
            why,
        };
        let is_interactive = config.interactive_mode != Some(ExecInteractiveMode::Never)
            && std::io::stdin().is_terminal();
        let spec = json!({"interactive": is_interactive, "cluster": config.cluster});
        let variables = config
            .env
            .iter()
            .flatten()
            .filter_map(|entry| entry.get("name").zip(entry.get("value")));
        let mut command = Command::new(program);
        command
            .args(config.args.iter().flatten())
            .envs(variables)
            .kill_on_drop(true);
        command.env(
            "KUBERNETES_EXEC_INFO",
            json!({"apiVersion": config.api_version, "kind": "ExecCredential", "spec": spec})
                .to_string(),
        );
        command
            .stdin(if is_interactive {
                Stdio::inherit()
            } else {
                Stdio::null()
            })
            .stdout(Stdio::piped());
        let ran = async { command.spawn()?.wait_with_output().await };
        let output = ran
            .await
            .map_err(|error| failure(format!("cannot be run ({error})")))?;
        match serde_json::from_slice::<Answer>(&output.stdout) {
            _ if !output.status.success() => Err(failure(format!("ended with {}", output.status))),
            Ok(answer) => Ok(answer.status),
            Err(_) => Err(failure("printed no ExecCredential".into())),
        }
    }
}
