//! The manual's commands for AWS, with AWS's own program against moto, and its block for Terraform.

use crate::ec2_front::{MOTO, start_moto};
use crate::programs::{attempt, put, run as sh, work};
use hybrid_e2e::http::Response;
use hybrid_e2e::manual::{documented, pages, text_of};
use hybrid_e2e::tls::{self, Endpoint};
use regex_lite::Regex;
use std::collections::BTreeSet;

fn in_account(line: &str) -> String {
    format!(
        "env AWS_ACCESS_KEY_ID=fake AWS_SECRET_ACCESS_KEY=fake AWS_DEFAULT_REGION=us-west-2 \
         AWS_ENDPOINT_URL=http://{MOTO} {line}"
    )
}

pub fn run() {
    start_moto();
    hybrid_e2e::copy_examples(&work("settings-examples"));
    make_the_role();
    import_a_revocation_list();
    name_only_commands_that_exist();
    call_the_module();
}

fn make_the_role() {
    println!("The guide makes the nodes' role, and saves the cluster's details");
    sh(&in_account(
        "aws eks create-cluster --name lab --role-arn arn:aws:iam::123456789012:role/eks --resources-vpc-config {}",
    ));
    put("role.sh", documented("vsphere.md", "cloudformation deploy"));
    sh(&in_account("bash -euo pipefail role.sh"));
    // Moto gives a stack no outputs when a change set makes it.
    assert!(sh(&in_account("aws iam list-roles")).contains("ssm.amazonaws.com"));
    assert!(sh("cat lab.json").contains(r#""name": "lab""#));
}

/// Moto has no Roles Anywhere. The program checks each argument itself, so any server will do.
fn import_a_revocation_list() {
    println!("What `pki revoke` prints fits Roles Anywhere's API");
    put("ca/crl.pem", "a list");
    let server = Endpoint::listen("127.0.0.1:0", |stream| {
        tls::exchange(stream, |_| Some(Response::text(200, "{}")))
    });
    let shown = documented("certificates.md", "import-crl");
    let command = Regex::new("aws rolesanywhere [^`\n]*").unwrap();
    let lines = Vec::from_iter(command.find_iter(&shown).map(|found| found.as_str()));
    assert_eq!(lines.len(), 4);
    for line in lines {
        let line = line.replace(" ID", " 11111111-2222-4333-8444-555555555555");
        sh(&in_account(&format!(
            "{line} --endpoint-url http://{}",
            server.address
        )));
    }
}

fn name_only_commands_that_exist() {
    println!("Each command that a sentence names exists");
    let all =
        String::from_iter(pages().iter().map(|page| text_of(page))) + &text_of("../CHANGELOG.md");
    let command = Regex::new("`(aws [^`]*)`").unwrap();
    let lines = BTreeSet::from_iter(command.captures_iter(&all).map(|found| found[1].to_owned()));
    assert!(lines.len() > 3);
    for line in lines.iter().filter(|line| !line.contains("rolesanywhere")) {
        if let Err(said) = attempt(&in_account(line)) {
            assert!(said.contains("arguments are required"), "{line}: {said}");
        }
    }
}

/// The provider cannot be had without a network, so the module has only its variables here.
fn call_the_module() {
    println!("The block for Terraform gives the module what it asks for");
    sh("install -D -t terraform settings-examples/terraform/variables.tf");
    put("main.tf", documented("by-hand.md", "module \"web\""));
    sh("tofu init");
    sh("tofu plan -input=false");
}
