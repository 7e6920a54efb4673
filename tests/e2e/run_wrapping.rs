//! A command cannot tell that `gaugelet run` is there: its streams, terminal, signals and exit status.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::binary::{BINARY, Running};
use crate::support::guests::ROGUE;
use crate::support::jobs::{Anywhere, Reports, ran};
use crate::support::{eventually, state_of, stdout_of};

#[test]
fn a_hundred_megabytes_with_no_newline_pass_through_unchanged() {
    let mut data = vec![0; 100_000_000];
    fastrand::Rng::with_seed(1).fill(&mut data);
    data.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b'\r');
    let place = Anywhere::new();
    for (wrapper, script) in
        [(&["run"][..], "cat"), (&["run", "--quiet"], "cat >&2"), (&["crunchstat"], "cat")]
    {
        let mut command = place.gaugelet(&[wrapper, &["sh", "-c", script]].concat());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut stdin, data) = (child.stdin.take().unwrap(), &data);
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(data).unwrap());
            child.wait_with_output().unwrap()
        });
        assert!(output.status.success());
        assert!(
            *data == if script == "cat" { output.stdout } else { output.stderr },
            "{wrapper:?}"
        );
    }
}

#[test]
fn the_command_inherits_just_what_it_would_without_the_wrapper() {
    let place = Anywhere::new();
    let show = [
        "sh",
        "-c",
        "grep -E '^(Sig(Blk|Ign)|Umask)' /proc/self/status; cat /proc/self/limits; ls /proc/self/fd; env; pwd; cat <&7",
    ];
    let seen = |wrapper: &[&str]| {
        let script = "ulimit -Sn 200; umask 027; exec env --ignore-signal=HUP --block-signal=USR2 \"$@\" 7</proc/version";
        stdout_of(&mut place.command(&[&["sh", "-c", script, "sh"], wrapper, &show].concat()))
    };
    assert_eq!(seen(&[BINARY, "run", "--"]), seen(&[]));
}

#[test]
fn the_exit_status_is_the_commands_as_a_shell_gives_it() {
    let place = Anywhere::new();
    for (command, status, said) in [
        (&["sh", "-c", "exit 0"][..], 0, "exit status  0"),
        (&["sh", "-c", "exit 42"], 42, "exit status  42"),
        (&["sh", "-c", "kill -USR1 $$"], 138, "killed by signal 10"),
        (&["no-such-\u{1b}program"], 127, "cannot run `no-such-\\u{1b}program`"),
        (&["/proc/version"], 126, "Permission denied"),
    ] {
        ran(&mut place.gaugelet(&[&["run", "--"], command].concat())).expect(status, said);
    }
    // The kernel would throw the status away, if the wrapper too ignored this.
    ran(&mut place.command(&["env", "--ignore-signal=CHLD", BINARY, "run", "false"]))
        .expect(1, "exit status  1");
}

#[test]
fn it_dies_of_the_signal_that_killed_the_command_and_dumps_no_core() {
    let place = Anywhere::new();
    // Rust catches SIGSEGV and ignores SIGPIPE, and SIGQUIT and SIGSEGV dump core.
    for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE, 40] {
        let reports = Reports::new();
        let script = format!("ulimit -c 0; kill -{signal} $$");
        let allow_cores = "ulimit -c $(ulimit -Hc); exec env --default-signal \"$@\"";
        let words = [&["sh", "-c", allow_cores, "sh", BINARY][..], &reports.run(&["-q"], &script)];
        let status =
            place.command(&words.concat()).current_dir(reports.tree.root()).status().unwrap();
        assert_eq!((status.signal(), status.core_dumped()), (Some(signal), false));
        assert_eq!(reports.figure("exit_status"), f64::from(128 + signal));
    }
    let status = place.gaugelet(&["run", "-q", "sh", "-c", "exit 130"]).status().unwrap();
    assert_eq!(status.code(), Some(130));
}

