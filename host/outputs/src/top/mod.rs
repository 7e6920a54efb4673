//! The terminal view of `gaugelet top`.

mod chart;
mod detail;
mod help;
mod keys;
mod question;
mod screen;
mod table;
mod text;

pub use self::question::{Answer, Question};
pub use self::screen::Screen;
pub use self::text::as_text;
