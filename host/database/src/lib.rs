//! SQLite files that are private, versioned and set aside when damaged.
