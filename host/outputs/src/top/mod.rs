//! The terminal view of `gaugelet top`.

mod detail;
mod screen;
mod table;
mod text;

pub use self::screen::Screen;
pub use self::text::as_text;
