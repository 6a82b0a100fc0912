//! `hybridctl node retire`, and the names in `node list`. The cluster rig has pods to drain.

mod beside_apply;

use crate::desk::Desk;
use crate::support::*;
use hybrid_e2e::cloud::OPERATOR;

impl Desk {
    /// With this machine's stand-in as AWS, and no region set.
    fn node(&self, arguments: &str) -> (i32, String) {
        self.folder
            .write("roots.pem", &self.machine.world().store.public_roots);
        let aws = self.machine.world().network().aws.url();
        let (id, key) = OPERATOR;
        self.folder.shell(&format!(
   "export AWS_ENDPOINT_URL={aws} SSL_CERT_FILE=roots.pem AWS_EC2_METADATA_DISABLED=true AWS_ACCESS_KEY_ID={id} AWS_SECRET_ACCESS_KEY={key}
   KUBECONFIG=kubeconfig hybridctl node {arguments}"))
    }

    fn add_instance(&self, label: (&str, &str)) -> String {
        let id = self
            .machine
            .world()
            .cloud
            .register_instance(ACTIVATION_ID, ACTIVATION_CODE)
            .unwrap();
        self.add(&id, &[label], json!({}));
        id
    }

    /// How many Nodes and how many instances there are.
    fn counts(&self) -> (usize, usize) {
        let cloud = &self.machine.world().cloud;
        (cloud.nodes.len(), cloud.instances.len())
    }
}

fn refuse_a_deregistration(desk: &Desk) {
    let refusal = Response::json(400, json!({"__type": "AccessDeniedException"}));
    desk.machine
        .world()
        .cloud
        .scripted
        .push_back(("DeregisterManagedInstance", refusal));
}

#[test]
fn a_node_of_each_provider_is_retired_by_its_fleet_name_after_a_yes() {
    let desk = Desk::new(&["web"], &["db"]);
    desk.add("db", &[], json!({}));
    desk.add_instance((PIN, "web"));
    desk.add_instance((PIN, "taken-out"));
    let impostor = desk.add_instance((NAME, "db"));
    assert_eq!(
        (desk.node("retire fleet.yaml db web <<< n").0, desk.counts()),
        (1, (4, 3))
    );
    let (code, output) = desk.node("retire fleet.yaml db web taken-out db <<< y");
    assert!(
        code == 0
            && output.contains("db is retired. Left to do: delete its VM, revoke its certificate"),
        "{output}"
    );
    assert!(desk.counts() == (1, 1) && desk.machine.world().cloud.nodes.contains_key(&impostor));
}

#[test]
fn a_nodes_own_word_retires_nothing() {
    let desk = Desk::new(&["web"], &["db"]);
    desk.add("db", &[], json!({}));
    let id = desk.add_instance((NAME, "web"));
    desk.machine.world().cloud.register_node(
        "ip-10",
        &hybrid_e2e::cloud::Node {
            name: "ip-10".into(),
            ..Default::default()
        },
    );
    for (name, saying) in [
        ("web", &*format!("{id} at 10.0.0.7")),
        ("ip-10", "no hybrid Node"),
        ("wbe", "no hybrid Node"),
    ] {
        let (code, output) = desk.node(&format!("retire fleet.yaml db {name} --yes"));
        assert!(code == 78 && output.contains(saying), "{output}");
    }
    assert_eq!(desk.counts(), (3, 1));
    assert_eq!(
        (
            desk.node(&format!("retire fleet.yaml {id} --yes")).0,
            desk.counts()
        ),
        (0, (2, 0))
    );
}

#[test]
fn a_refused_deregistration_says_how_to_finish() {
    let desk = Desk::new(&["web"], &[]);
    let id = desk.add_instance((PIN, "web"));
    refuse_a_deregistration(&desk);
    let (code, output) = desk.node("retire fleet.yaml web --yes");
    assert!(
        code == 1 && output.contains(&format!("hybridctl node remove {id}")),
        "{output}"
    );
    let (code, output) = desk.node("retire fleet.yaml web --yes");
    assert_eq!((code, desk.counts()), (0, (0, 0)), "{output}");
}

#[test]
fn an_unfinished_run_never_vouches_for_a_new_machine_of_the_same_name() {
    let desk = Desk::new(&["web"], &[]);
    desk.add_instance((PIN, "web"));
    refuse_a_deregistration(&desk);
    assert_eq!(desk.node("retire fleet.yaml web --yes").0, 1);
    let new = desk.add_instance((NAME, "web"));
    let (code, output) = desk.node("retire fleet.yaml web --yes");
    assert!(code == 78 && output.contains(&new), "{output}");
}

#[test]
fn a_member_with_no_node_stops_nothing_and_is_not_called_retired() {
    let desk = Desk::new(&[], &["db-1", "db-2"]);
    desk.add("db-2", &[], json!({}));
    let (code, output) = desk.node("retire fleet.yaml --pool db --yes");
    assert_eq!((code, desk.counts()), (0, (0, 0)), "{output}");
    assert!(output.contains("db-1 has no Node to retire"), "{output}");
}

#[test]
fn no_machine_is_removed_unless_the_cluster_shows_that_none_is_a_ready_node() {
    let desk = Desk::new(&[], &[]);
    let [first, second] = ["a", "b"].map(|name| desk.add_instance((PIN, name)));
    let remove = |more: &str| desk.node(&format!("remove --yes --region us-west-2 {more}"));
    desk.machine.world().cloud.nodes.remove(&first);
    let (code, output) = remove(&format!("{first} {second}"));
    assert_eq!((code, desk.counts()), (1, (1, 2)), "{output}");
    assert!(output.contains(&format!("node retire FLEET.yaml {second}`")));

    desk.machine.world().network().cluster_fault = Some(hybrid_e2e::sim::ClusterFault::Down);
    let (code, output) = remove(&first);
    assert!(
        code == 1 && output.contains("--without-cluster"),
        "{output}"
    );
    let (code, output) = remove(&format!("{first} --without-cluster"));
    assert_eq!((code, desk.counts()), (0, (1, 1)), "{output}");
}

#[test]
fn the_drain_key_is_checked_and_reaches_no_node() {
    let folder = |drain: &str| crate::folder::Folder::with_pool(&format!("drain: {drain}"));
    folder("{deleteLocalData: perhaps}").refuses("true or false");
    folder("{deleteLocalDate: true}").refuses("did you mean `deleteLocalData`");
    folder("true").refuses("a map");
    let [with, without] = ["{deleteLocalData: true}", "null"].map(|drain| {
        let folder = folder(drain);
        folder.renders();
        folder.output()
    });
    assert_eq!(with, without);
}

#[test]
fn the_list_has_fleet_names_where_the_cluster_gives_them() {
    let desk = Desk::new(&[], &[]);
    desk.add_instance((NAME, "web-07"));
    let list = || desk.node("list --region us-west-2");
    assert!(list().1.contains(" web-07 "), "{}", list().1);
    let pinned = desk.add_instance((PIN, "web-07"));
    let said = list().1;
    let named = Vec::from_iter(said.lines().filter(|line| line.contains(" web-07 ")));
    assert!(named.len() == 1 && named[0].contains(&pinned), "{said}");
    desk.machine.world().network().cluster_fault = Some(hybrid_e2e::sim::ClusterFault::Down);
    let (code, output) = list();
    assert!(
        code == 0 && output.contains("Online") && output.contains("Fleet names are left out"),
        "{output}"
    );
}

#[test]
fn a_node_that_is_not_hybrid_is_never_taken_for_a_member() {
    let desk = Desk::new(&[], &["db"]);
    let node = hybrid_e2e::cloud::Node {
        name: "db".into(),
        ..Default::default()
    };
    desk.machine.world().cloud.register_node("db", &node);
    assert_eq!(
        (desk.node("retire fleet.yaml db --yes").0, desk.counts()),
        (78, (1, 0))
    );
}

#[test]
fn a_machine_that_ssm_does_not_know_is_left_to_check() {
    let desk = Desk::new(&["web"], &[]);
    let id = desk.add_instance((PIN, "web"));
    desk.machine.world().cloud.instances.clear();
    let (code, output) = desk.node("retire fleet.yaml web --yes");
    assert!(
        code == 0 && output.contains(&format!("check that {id} is deregistered")),
        "{output}"
    );
}

#[test]
fn the_json_lists_the_nodes_that_went_before_a_failure() {
    let desk = Desk::new(&["web"], &["db"]);
    desk.add("db", &[], json!({}));
    desk.add_instance((PIN, "web"));
    refuse_a_deregistration(&desk);
    let (code, output) = desk.node("retire fleet.yaml db web --yes --json 2>/dev/null");
    assert_eq!(
        (code, &output.parse::<Value>().unwrap()[0]["name"]),
        (1, &json!("db"))
    );
}

#[test]
fn each_machine_that_cannot_be_removed_has_its_reason() {
    let desk = Desk::new(&[], &[]);
    let ids = ["a", "b"].map(|name| desk.add_instance((PIN, name)));
    desk.machine.world().cloud.kubelet_posts = false;
    ids.iter().for_each(|_| refuse_a_deregistration(&desk));
    let (code, output) = desk.node(&format!(
        "remove {} --yes --region us-west-2",
        ids.join(" ")
    ));
    assert!(
        code == 1
            && ids
                .iter()
                .all(|id| output.contains(&format!("{id}: AWS refused"))),
        "{output}"
    );
}

#[test]
fn a_pool_is_retired_whole_but_a_fleet_never_is() {
    let desk = Desk::new(&["web"], &["db-1", "db-2"]);
    ["db-1", "db-2"]
        .iter()
        .for_each(|name| desk.add(name, &[], json!({})));
    desk.add_instance((PIN, "web"));
    assert_eq!(desk.node("retire fleet.yaml --yes").0, 2);
    assert_eq!(
        (
            desk.node("retire fleet.yaml --pool db --yes").0,
            desk.counts()
        ),
        (0, (1, 1))
    );
}
