//! A server whose very certificate is trusted, and `AWS_CA_BUNDLE`.

use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::cloud::OPERATOR;
use hybrid_e2e::pki::self_signed;
use hybrid_e2e::tls::{self, Endpoint};

fn serve(identity: &Identity, answer: Response) -> Endpoint {
    let identity = identity.clone();
    Endpoint::listen("127.0.0.1:0", move |stream| {
        tls::exchange(tls::accept(stream, &identity), |_| Some(answer.clone()))
    })
}

#[test]
fn hybridctl_takes_it_if_its_name_and_dates_fit() {
    let later = valid_for(YEAR).end..valid_for(2 * YEAR).end;
    for (host, life, is_given, saying) in [
        ("127.0.0.1", valid_for(YEAR), true, "has no Node"),
        ("127.0.0.1", valid_for(YEAR), false, "certificate"),
        ("other.example", valid_for(YEAR), true, "not valid for name"),
        ("127.0.0.1", valid_for(-60), true, "Expired"),
        ("127.0.0.1", later, true, "NotValidYet"),
    ] {
        let (machine, identity) = (Machine::default(), self_signed(host, life.clone()));
        let server = serve(&identity, Response::json(200, json!({"items": []})));
        let mut world = machine.world();
        world.cloud.cluster_url = server.url();
        world.cloud.cluster_certificate = if is_given {
            identity.certificate
        } else {
            self_signed(host, life).certificate
        };
        drop(world);
        estate_of(&machine, "ssm").run("status").expect(1, saying);
    }
}

#[test]
fn a_node_rehearses_a_registry_that_has_one() {
    let (mut estate, _machine) = updatable("iam-ra", json!({}));
    let identity = self_signed("127.0.0.1", valid_for(YEAR));
    let registry = serve(&identity, Response::text(200, ""));
    estate.put("registry.pem", &identity.certificate);
    let tools = json!({"host-containers": {"tools": {"source": format!("{}/tools:1", registry.address), "enabled": true}}});
    estate.edit(
        json!({"defaults": {"settings": tools, "network": {"searchDomains": ["corp.example"]}}}),
    );
    estate
        .run("apply --yes --allow-unguarded")
        .expect(1, "1 refused");
    estate.edit(json!({"defaults": {"caBundleFiles": ["registry.pem"], "agent": {"update_timeout": "30s"}}}));
    estate
        .run("apply --yes --allow-unguarded")
        .expect(0, "1 applied");
}

#[test]
fn aws_is_trusted_by_the_bundle_that_the_aws_command_would_use() {
    let (machine, folder) = (Machine::default(), Folder::new());
    folder.write("bundle.pem", &machine.world().store.public_roots);
    let (url, (id, key)) = (machine.world().network().aws.url(), OPERATOR);
    let list = |bundle: &str| {
        let account = format!(
            "AWS_ACCESS_KEY_ID={id} AWS_SECRET_ACCESS_KEY={key} AWS_ENDPOINT_URL={url} AWS_MAX_ATTEMPTS=1"
        );
        folder
            .shell(&format!(
                "{account} AWS_CA_BUNDLE={bundle} hybridctl activation list --region us-west-2"
            ))
            .0
    };
    assert_eq!(
        ["", "bundle.pem", "fleet/corp-root.pem", "absent.pem"].map(list),
        [1, 0, 1, 78]
    );
}
