//! The command line. A command that does any work is a file with its arguments and its `run`.

mod check;
mod compare;
mod dead_letters;
mod identity;
mod import;
mod init;
mod iteration;
mod logging;
mod output;
mod pause;
mod progress;
mod relay;
mod run;
mod signals;
mod snapshot;
mod state;
mod status;
mod verify;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::model::{Cause, Control, Fault};
use crate::relay::RelayOptions;

/// Streams MySQL's binlog into Kafka as Debezium records, exactly once.
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

const EXIT_CODES: &str = "Exit codes: 0 done, or stopped by a signal; \
                          1 stopped on something to fix; 2 bad usage or configuration; \
                          3 check, compare or verify found something.";

#[derive(Subcommand)]
enum Command {
    /// Write a commented starter file
    Init(init::Args),
    /// Test the file, MySQL and Kafka, and say how to fix each problem; changes nothing
    Check(check::Args),
    /// Stream the changes of these pipelines until stopped
    Run(run::Args),
    /// Show position, lag and snapshot progress, from Kafka and MySQL alone
    Status(status::Args),
    /// Have the pipeline read these tables again, or stop, pause or resume its snapshots
    Snapshot(snapshot::Args),
    /// Have pipelines send nothing until they are resumed, across restarts too
    Pause(pause::Args),
    /// Have paused pipelines go on where they were
    Resume(pause::Args),
    /// Compare topics with their tables, and have differences repaired
    Verify(verify::Args),
    /// Print each pipeline's identity and server_id, without connecting to anything
    Identity(identity::Args),
    /// Print the pipeline file for a Debezium connector, and where it goes on
    Import(import::Args),
    /// Hold the records that a pipeline would send against a running Debezium's; changes nothing
    Compare(compare::Args),
    /// List the changes that were too large for their topics
    DeadLetters(dead_letters::Args),
    /// Send failed records round again, a bounded number of times: the retry gate
    Relay(Box<RelayOptions>),
    /// Show or change what a pipeline has stored in Kafka
    State(state::Args),
    /// Print the JSON Schema of the pipeline file, for editors and linters
    JsonSchema,
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn run(self) -> Result<ExitCode, Fault> {
        match self {
            Self::Check(args) => return check::run(args),
            Self::Run(args) => return run::run(args),
            Self::Status(args) => return status::run(args),
            Self::Verify(args) => return verify::run(args),
            Self::Compare(args) => return compare::run(args),
            Self::Init(args) => init::run(args)?,
            Self::Snapshot(args) => snapshot::run(args)?,
            Self::Pause(args) => pause::run(args, Control::Pause)?,
            Self::Resume(args) => pause::run(args, Control::Resume)?,
            Self::Identity(args) => identity::run(args)?,
            Self::Import(args) => import::run(args)?,
            Self::DeadLetters(args) => dead_letters::run(args)?,
            Self::Relay(args) => relay::run(*args)?,
            Self::State(args) => state::run(args)?,
            Self::JsonSchema => output::print_line(format!("{:#}", crate::config::json_schema()))?,
            Self::Completions { shell } => print_completions(shell)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_completions(shell: clap_complete::Shell) -> Result<(), Fault> {
    // The generator panics when a write fails, so it is not given standard output.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "binwake", &mut script);
    output::print_line(String::from_utf8_lossy(&script).trim_end())
}

/// The whole program, on this process's arguments.
pub fn main() -> ExitCode {
    #[cfg(feature = "kerberos")]
    #[allow(unsafe_code)]
    // SAFETY: the program has begun no thread yet.
    unsafe {
        crate::kafka::choose_ticket_cache();
    }
    let cli = Cli::parse();
    logging::install(&cli.logging);
    cli.command.run().unwrap_or_else(|fault| report(&fault))
}

/// Logs a fault that ends a command, and gives its exit code.
fn report(fault: &Fault) -> ExitCode {
    tracing::error!(fault = fault.as_field(), "{}", fault.what);
    exit_code(fault.cause)
}

fn exit_code(cause: Cause) -> ExitCode {
    ExitCode::from(if cause == Cause::Invalid { 2 } else { 1 })
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_arguments_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
