//! Keeping snapshots and reports in SQLite, and reading them back.
