//! The cluster, through the `kubectl` and current context of whoever runs the suite.

use crate::failures;
use anyhow::{Context, ensure};
use serde_json::Value;

/// A tag and a Node label, whose value is the owner: one machine of one run.
pub const OWNER: &str = "hybrid-e2e";

pub struct Cluster {
    pub version: String,
    pub endpoint: String,
    pub authority: String,
    pub cidr: String,
}

pub async fn run(arguments: &[&str]) -> anyhow::Result<String> {
    let mut command = tokio::process::Command::new("kubectl");
    let output = command
        .arg("--request-timeout=30s")
        .args(arguments)
        .kill_on_drop(true)
        .output()
        .await
        .context("install kubectl")?;
    ensure!(
        output.status.success(),
        "kubectl {}: {}",
        arguments.join(" "),
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

pub async fn get(arguments: &[&str]) -> anyhow::Result<Value> {
    Ok(serde_json::from_str(
        &run(&[&["get", "-o", "json"], arguments].concat()).await?,
    )?)
}

pub async fn ensure_points_at(cluster: &Cluster) -> anyhow::Result<()> {
    let output = "--output=jsonpath={.clusters[0].cluster.server}";
    let server = run(&["config", "view", "--minify", output]).await?;
    ensure!(
        server.eq_ignore_ascii_case(&cluster.endpoint),
        "kubectl points at another cluster: run `aws eks update-kubeconfig`"
    );
    Ok(())
}

pub async fn delete_owned(cluster: &Cluster, prefix: &str) -> anyhow::Result<()> {
    ensure_points_at(cluster).await?;
    let mut results = Vec::new();
    for kind in ["pod", "node"] {
        let listed = get(&[kind, "--namespace=default", "-l", OWNER]).await?;
        for metadata in listed["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| &item["metadata"])
        {
            if let (Some(owner), Some(name)) = (
                metadata["labels"][OWNER].as_str(),
                metadata["name"].as_str(),
            ) && owner.starts_with(prefix)
            {
                eprintln!("deleting {kind} {name}");
                let delete = [
                    "delete",
                    kind,
                    name,
                    "--namespace=default",
                    "--ignore-not-found",
                    "--wait=false",
                ];
                results.push(run(&delete).await.map(drop));
            }
        }
    }
    failures::together(results)
}
