//! `cargo bench --bench chaos -- [--seed N] [--kills N]`
#![allow(clippy::unwrap_used)]

mod storm;

use clap::Parser;

/// Kills, freezes and restarts real workers and the run itself, and compares every output byte for byte.
#[derive(Parser)]
struct Arguments {
    /// Decides the inputs and the order of the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Go on until this many processes have been killed with SIGKILL
    #[arg(long, default_value_t = 1000)]
    kills: u64,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Arguments { seed, kills, .. } = Arguments::parse();
    let totals = storm::rage(env!("CARGO_BIN_EXE_chunkrelay").as_ref(), seed, kills);
    println!("seed {seed}: nothing lost or doubled\n{totals:#?}");
}
