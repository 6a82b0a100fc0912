//! A registry that hands out tokens, as Docker Hub, Harbor and ECR Public do.

use super::World;
use super::containers::ImageFault;
use crate::base64;
use crate::http::{Request, Response};
use serde_json::json;

/// The login that it takes. Anonymous pulls are allowed too, unless the network says otherwise.
pub const REGISTRY_LOGIN: (&str, &str) = ("pull", "registry-s3cr3tmarker");

pub fn answer(world: &mut World, request: &Request) -> Response {
    let network = world.network();
    if let Some(left) = network.registry_refusals.checked_sub(1) {
        network.registry_refusals = left;
        return Response::text(429, "");
    }
    let (address, wants_login) = (network.registry.address, network.registry_wants_login);
    let (query, authorization) = (request.query(), request.header("authorization"));
    if request.path() == "/token" {
        let login = format!(
            "Basic {}",
            base64(format!("{}:{}", REGISTRY_LOGIN.0, REGISTRY_LOGIN.1))
        );
        return match query.get("scope") {
            Some(scope) if authorization == login || (authorization.is_empty() && !wants_login) => {
                Response::json(200, json!({"token": base64(scope)}))
            }
            _ => Response::text(401, ""),
        };
    }
    let manifest = request
        .path()
        .strip_prefix("/v2/")
        .and_then(|path| path.split_once("/manifests/"));
    let Some((name, tag)) = manifest else {
        return network.registry_answer.clone();
    };
    let scope = format!("repository:{name}:pull");
    if authorization != format!("Bearer {}", base64(&scope)) {
        let challenge =
            format!(r#"Bearer realm="https://{address}/token",service="registry",scope="{scope}""#);
        return Response::text(401, "").with("www-authenticate", challenge);
    }
    let is_missing = |(image, fault): (&String, &ImageFault)| {
        *fault == ImageFault::Missing && image.ends_with(&format!("/{name}:{tag}"))
    };
    let is_served = request
        .header("accept")
        .contains("application/vnd.oci.image.index.v1+json")
        && !world.images.iter().any(is_missing);
    Response::text(if is_served { 200 } else { 404 }, "")
}
