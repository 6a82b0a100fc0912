//! `hybridctl activation` and `hybridctl node`.

use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::cloud::{Cloud, OPERATOR};
use hybrid_e2e::tls::{self, Endpoint};
use std::sync::{Arc, Mutex, MutexGuard};

pub struct Account {
    cloud: Arc<Mutex<Cloud>>,
    pub endpoint: Endpoint,
    pub folder: Folder,
}

impl Account {
    pub fn new() -> Self {
        let cloud = Arc::new(Mutex::new(Cloud::default()));
        let same = cloud.clone();
        let endpoint = Endpoint::listen("127.0.0.1:0", move |stream| {
            tls::exchange(stream, |request| {
                Some(same.lock().unwrap().answer_as_aws(request))
            });
        });
        Self {
            cloud,
            endpoint,
            folder: Folder::new(),
        }
    }

    fn cloud(&self) -> MutexGuard<'_, Cloud> {
        self.cloud.lock().unwrap()
    }

    fn run(&self, line: &str, answer: &str) -> (i32, String) {
        let here = self.folder.0.path();
        let profile = format!(
            "[profile site]\nregion = us-west-2\naws_access_key_id = {}\naws_secret_access_key = {}\n",
            OPERATOR.0, OPERATOR.1
        );
        std::fs::write(here.join("config"), profile).unwrap();
        std::fs::write(here.join("answer"), answer).unwrap();
        let mut command = hybridctl(here);
        command
            .args(line.split(' '))
            .args(["--profile", "site"])
            .stdin(std::fs::File::open(here.join("answer")).unwrap());
        command
            .envs([
                ("AWS_CONFIG_FILE", "config"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
            ])
            .env("HOME", here);
        outcome(command.env(
            "AWS_ENDPOINT_URL",
            format!("http://{}", self.endpoint.address),
        ))
    }

    fn column(&self, line: &str, name: &str) -> Vec<Value> {
        let rows: Vec<Value> = serde_json::from_str(&self.run(line, "").1).unwrap();
        rows.iter().map(|row| row[name].clone()).collect()
    }
}

#[test]
fn an_activation_is_tagged_sized_and_its_code_kept_private() {
    let account = Account::new();
    let create = format!(
        "activation create --cluster lab --role {ROLE} --code-file code --fleet fleet.yaml --pool general --days 30"
    );
    let (code, output) = account.run(&create, "");
    let made = account.cloud().activations[1].clone();
    assert!(code == 0 && output.contains(&made.id), "{output}");
    assert_eq!(made.limit, 3);
    assert_eq!(
        made.request["Tags"],
        json!([{"Key": "EKSClusterARN", "Value": "arn:aws:eks:us-west-2:111122223333:cluster/lab"}])
    );
    assert_eq!(account.folder.read("code").trim(), made.code);
    assert_eq!(account.folder.mode("code"), 0o600);

    assert_eq!(account.run(&create, "").0, 78);
    let (code, output) = account.run(
        "activation create --cluster lab --role Other --code-file other --limit 1",
        "",
    );
    assert!(
        code == 1 && output.contains("Not existing role"),
        "{output}"
    );
    assert!(
        account.cloud().activations.len() == 2 && !account.folder.0.path().join("other").exists()
    );
}

#[test]
fn the_list_of_activations_follows_paging_and_shows_their_state() {
    let account = Account::new();
    let mut activations = vec![account.cloud().activations[0].clone(); 3];
    activations[1].registrations = 1000;
    activations[2].expires_at = jiff::Timestamp::UNIX_EPOCH;
    account.cloud().activations = activations;
    assert_eq!(
        account.column("activation list --json", "state"),
        ["usable", "used-up", "expired"]
    );
    assert!(
        account
            .run("activation list", "")
            .1
            .starts_with("ACTIVATION_ID ")
    );
}

#[test]
fn nodes_are_listed_and_removed_only_after_a_yes() {
    let account = Account::new();
    let ids = [(); 5].map(|()| {
        account
            .cloud()
            .register_instance(ACTIVATION_ID, ACTIVATION_CODE)
            .unwrap()
    });
    assert_eq!(
        account.column("node list --json", "address"),
        ["10.80.0.7"; 5]
    );
    assert!(account.run("node list", "").1.contains("Online"));
    let remove = format!("node remove {}", ids[0]);
    for (answer, code, left) in [("", 1, 5), ("n\n", 1, 5), ("y\n", 0, 4)] {
        assert_eq!(
            (
                account.run(&remove, answer).0,
                account.cloud().instances.len()
            ),
            (code, left)
        );
    }
    assert_eq!(
        account.column(
            &format!("{remove} {} --yes --json --without-cluster", ids[1]),
            "result"
        ),
        ["not-registered", "deregistered"]
    );
}

#[test]
fn an_activation_for_a_pool_follows_the_fleet() {
    let account = Account::new();
    let create = |more: &str| {
        account.run(
            &format!("activation create --role {ROLE} --fleet fleet.yaml {more}"),
            "",
        )
    };
    for (more, saying) in [
        (
            "--pool database --code-file code",
            "Roles Anywhere needs no activation",
        ),
        (
            "--pool general --code-file code --cluster prod",
            "join lab in us-west-2",
        ),
        (
            "--pool general --code-file code --region eu-west-1",
            "join lab in us-west-2",
        ),
        ("--pool general --code-file -", "never printed"),
    ] {
        let (code, output) = create(more);
        assert!(code == 78 && output.contains(saying), "{more}: {output}");
    }
    assert_eq!(account.cloud().activations.len(), 1);
    // The pool has no code yet, since this is what makes one.
    std::fs::remove_file(account.folder.0.path().join("fleet/activation.secret")).unwrap();
    assert_eq!(create("--pool general --code-file code").0, 0);
    let tags = account.cloud().activations[1].request["Tags"].to_string();
    assert!(
        tags.contains("us-west-2:111122223333:cluster/lab"),
        "{tags}"
    );
}

#[test]
fn a_profile_from_aws_login_is_understood() {
    let account = Account::new();
    let profile =
        "[default]\nregion = us-west-2\nlogin_session = arn:aws:iam::111122223333:user/operator\n";
    account.folder.write("config", profile);
    let (code, output) = account.folder.shell(&format!(
  "AWS_CONFIG_FILE=config AWS_EC2_METADATA_DISABLED=true AWS_ENDPOINT_URL=http://{} hybridctl activation list", account.endpoint.address));
    // Nobody has logged in here, so the session's token is what is missing.
    assert!(
        code == 1 && output.contains("login") && !output.contains("cargo feature"),
        "{output}"
    );
}

#[test]
fn one_activation_may_serve_several_pools() {
    let line = format!(
        "activation create --role {ROLE} --fleet fleet.yaml --pool general --pool database --code-file code"
    );
    let (code, said) = Account::new().run(&line, "");
    assert!(
        code == 0 && said.contains("Put this ID into the fleet file"),
        "{said}"
    );
}
