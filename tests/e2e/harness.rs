//! Runs the tests. The standard harness cannot skip a test at run time, so it would count as passed
//! a test that returned early for want of root or Docker. This harness reports that test as ignored.

use std::process::ExitCode;
use std::{panic, thread};

use clap::Parser;
use libtest_mimic::{Arguments, Completion, Trial};

use crate::support::needs;

/// What `#[test]` registers.
pub struct Test {
    /// The function's full path, such as `e2e::http::a_test`.
    pub path: &'static str,
    pub ignore_reason: Option<&'static str>,
    pub function: fn(),
}

inventory::collect!(Test);

/// libtest-mimic takes one filter, and `cargo test` users expect to give several.
#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    arguments: Arguments,
    /// Also run the tests whose names contain one of these.
    more_filters: Vec<String>,
}

pub fn run() -> ExitCode {
    let CommandLine { arguments, more_filters } = CommandLine::parse();
    let mut trials: Vec<Trial> =
        inventory::iter::<Test>().map(|test| test.trial(&arguments)).collect();
    trials.sort_by(|left, right| left.name().cmp(right.name()));

    let mut selections = vec![arguments.clone()];
    for filter in more_filters {
        selections.push(Arguments { filter: Some(filter), ..arguments.clone() });
    }
    // Skipping the other tests by name keeps them in the summary's count of tests filtered out.
    let skip = trials
        .iter()
        .filter(|trial| selections.iter().all(|selection| selection.is_filtered_out(trial)))
        .map(|trial| trial.name().to_owned())
        .collect();
    let arguments = Arguments { filter: None, exact: true, skip, ..arguments };
    libtest_mimic::run(&arguments, trials).exit_code()
}

impl Test {
    fn name(&self) -> &'static str {
        self.path.split_once("::").unwrap().1
    }

    fn trial(&'static self, arguments: &Arguments) -> Trial {
        let runs_ignored = arguments.ignored || arguments.include_ignored;
        match self.ignore_reason {
            // libtest-mimic prints a reason only for a test that is ignored at run time.
            Some(reason) if !runs_ignored => {
                Trial::ignorable_test(self.name(), move || Ok(Completion::ignored_with(reason)))
            }
            _ => Trial::ignorable_test(self.name(), || Ok(self.run_on_own_thread()))
                .with_ignored_flag(self.ignore_reason.is_some()),
        }
    }

    /// The thread has the test's name, so the message of a panic names the test.
    fn run_on_own_thread(&self) -> Completion {
        let function = self.function;
        let builder = thread::Builder::new().name(self.name().to_owned());
        match builder.spawn(move || needs::unmet_in(function)).unwrap().join() {
            Ok(unmet) if unmet.is_empty() => Completion::Completed,
            Ok(unmet) => Completion::ignored_with(format!("needs {}", unmet.join(" and "))),
            Err(payload) => panic::resume_unwind(payload),
        }
    }
}