#[test]
fn a_command_that_cannot_start_has_no_sample() {
    let place = Anywhere::new();
    for (program, status) in [("no-such-program", 127), ("/proc/version", 126)] {
        let said = ran(&mut place.gaugelet(&["run", program])).expect(status, "cannot run");
        assert_eq!(said.stderr.lines().count(), 1, "{}", said.stderr);
    }
}

#[test]
fn even_a_quiet_run_says_that_it_killed_what_was_left() {
    let place = Anywhere::new();
    let quietly = |script| ran(&mut place.gaugelet(&["run", "--quiet", "sh", "-c", script]));
    quietly("sleep 600 &").expect(0, "killed what the command left running: 1 of its processes");
    assert_eq!(quietly("true").expect(0, "").stderr, "");
}

#[test]
fn bad_flags_are_refused_before_the_command_starts() {
    let place = Anywhere::new();
    for (flags, status, cause) in [
        ("--cpus 0", 2, "a number of CPUs above zero"),
        ("--cpus -1", 2, "a number of CPUs above zero"),
        ("--memory lots", 2, "lots"),
        ("--pid 1 --cpus 1", 2, "cannot be used with"),
        ("--count 1", 2, "--pid"),
        ("--summary /no/such/file", 125, "--summary /no/such/file: No such file"),
        ("--plugin crunchstats", 125, "crunchstat"),
        ("--set crunchstat.dialect=new", 125, "classic"),
        ("--set crunchstat.thresholds=101", 125, "from 1 to 100"),
        ("--pid 999999999", 125, "no process 999999999"),
        ("--cgroup /no/such/place", 125, "no such cgroup"),
    ] {
        let words = format!("run {flags} -- echo started");
        let said =
            ran(&mut place.gaugelet(&words.split(' ').collect::<Vec<_>>())).expect(status, cause);
        assert_eq!((said.stdout.as_str(), said.stderr.lines().count()), ("", 1), "{}", said.stderr);
    }
}

/// Prints its pid, and then the number of each signal that it gets, until SIGUSR2.
fn signal_printer(signals: &[i32]) -> String {
    let traps: String =
        signals.iter().map(|signal| format!("trap 'echo {signal}' {signal}; ")).collect();
    format!("{traps}trap 'echo end; exit 7' USR2; echo $$; while :; do sleep 0.05; done")
}

#[test]
fn every_signal_is_forwarded_each_time() {
    let signals = [1, 2, 3, 6, 10, 13, 14, 15, 15, 2, 18, 23, 24, 28, 30, 34, 64];
    let place = Anywhere::new();
    let mut command = place.command(&[
        "env",
        "--default-signal",
        BINARY,
        "run",
        "--quiet",
        "bash",
        "-c",
        &signal_printer(&signals),
    ]);
    let mut wrapper = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    wrapper.read_line();
    for signal in signals {
        stdout_of(
            std::process::Command::new("bash")
                .args(["-c", &format!("kill -{signal} {}", wrapper.0.id())]),
        );
        assert_eq!(wrapper.read_line(), signal.to_string());
    }
    wrapper.signal(Signal::USR2);
    assert_eq!(wrapper.0.wait().unwrap().code(), Some(7));
}

#[test]
fn a_stop_stops_both_so_that_the_shell_sees_it() {
    let place = Anywhere::new();
    let mut command = place.gaugelet(&["run", "--quiet", "sh", "-c", "echo $$; exec cat"]);
    let mut wrapper = Running(
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
    );
    let pids = [wrapper.read_line().parse().unwrap(), wrapper.0.id()];
    for (signal, state) in [(Signal::TSTP, 'T'), (Signal::CONT, 'S')] {
        wrapper.signal(signal);
        eventually("both have followed", || (pids.map(state_of) == [Some(state); 2]).then_some(()));
    }
    assert_eq!(wrapper.0.wait().unwrap().code(), Some(0));
}

