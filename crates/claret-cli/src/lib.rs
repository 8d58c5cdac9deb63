//! The `claret` command, as a function that the executable and the Python package both call.

mod arguments;
mod commands;
mod files;
mod inputs;
mod progress;
mod report;

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Instant;

use clap::{Parser, Subcommand};
use commands::{bench, cache, check, devices, emit, generate, inspect, run, tune};
pub use progress::progress_bar;

/// Runs ONNX models on any OpenCL device, or on the CPU.
#[derive(Parser)]
#[command(name = "claret", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices, their limits, and why one cannot be used
    Devices(devices::Arguments),
    /// Run a model on inputs from files
    Run(run::Arguments),
    /// Generate text with a language model's folder
    Generate(generate::Arguments),
    /// Time a model
    Bench(bench::Arguments),
    /// Find the fastest configs of a model's kernels on a device, for later runs to use
    Tune(tune::Arguments),
    /// Show a model's inputs, outputs and operators, or a stage of its compilation
    Inspect(inspect::Arguments),
    /// Say whether a model would run on a target, or on each built-in one, with no device present
    Check(check::Arguments),
    /// Write a model's OpenCL C and launch plan for a target
    Emit(emit::Arguments),
    /// Show or clear the cache of built OpenCL kernels
    Cache(cache::Arguments),
}

impl Command {
    fn execute(self, started: Instant) -> anyhow::Result<()> {
        match self {
            Self::Devices(arguments) => arguments.execute(),
            Self::Run(arguments) => arguments.execute(),
            Self::Generate(arguments) => arguments.execute(),
            Self::Bench(arguments) => arguments.execute(started),
            Self::Tune(arguments) => arguments.execute(),
            Self::Inspect(arguments) => arguments.execute(),
            Self::Check(arguments) => arguments.execute(),
            Self::Emit(arguments) => arguments.execute(),
            Self::Cache(arguments) => arguments.execute(),
        }
    }
}

/// An error and its causes, but for those that an earlier message has quoted.
fn explain(error: &anyhow::Error) -> String {
    error.chain().skip(1).map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

/// Runs a command line, whose first word is the program's name, and gives the exit status.
pub fn run(words: impl IntoIterator<Item = OsString>) -> u8 {
    let started = Instant::now();
    let command = match Arguments::try_parse_from(words) {
        Ok(arguments) => arguments.command,
        Err(error) => {
            // As in clap's own exit, a closed stream is no further failure.
            _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    claret::panics::hide_messages();
    status_of(|| command.execute(started), &mut io::stderr())
}

/// Does `work`, and gives the exit status. An error or a panic is explained in `messages`.
fn status_of(work: impl FnOnce() -> anyhow::Result<()>, messages: &mut impl Write) -> u8 {
    let Err(error) = claret::panics::catch(work) else { return 0 };
    // A reader such as `head` has seen all that it wanted.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return 0;
    }
    _ = writeln!(messages, "error: {}", explain(&error));
    if error.is::<commands::device_test::Failures>() {
        return 1;
    }
    if error.is::<run::Mismatch>() || error.is::<check::Refusal>() { 1 } else { 2 }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_is_an_error_that_asks_for_a_report() {
        let mut messages = Vec::new();
        assert_eq!(super::status_of(|| panic!("no such tile"), &mut messages), 2);
        let messages = String::from_utf8(messages).unwrap();
        assert!(messages.starts_with("error: claret met a fault of its own (no such tile"));
        assert!(messages.contains("please report it"), "{messages}");
    }
}
