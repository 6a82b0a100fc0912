//! The figures of `docs/performance.md`. `e2e/rigs/bench` builds the release programs and runs this.

mod agent;
mod operator;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    println!("| Measure | Median | p99 | Beside |\n|---|---|---|---|");
    let parts: [(&str, fn()); 7] = [
        ("rotation", agent::rotation),
        ("start", agent::start),
        ("idle", agent::idle),
        ("doctor", agent::doctor),
        ("render", operator::render),
        ("limits", operator::limits),
        ("ova", operator::ova),
    ];
    for (name, part) in parts {
        if arguments.iter().any(|given| given == name) {
            part();
        }
    }
}