#[test]
fn the_command_has_the_terminal_and_gets_each_ctrl_c_once() {
    let (place, files) = (Anywhere::new(), Reports::new());
    let inner = files.tree.write(
        "inner",
        format!(
            "read -r typed </dev/tty; test -t 0 -a -t 1 -a -t 2 && echo $typed $PPID; {}",
            signal_printer(&[2])
        ),
    );
    // `script` would stop with a child of its own, so a shell stands between.
    let line = format!("trap : INT; {BINARY} run --quiet bash {inner}; exit $?");
    let mut command = place.command(&[
        "env",
        "--default-signal",
        "SHELL=/bin/sh",
        "script",
        "--quiet",
        "--return",
        "--echo",
        "never",
        "--command",
        &line,
        "/dev/null",
    ]);
    let mut terminal =
        Running(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    let mut keyboard = terminal.0.stdin.take().unwrap();
    keyboard.write_all(b"hello\n").unwrap();
    let wrapper: u32 = terminal.read_line().strip_prefix("hello ").unwrap().parse().unwrap();
    let send = |signal| kill_process(Pid::from_raw(wrapper as i32).unwrap(), signal).unwrap();
    terminal.read_line();

    // Held back, so that a second copy could not merge with the first.
    send(Signal::STOP);
    eventually("the wrapper has stopped", || (state_of(wrapper) == Some('T')).then_some(()));
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(terminal.read_line(), "2");
    send(Signal::CONT);
    send(Signal::USR2);
    assert_eq!(terminal.read_line(), "end");
    assert_eq!(terminal.0.wait().unwrap().code(), Some(7));
}

#[test]
fn a_closed_or_full_output_never_harms_the_command() {
    let (place, files) = (Anywhere::new(), Reports::new());
    let words = ["sh", "-c", "sleep 0.3; echo done; exit 3"];
    let said = ran(&mut place.gaugelet(
        &[
            &["run", "--interval", "20ms", "--output", "/dev/full", "--summary", "/dev/full"],
            &words[..],
        ]
        .concat(),
    ));
    let said = said.expect(3, "\"exit_status\":3");
    assert_eq!(
        said.stderr.matches("cannot write to the output file").count(),
        1,
        "{}",
        said.stderr
    );

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = place.gaugelet(
        &[&["run", "--interval", "20ms", "--summary", &files.summary], &words[..]].concat(),
    );
    let mut wrapper = Running(command.stderr(writer).stdout(Stdio::piped()).spawn().unwrap());
    let mut stdout = String::new();
    wrapper.0.stdout.take().unwrap().read_to_string(&mut stdout).unwrap();
    assert_eq!((wrapper.0.wait().unwrap().code(), stdout.as_str()), (Some(3), "done\n"));
    assert_eq!(files.figure("exit_status"), 3.0);
}

#[test]
fn a_failing_plugin_never_harms_the_command() {
    let place = Anywhere::new();
    for (act, when) in [
        ("panic", "collect"),
        ("loop", "collect"),
        ("allocate", "collect"),
        ("panic", "configure"),
        ("loop", "configure"),
    ] {
        let reports = Reports::new();
        let config = reports
            .tree
            .write("config.toml", "[plugins.rogue.limits]\ntime = \"300ms\"\nmemory = \"32M\"\n");
        let [act, when] = [format!("rogue.act={act}"), format!("rogue.when={when}")];
        let flags = [
            "--config",
            &config,
            "--plugin",
            &ROGUE,
            "--plugin",
            "crunchstat",
            "--set",
            &act,
            "--set",
            &when,
        ];
        let said = ran(&mut place.gaugelet(&reports.run(&flags, "sleep 0.5; echo done; exit 3")))
            .expect(3, "rogue");
        assert_eq!(said.stdout, "done\n");
        assert!(reports.figure("cpu_seconds") < 0.25, "{}", reports.only_summary());
        assert!(fs::read_to_string(&reports.lines).unwrap().contains("cpuacct.stat user"));
    }
}
