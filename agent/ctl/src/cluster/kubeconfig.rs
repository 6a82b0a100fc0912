//! The operator's kubeconfig, found and merged as kubectl does it.

use anyhow::{Context, anyhow, bail, ensure};
use hybrid_core::text::{self, strip_controls};
use kube::config::{AuthInfo, Cluster, Kubeconfig, KubeconfigError};
use secrecy::ExposeSecret;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use url::Url;

pub const HOW_TO_GET_ONE: &str = "give --kubeconfig, or run `aws eks update-kubeconfig`";

/// What one context says.
pub struct Access {
    pub server: Url,
    pub cluster: Cluster,
    /// PEM. With none, the system's CAs serve.
    pub authorities: Option<Vec<u8>>,
    pub user: AuthInfo,
    pub namespace: Option<String>,
}

/// kubectl takes an empty value as none.
pub fn given(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|text| !text.is_empty())
}

fn usual_files() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
    }
}

/// The first file that has a name wins. `None` if no file was named, and none of the usual ones is there.
pub fn read(named: Option<&Path>) -> anyhow::Result<Option<Kubeconfig>> {
    let mut merged: Option<Kubeconfig> = None;
    for path in named.map_or_else(usual_files, |path| vec![path.into()]) {
        let mut file = match Kubeconfig::read_from(&path) {
            Err(KubeconfigError::ReadConfig(error, _))
                if named.is_none() && error.kind() == ErrorKind::NotFound =>
            {
                continue;
            }
            // The parser would quote the lines around the mistake, and one may hold a token.
            Err(KubeconfigError::Parse(_)) => bail!(
                "the kubeconfig is not valid; `kubectl config view` says where in {}",
                path.display()
            ),
            read => read.map_err(|error| anyhow!("{error}; {HOW_TO_GET_ONE}"))?,
        };
        file.current_context.take_if(|name| name.is_empty());
        (file.kind, file.api_version) = (None, None);
        merged = Some(merged.unwrap_or_default().merge(file)?);
    }
    Ok(merged)
}

/// Base64 wins over a file's name.
fn content(
    data: Option<&str>,
    file: &Option<String>,
    key: &str,
) -> anyhow::Result<Option<Vec<u8>>> {
    match (data.filter(|data| !data.is_empty()), given(file)) {
        (Some(data), _) => text::from_base64(data)
            .map(Some)
            .with_context(|| format!("its {key}-data is no base64")),
        (None, Some(file)) => std::fs::read(file)
            .map(Some)
            .with_context(|| format!("its {key} {file} cannot be read")),
        (None, None) => Ok(None),
    }
}

impl Access {
    pub fn of(file: &Kubeconfig, context: Option<&str>) -> anyhow::Result<Self> {
        let name = context
            .or(file.current_context.as_deref())
            .context("it has no current context")?;
        let context = file
            .contexts
            .iter()
            .find(|named| named.name == name)
            .and_then(|named| named.context.clone());
        let context =
            context.with_context(|| format!("it has no context `{}`", strip_controls(name)))?;
        let cluster = file
            .clusters
            .iter()
            .find(|named| named.name == context.cluster)
            .and_then(|named| named.cluster.clone());
        let cluster = cluster
            .with_context(|| format!("it has no cluster `{}`", strip_controls(&context.cluster)))?;
        let user = file
            .auth_infos
            .iter()
            .find(|named| Some(&named.name) == context.user.as_ref());
        let mut user = user
            .and_then(|named| named.auth_info.clone())
            .unwrap_or_default();
        user.token.take_if(|token| token.expose_secret().is_empty());
        let authorities = content(
            cluster.certificate_authority_data.as_deref(),
            &cluster.certificate_authority,
            "certificate-authority",
        )?;
        ensure!(
            authorities.is_none() || cluster.insecure_skip_tls_verify != Some(true),
            "it has both a CA and insecure-skip-tls-verify"
        );
        let server = given(&cluster.server).context("its cluster has no server")?;
        let scheme = if server.contains("://") {
            ""
        } else {
            "https://"
        };
        let server = Url::parse(&format!("{scheme}{server}")).context("its server is no URL")?;
        Ok(Self {
            server,
            cluster,
            authorities,
            user,
            namespace: context.namespace,
        })
    }

    /// The user's certificate and key, in PEM.
    pub fn identity(&self) -> anyhow::Result<Option<Vec<u8>>> {
        let user = &self.user;
        let certificate = content(
            user.client_certificate_data.as_deref(),
            &user.client_certificate,
            "client-certificate",
        )?;
        let key = content(
            user.client_key_data
                .as_ref()
                .map(ExposeSecret::expose_secret),
            &user.client_key,
            "client-key",
        )?;
        Ok(certificate.map(|certificate| [certificate, key.unwrap_or_default()].join(&b'\n')))
    }
}
