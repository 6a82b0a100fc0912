//! Roll-outs that make, replace and destroy VMs, with slow and failing tasks, and a kill at each step.

use crate::operator::read;
use crate::operator::terms;
use crate::site::{BROKEN, Event, Guest, Request, Site};
use hybrid_core::finding::Findings;
use hybrid_fleet::machine::mark::Mark;
use hybrid_fleet::machine::vm::{Disk, Power};
use hybrid_fleet::plan::File;
use hybrid_fleet::plan::steps::Allowed;
use hybrid_fleet::plan::survey::{Machines, Survey};
use hybrid_fleet::plan::{entries::of_fleet, entry::Action};
use hybrid_fleet::rollout::{Ending, Next, RollOut};
use jiff::SignedDuration;
use std::collections::{BTreeMap, BTreeSet};

const OLD: &str = "vmware-k8s-1.33";
const NEW: &str = "vmware-k8s-1.34";
const SSM: &str = "ssm: {role: HybridNode}";
const PAIR: &str = "iamRolesAnywhere: {certificateFile: 'fleet/pki/{node}.crt', privateKeyFile: 'fleet/pki/{node}.key', roleArn: 'arn:aws:iam::111122223333:role/HybridNode',
      trustAnchorArn: 'arn:aws:rolesanywhere:us-west-2:111122223333:trust-anchor/11111111-2222-4333-8444-555555555555',
      profileArn: 'arn:aws:rolesanywhere:us-west-2:111122223333:profile/66666666-7777-4888-8999-000000000000'}";

