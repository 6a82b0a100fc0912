//! `hybridctl status`.

use crate::cluster::clock::Clock;
use crate::fleet::Narrowing;
use crate::{cluster, output};
use hybrid_fleet::file::by_cluster;
use hybrid_fleet::file::{Secrets, cluster_of};
use hybrid_fleet::machine::mark::Owner;
use hybrid_fleet::status::{row, table};
use jiff::{SignedDuration, Timestamp};
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The fleet file; - is standard input. None of its secrets is needed.
    #[arg(value_name = "FLEET.yaml")]
    fleet: PathBuf,
    /// List only the nodes that have failed
    #[arg(long)]
    unhealthy: bool,
    /// List only the nodes whose certificate ends within this time, such as 30d, and is not being renewed
    #[arg(long, value_name = "TIME", value_parser = crate::times::duration)]
    expiring: Option<SignedDuration>,
    /// List only the nodes that run an older Bottlerocket than os.version
    #[arg(long)]
    outdated: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    narrowing: Narrowing,
    #[command(flatten)]
    cluster: cluster::Choice,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let selection = arguments.narrowing.selection();
    let (name, members, drivers) =
        crate::machines::read_fleet(&arguments.fleet, &selection, Secrets::IfPresent)?;
    let (mut rows, mut now) = (Vec::new(), Timestamp::now());
    drivers.block_on(async {
        let vms = drivers.list().await.unwrap_or_else(|error| {
            output::note(format_args!("Power states are left out, since {error}"));
            None
        });
        for members in by_cluster(members) {
            let (client, nodes) = arguments.cluster.open(&members).await?;
            let nodes = cluster::own_nodes(&name, &members, nodes, false)?;
            now = Clock::read(&client).await.now();
            let mut own = row::all(&members, &nodes, selection.is_whole(), now);
            row::add_vms(
                &mut own,
                &Owner::new(&name, &cluster_of(&members)),
                vms.as_deref().unwrap_or_default(),
            );
            rows.extend(own);
        }
        Ok(())
    })?;
    row::sort(&mut rows);
    let end = arguments
        .expiring
        .map(|within| now.checked_add(within).unwrap_or(Timestamp::MAX));
    let is_expiring = |row: &row::Row| end.is_some_and(|end| row.expires_by(end));
    let is_asked_for = |row: &row::Row| is_expiring(row) || (arguments.outdated && row.is_outdated);
    let is_well = !rows.iter().any(|row| row.has_failed() || is_asked_for(row));
    let summary = table::summary(&rows, rows.iter().filter(|row| is_expiring(row)).count());
    let is_one_node = rows.len() == 1 && !selection.is_whole();
    if arguments.unhealthy || arguments.outdated || arguments.expiring.is_some() {
        rows.retain(|row| (arguments.unhealthy && row.has_failed()) || is_asked_for(row));
    }
    if arguments.json {
        output::print(format_args!("{:#}", serde_json::json!({"nodes": rows})));
    } else if let ([row], true) = (&rows[..], is_one_node) {
        output::print(table::in_full(row).join("\n"));
    } else {
        let of_terminal =
            terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| width.0.into());
        let width = std::env::var("COLUMNS")
            .ok()
            .and_then(|text| text.parse().ok())
            .or(of_terminal);
        table::lines(&rows, width.unwrap_or(120))
            .iter()
            .for_each(output::print);
        output::print(summary);
    }
    Ok(ExitCode::from(u8::from(!is_well)))
}
