//! A generated command line parses to the values that it was made from.

use std::ffi::OsString;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;

use super::flags::Flags;

/// Parts of crunchstat's flags and of their values, in any order.
const JUMBLE: &str =
    "(poll|wait|debug|signal-on-dead-ppid|1m30s|18446744073709551616|é|[-=+0s]){0,4}";

proptest! {
    #[test]
    fn each_of_gos_spellings_gives_the_value_and_leaves_the_command_alone(
        dashes in "--?",
        is_attached: bool,
        millis in 1..1_000_000u64,
        arguments in vec(JUMBLE, 0..4),
    ) {
        let mut words = if is_attached {
            vec![format!("{dashes}poll={millis}")]
        } else {
            vec![format!("{dashes}poll"), millis.to_string()]
        };
        let command = [vec!["program".to_owned()], arguments].concat();
        words.extend(command.clone());
        let flags = Flags::parse(words.into_iter().map(OsString::from)).unwrap();
        prop_assert_eq!(flags.poll(), Duration::from_millis(millis));
        prop_assert_eq!(flags.command, command.into_iter().map(OsString::from).collect::<Vec<_>>());
    }

    #[test]
    fn jumbled_flags_cause_no_panic(words in vec(JUMBLE, 0..6)) {
        _ = Flags::parse(words.into_iter().map(|word| format!("-{word}").into()));
    }
}
