//! The figures of `docs/performance.md`. `e2e/rigs/bench` builds the release programs and runs this.

mod operator;
mod samples;

fn main() {
    println!("| Measure | Median | p99 | Beside |\n|---|---|---|---|");
    operator::render();
    operator::limits();
    operator::ova();
}
