//! Runs a whole cluster on one thread, through faults that a seed chooses, and checks what Runnel
//! promises. The same seed gives the same history, so every failure can be replayed.
//!
//! ```text
//! scenario ──► faults ──► world: hosts, each with a runtime, a clock and a disk ◄──► network
//!     │                                                                                ▲
//!     └──► workload: clients ──────────────────────────────────────────────────────────┘
//!              └──► checks: told what the clients saw, and know nothing of the faults
//! ```
//!
//! The nodes and the forwarder are the real ones, from the services down to the storage engine's
//! interface. `docs/simulation.md` says what is covered.
//!
//! Each seed has a process of its own, because libraries keep counters in statics.

mod checks;
mod clock;
mod disk;
mod entropy;
mod faults;
mod history;
mod host;
mod network;
mod programs;
mod scenario;
mod trace;
mod workload;
mod world;

use std::{
    env,
    num::NonZeroUsize,
    ops::Range,
    panic,
    path::PathBuf,
    process::{self, Command, ExitCode},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use clap::Parser;
use itertools::Itertools;
use parking_lot::Mutex;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A tick that takes this long in real time has a task that spins.
const SPIN_TIMEOUT: Duration = Duration::from_secs(20);
/// The futures of an unoptimised build are large.
const STACK_BYTES: usize = 64 << 20;

/// Prints a line for each seed, with a hash of its whole history.
#[derive(Parser)]
struct Arguments {
    /// Seeds and ranges of them, like 7,100..200
    #[arg(long, default_value = "0..100", value_delimiter = ',', value_parser = parse_seeds)]
    seeds: Vec<Range<u64>>,
    /// How many seeds run at once [default: the number of cores]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Start no further seed after so many seconds
    #[arg(long)]
    seconds: Option<u64>,
    /// Start no further seed after one has failed
    #[arg(long)]
    fail_fast: bool,
    /// Print the faults, the clients' calls and the nodes' logs. RUST_LOG chooses other logs
    #[arg(long)]
    trace: bool,
    /// Run the first seed in this process, with its data folders here
    #[arg(long, hide = true)]
    within: Option<PathBuf>,
}

fn parse_seeds(text: &str) -> Result<Range<u64>> {
    Ok(match text.split_once("..") {
        Some((first, end)) => first.parse()?..end.parse()?,
        None => text.parse()?..text.parse::<u64>()?.saturating_add(1),
    })
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    match arguments.within {
        Some(folder) => simulate(arguments.seeds[0].start, folder, arguments.trace),
        None => run_all(&arguments),
    }
}

fn run_all(arguments: &Arguments) -> Result<ExitCode> {
    let deadline = arguments.seconds.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let seeds = Mutex::new(arguments.seeds.iter().cloned().flatten());
    let failed = Mutex::new(Vec::new());
    let next_seed = || {
        let is_over = deadline.is_some_and(|deadline| Instant::now() >= deadline)
            || arguments.fail_fast && !failed.lock().is_empty();
        seeds.lock().next().filter(|_| !is_over)
    };
    // Only an unoptimised build checks openraft's invariants, so a replay must be of the same kind.
    let is_release = env::current_exe()?.parent().is_none_or(|folder| !folder.ends_with("debug"));
    let profile = if is_release { "--release " } else { "" };
    let work = || -> Result<()> {
        while let Some(seed) = next_seed() {
            if !passes_in_own_process(seed, arguments.trace)? {
                println!(
                    "  replay: cargo run {profile}-p runnel-simulator -- --seeds {seed} --trace"
                );
                failed.lock().push(seed);
            }
        }
        Ok(())
    };
    let jobs = arguments.jobs.map_or_else(thread::available_parallelism, Ok)?;
    thread::scope(|scope| {
        let workers: Vec<_> = (0..jobs.get()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })?;
    let failed = failed.into_inner();
    if failed.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("these seeds failed: {}", failed.iter().join(","));
    Ok(ExitCode::FAILURE)
}

fn passes_in_own_process(seed: u64, trace: bool) -> Result<bool> {
    // The few real files are synced, which is free in memory.
    let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir())?;
    let mut command = Command::new(env::current_exe()?);
    command.arg(format!("--seeds={seed}")).arg("--within").arg(folder.path());
    let status =
        command.args(trace.then_some("--trace")).status().context("cannot start a seed")?;
    if status.code().is_none() {
        println!("seed {seed} FAILED: {status}");
    }
    Ok(status.success())
}

/// Any panic fails the seed, even that of a task which nothing awaits.
fn simulate(seed: u64, folder: PathBuf, trace: bool) -> Result<ExitCode> {
    let fail = move |cause: &str| {
        println!("seed {seed} FAILED at {:.2?}, {}: {cause}", clock::elapsed(), history::digest());
        process::exit(1);
    };
    panic::set_hook(Box::new(move |panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        fail(&format!("{} ({place})", panic.payload_as_str().unwrap_or_default()))
    }));
    if trace {
        trace::install();
    }
    thread::spawn(move || {
        loop {
            let before = clock::elapsed();
            thread::sleep(SPIN_TIMEOUT);
            if clock::elapsed() == before {
                fail("a task spins");
            }
        }
    });
    // A new thread has drawn no keys for its hash maps yet.
    let simulation = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        entropy::seed(seed);
        let summary = scenario::run(seed, folder);
        println!("seed {seed} ok after {:.2?}, {}: {summary}", clock::elapsed(), history::digest());
    })?;
    Ok(simulation.join().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}
