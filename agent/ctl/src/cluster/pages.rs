//! Long lists, which the cluster gives a page at a time.

use super::failed;
use kube::Client;
use kube::api::ListParams;
use kube::core::{ListMeta, Request};
use serde::{Deserialize, de::DeserializeOwned};

const ITEMS_A_PAGE: u32 = 500;

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Vec<T>,
}

/// `what` follows "cannot".
pub async fn list<T: DeserializeOwned>(
    client: &Client,
    requests: &Request,
    params: ListParams,
    what: &str,
) -> anyhow::Result<Vec<T>> {
    let (mut params, mut all) = (params.limit(ITEMS_A_PAGE), Vec::new());
    loop {
        let page: Page<T> = client
            .request(requests.list(&params)?)
            .await
            .map_err(failed(what))?;
        all.extend(page.items);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(all);
        }
    }
}
