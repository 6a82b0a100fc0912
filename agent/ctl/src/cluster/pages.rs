//! Long lists, which the cluster gives a page at a time.

use super::{failed, patiently};
use kube::Client;
use kube::api::ListParams;
use kube::core::{ListMeta, Request};
use serde::{Deserialize, de::DeserializeOwned};

/// A page is held whole, and a Node has many kilobytes.
const ITEMS_A_PAGE: u32 = 200;

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Vec<T>,
}

/// Gives what `keep` makes of the items, and the version from which to watch them. `what` follows "cannot".
pub async fn list<T: DeserializeOwned, K>(
    client: &Client,
    requests: &Request,
    params: ListParams,
    what: &str,
    keep: impl Fn(T) -> Option<K>,
) -> anyhow::Result<(Vec<K>, String)> {
    let (mut params, mut all) = (params.limit(ITEMS_A_PAGE), Vec::new());
    loop {
        let request = requests.list(&params)?;
        let page: Page<T> = patiently(async || client.request(request.clone()).await)
            .await
            .map_err(failed(what))?;
        all.extend(page.items.into_iter().filter_map(&keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok((all, page.metadata.resource_version.unwrap_or_default()));
        }
    }
}
