//! `hybridctl doctor`.

use crate::cluster::clock::Clock;
use crate::cluster::nodes::{self, Event};
use crate::cluster::rights::{self, Rule, Scope};
use crate::fleet::Narrowing;
use crate::{cluster, output};
use futures_util::{StreamExt, TryStreamExt, stream};
use hybrid_core::protocol::diagnosis::{ANSWER_ANNOTATION, Diagnosis, QUESTION_ANNOTATION};
use hybrid_fleet::cluster::{node::Node, patch::Patch};
use hybrid_fleet::file::{Secrets, by_cluster};
use hybrid_fleet::status::diagnosis;
use hybrid_fleet::status::row::{self, Row};
use jiff::SignedDuration;
use kube::Client;
use serde_json::json;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use tokio::sync::Notify;

const MOST_CALLS_AT_ONCE: usize = 16;
/// As docs/network.md lists them.
const RIGHTS: [Rule; 1] = [Rule(
    Scope::Everywhere,
    "",
    "nodes",
    &["list", "watch", "patch"],
)];

#[derive(clap::Args)]
pub struct Arguments {
    /// The fleet file; - is standard input. None of its secrets is needed.
    #[arg(value_name = "FLEET.yaml")]
    fleet: PathBuf,
    /// The nodes to ask, by their names in the file or in the cluster [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// How long to wait for the answers
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = crate::times::duration)]
    timeout: SignedDuration,
    #[command(flatten)]
    narrowing: Narrowing,
    #[command(flatten)]
    cluster: cluster::Choice,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let selection = arguments.narrowing.selection();
    let (fleet, members, _) =
        crate::machines::read_fleet(&arguments.fleet, &selection, Secrets::Unread)?;
    let all = crate::block_on(async {
        let (mut clients, mut rows) = (Vec::new(), Vec::new());
        for members in by_cluster(members) {
            let (client, nodes) = arguments.cluster.open(&members).await?;
            rights::require(&client, &RIGHTS).await?;
            let nodes = cluster::own_nodes(&fleet, &members, nodes, false)?;
            rows.extend(row::all(
                &members,
                &nodes,
                selection.is_whole(),
                Clock::read(&client).await.now(),
            ));
            clients.push((client, nodes));
        }
        let rows = diagnosis::choose(rows, &arguments.names)?;
        let mut answers = BTreeMap::new();
        for (client, mut nodes) in clients {
            let is_to_be_asked = |row: &Row, node: &Node| {
                row.node_name.as_deref() == Some(node.name())
                    && diagnosis::without_asking(row).is_none()
            };
            nodes.retain(|node| rows.iter().any(|row| is_to_be_asked(row, node)));
            answers.extend(ask(&client, &nodes, arguments.timeout).await?);
        }
        let diagnosed = |row: Row| {
            let answer = row.node_name.as_ref().and_then(|name| answers.get(name));
            let found = diagnosis::without_asking(&row).unwrap_or_else(|| {
                diagnosis::of_answer(
                    &row,
                    answer.map(String::as_str),
                    arguments.timeout.as_secs(),
                )
            });
            (row, found)
        };
        Ok(Vec::from_iter(rows.into_iter().map(diagnosed)))
    })?;
    print(&all, arguments.json);
    Ok(ExitCode::from(u8::from(
        all.iter()
            .any(|(_, found)| found.failures().next().is_some()),
    )))
}

fn print(all: &[(Row, Diagnosis)], is_json: bool) {
    if is_json {
        let nodes = all.iter().map(
            |(row, found)| json!({"name": row.name, "checks": found.checks, "log": found.log}),
        );
        output::print(format_args!(
            "{:#}",
            json!({"nodes": Vec::from_iter(nodes)})
        ));
    } else {
        diagnosis::lines(all).iter().for_each(output::print);
    }
}

/// Gives the answers that have come in time, by the Nodes' names.
async fn ask(
    client: &Client,
    asked: &[Node],
    timeout: SignedDuration,
) -> anyhow::Result<BTreeMap<String, String>> {
    if asked.is_empty() {
        return Ok(BTreeMap::new());
    }
    let questioned = annotate(client, asked, Some("hybridctl")).await?;
    let (answers, is_complete) = (RefCell::new(BTreeMap::new()), Notify::new());
    let note = |node: &Node| {
        let is_news = questioned
            .get(node.name())
            .is_some_and(|then| !node.is_older_than(then));
        let mut answers = answers.borrow_mut();
        answers.extend(
            node.annotation(ANSWER_ANNOTATION)
                .filter(|_| is_news)
                .map(|text| (node.name().to_owned(), text.to_owned())),
        );
        if answers.len() == asked.len() {
            is_complete.notify_one();
        }
    };
    let (listed, version) = nodes::list_to_follow(client).await?;
    listed.iter().for_each(note);
    let watch = nodes::follow(client, version, |event| match event {
        Event::Changed(node) => note(&node),
        Event::Listed(nodes) => nodes.iter().for_each(note),
        Event::Deleted(_) => {}
    });
    tokio::select! {
        never = watch => match never {},
        () = is_complete.notified() => {}
        () = tokio::time::sleep(timeout.unsigned_abs()) => {}
    }
    // An answer is large, and would come with every list of the Nodes. One that stays does no other harm.
    let _ = annotate(client, asked, None).await;
    Ok(answers.take())
}

/// Sets the question and takes any answer off. Gives the Nodes as that has left them, by their names.
async fn annotate(
    client: &Client,
    all: &[Node],
    question: Option<&str>,
) -> anyhow::Result<BTreeMap<String, Node>> {
    let patch = Patch {
        annotations: [
            (QUESTION_ANNOTATION, question.map(Into::into)),
            (ANSWER_ANNOTATION, None),
        ]
        .into(),
        ..Patch::default()
    };
    let patched = stream::iter(all)
        .map(|node| nodes::patch(client, node, &patch, "ask the node"))
        .buffer_unordered(MOST_CALLS_AT_ONCE);
    patched
        .map_ok(|node| (node.name().into(), node))
        .try_collect()
        .await
}