fn fleet(nodes: usize, hybrid: &str, variant: &str, template: &str) -> String {
    format!("name: lab
pools:
  db:
    nodes: ['db-[01-{nodes:02}]']
    image: registry.example/hybrid-agent:1
    cluster: {{name: lab, region: us-west-2}}
    os: {{variant: {variant}}}
    hybrid: {{{hybrid}}}
    machine: {{cpus: 2, vsphere: {{server: vc, datacenter: a, folder: b, resourcePool: c, datastore: d, networks: [e], template: {template}}}}}
")
}

fn survey(site: &mut Site) -> Survey {
    site.report();
    let machines = Machines {
        vms: Some(site.guests.values().map(|guest| guest.vm.clone()).collect()),
        with_activations: site
            .activations
            .iter()
            .map(|(node, _)| node.clone())
            .collect(),
        ..Machines::default()
    };
    let nodes = site.guests.values().filter_map(Guest::node).collect();
    Survey {
        nodes,
        records: site.records.clone(),
        history: Default::default(),
        now: site.now(),
        machines,
    }
}

#[derive(Clone, Copy, Default)]
struct Run {
    lacks_flag: bool,
    is_stale: bool,
    /// After this many requests, and by a kill unless it `is_interrupt`.
    ends_after: Option<usize>,
    is_interrupt: bool,
}

impl Run {
    /// `None` if it was ended.
    fn apply(self, text: &str, site: &mut Site) -> Option<Vec<(Ending, String)>> {
        let (file, mut survey, mut findings) = (read(text), survey(site), Findings::default());
        survey
            .history
            .newer_commits
            .extend(self.is_stale.then(String::new));
        site.text = text.into();
        let entries = of_fleet(&file, &survey, &mut findings);
        assert_eq!(findings.errors, []);
        let allowed = Allowed {
            destroy: !self.lacks_flag,
            ..Allowed::default()
        };
        let terms = terms(&allowed, "10%");
        let mut roll_out = RollOut::new(&file, &entries, survey, &BTreeMap::new(), terms);
        let has_ended = self.drive(&mut roll_out, &file, site);
        let results = entries
            .iter()
            .map(|entry| roll_out.result_of(entry, site.now()))
            .collect();
        // The next run waits for the lock to lapse.
        let end = site.now() + SignedDuration::from_secs(15);
        while site.run_until(end, &file).is_some() {}
        has_ended.then_some(results)
    }

    fn drive(self, roll_out: &mut RollOut, file: &File, site: &mut Site) -> bool {
        let (run, started_at, mut left) = (site.rng.usize(..), site.now(), self.ends_after);
        loop {
            let now = site.now();
            assert!(
                now.duration_since(started_at).as_hours() < 12,
                "it does not end"
            );
            if left.take_if(|left| *left == 0).is_some() {
                match self.is_interrupt {
                    true => roll_out.stop(now),
                    false => return false,
                }
            }
            roll_out.lock_renewed(now);
            let (asker, request) = match roll_out.next(now) {
                Next::Call(asker, node, call) => {
                    (asker, Request::Call((*node).clone().into(), call))
                }
                Next::Order(asker, order) => (asker, Request::Order(order)),
                Next::Say(line) => {
                    println!("{now:.0} {line}");
                    continue;
                }
                Next::Wait(until) => {
                    match site.run_until(until.min(now + SignedDuration::from_mins(1)), file) {
                        Some(Event::Answer(of, asker, answer)) if of == run => {
                            roll_out.answered(asker, answer, site.now())
                        }
                        Some(Event::Changed(node)) => roll_out.node_changed(*node, site.now()),
                        Some(Event::Deleted(name)) => roll_out.node_deleted(&name, site.now()),
                        _ => {}
                    }
                    continue;
                }
                Next::Done => return left.is_some() || self.ends_after.is_none(),
            };
            left = left.map(|left| left - 1);
            site.ask(run, asker, request);
        }
    }
}

fn endings(text: &str, site: &mut Site) -> Vec<Ending> {
    Run::default()
        .apply(text, site)
        .unwrap()
        .into_iter()
        .map(|(ending, _)| ending)
        .collect()
}

fn made(text: &str, seed: u64) -> Site {
    let mut site = Site::new(seed);
    assert!(
        endings(text, &mut site)
            .iter()
            .all(|ending| *ending == Ending::Applied)
    );
    (site.clones, site.most_down) = (0, 0);
    site
}

fn macs(site: &Site) -> BTreeMap<String, Vec<String>> {
    site.guests
        .values()
        .map(|guest| (guest.vm.name.clone(), guest.vm.macs.clone()))
        .collect()
}

/// Each node has one VM, which runs and has joined, and nothing else is left anywhere.
#[track_caller]
fn assert_settled(text: &str, site: &mut Site) {
    let (file, survey) = (read(text), survey(site));
    assert!(
        macs(site)
            .keys()
            .eq(file.members.iter().map(|member| &member.name)),
        "{:?}",
        macs(site)
    );
    assert!(
        site.guests
            .values()
            .all(|guest| guest.vm.power == Power::On && guest.has_node && !guest.has_guestinfo())
    );
    assert!(site.activations.is_empty() && survey.nodes.iter().all(|node| !node.is_cordoned()));
    assert_eq!(
        site.instances,
        survey
            .nodes
            .iter()
            .map(|node| node.name().to_owned())
            .filter(|name| name.starts_with("mi-"))
            .collect()
    );
    assert!(
        of_fleet(&file, &survey, &mut Findings::default())
            .iter()
            .all(|entry| entry.action == Action::None)
    );
}

#[test]
fn a_pool_is_replaced_within_its_limit_and_keeps_its_names_and_addresses() {
    let (mut site, new) = (made(&fleet(30, SSM, OLD, OLD), 0), fleet(30, SSM, NEW, NEW));
    let before = macs(&site);
    assert_eq!(BTreeSet::from_iter(before.values()).len(), 30);
    assert_eq!(endings(&new, &mut site), [Ending::Applied; 30]);
    assert_settled(&new, &mut site);
    assert_eq!((macs(&site), site.clones, site.most_down), (before, 30, 3));
}

#[test]
fn a_template_that_cannot_join_costs_one_node_some_minutes() {
    for (hybrid, template) in [(SSM, BROKEN), (SSM, OLD), (PAIR, BROKEN), (PAIR, OLD)] {
        let old = fleet(2, hybrid, OLD, OLD);
        let mut site = made(&old, 1);
        let (ids, started_at) = (Vec::from_iter(site.guests.keys().cloned()), site.now());
        assert_eq!(
            endings(&fleet(2, hybrid, NEW, template), &mut site),
            [Ending::RolledBack, Ending::NotStarted]
        );
        assert!(
            site.guests.keys().eq(&ids) && site.now().duration_since(started_at).as_mins() < 15
        );
        assert_settled(&old, &mut site);
    }
}

#[test]
fn a_kill_or_an_interrupt_at_any_step_is_mended_by_the_next_apply() {
    let changes = [
        (fleet(1, SSM, OLD, OLD), fleet(2, SSM, OLD, OLD)),
        (fleet(2, SSM, OLD, OLD), fleet(1, SSM, OLD, OLD)),
        (fleet(1, SSM, OLD, OLD), fleet(1, SSM, NEW, NEW)),
        (fleet(1, PAIR, OLD, OLD), fleet(1, PAIR, NEW, NEW)),
        (fleet(1, PAIR, OLD, OLD), fleet(1, SSM, OLD, OLD)),
        (fleet(1, SSM, OLD, OLD), fleet(1, PAIR, OLD, OLD)),
    ];
    let kinds = changes
        .iter()
        .flat_map(|change| [(change, false, 1), (change, true, 7)]);
    for ((old, new), is_interrupt, stride) in kinds {
        for step in (0..).step_by(stride) {
            println!("ended after {step} requests:\n{new}");
            let mut site = made(old, 1);
            let run = Run {
                ends_after: Some(step),
                is_interrupt,
                ..Run::default()
            };
            let has_ended = run.apply(new, &mut site).is_some();
            assert!(
                endings(new, &mut site)
                    .iter()
                    .all(|ending| [Ending::Applied, Ending::Unchanged].contains(ending))
            );
            assert_settled(new, &mut site);
            if has_ended {
                assert!(step > 10);
                break;
            }
        }
    }
}

#[test]
fn a_kill_on_the_way_to_a_bad_template_or_back_is_mended_by_a_revert() {
    for (hybrid, template) in [(SSM, BROKEN), (PAIR, OLD), (SSM, OLD)] {
        let old = fleet(1, hybrid, OLD, OLD);
        for step in 0.. {
            println!("killed after {step} requests: {hybrid} {template}");
            let mut site = made(&old, 2);
            let has_ended = Run {
                ends_after: Some(step),
                ..Run::default()
            }
            .apply(&fleet(1, hybrid, NEW, template), &mut site)
            .is_some();
            endings(&old, &mut site);
            assert_eq!(
                site.guests
                    .values()
                    .filter(|guest| guest.vm.power == Power::On)
                    .count(),
                1
            );
            // A clone that was under way shows only later.
            let end = site.now() + SignedDuration::from_mins(2);
            while site.run_until(end, &read(&old)).is_some() {}
            endings(&old, &mut site);
            assert_settled(&old, &mut site);
            if has_ended {
                break;
            }
        }
    }
}

#[test]
fn failing_tasks_and_lost_answers_never_give_an_untrue_result() {
    for seed in 0..60 {
        let hybrid = [SSM, PAIR][seed as usize % 2];
        let (mut site, new) = (
            made(&fleet(2, hybrid, OLD, OLD), seed),
            fleet(1 + seed as usize / 2 % 2, hybrid, NEW, NEW),
        );
        println!("seed {seed}");
        site.trouble = 4;
        let is_done = |ending: &Ending| [Ending::Applied, Ending::Unchanged].contains(ending);
        if !endings(&new, &mut site).iter().all(is_done) {
            site.trouble = 0;
            assert!((0..2).any(|_| endings(&new, &mut site).iter().all(is_done)));
        }
        assert_settled(&new, &mut site);
    }
}

#[test]
fn no_vm_is_destroyed_without_every_condition() {
    let (old, new) = (fleet(12, SSM, OLD, OLD), fleet(11, SSM, NEW, NEW));
    let cases = [
        (
            Run {
                lacks_flag: true,
                ..Run::default()
            },
            new.clone(),
            "only with --allow-destroy",
        ),
        (
            Run {
                is_stale: true,
                ..Run::default()
            },
            new.clone(),
            "older than the last one applied",
        ),
        (
            Run::default(),
            fleet(10, SSM, NEW, NEW),
            "2 of the 12 nodes of the pool db have left",
        ),
    ];
    let mut site = made(&old, 3);
    for (run, text, saying) in cases {
        let results = run.apply(&text, &mut site).unwrap();
        assert!(
            results
                .iter()
                .all(|(ending, why)| *ending == Ending::Skipped && why.contains(saying)),
            "{results:?}"
        );
        assert_settled(&old, &mut site);
    }
    site.guests.values_mut().for_each(|guest| {
        guest.vm.disks.push(Disk {
            id: "theirs".into(),
            file: "theirs.vmdk".into(),
            ..Disk::default()
        })
    });
    for text in [new, fleet(11, SSM, OLD, OLD)] {
        let results = Run::default().apply(&text, &mut site).unwrap();
        assert!(
            results
                .iter()
                .any(|(ending, why)| *ending == Ending::Failed && why.contains("theirs.vmdk"))
        );
        assert_settled(&old, &mut site);
    }
    assert_eq!(site.clones, 0);
}

/// Every later release must read this.
#[test]
fn a_mark_of_format_1_is_read_whole() {
    let text = r#"{"cluster":"us-west-2/lab","disk_count":2,"disks":["a","b"],"endpoint":"https://lab.example","fleet":"lab","format":1,"must_get_ready":true,"networks":["e"],"node":"db-01","node_name":"db-01","pool":"db","replaces":"1","site":"fra","stage":"swapping","uuid":"2","variant":"vmware-k8s-1.33"}"#;
    let [given, written] = [text, &Mark::read(text).unwrap().text()]
        .map(|text| text.parse::<serde_json::Value>().unwrap());
    assert!(
        given
            .as_object()
            .unwrap()
            .iter()
            .all(|(key, value)| written[key] == *value)
    );
    assert_eq!(
        Mark::read(&text.replace(r#""format":1"#, r#""format":2"#)),
        None
    );
}
