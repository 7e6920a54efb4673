//! Writing the history. A `Writer` fills a bounded queue, from which one thread feeds the `Store`.

mod appender;
mod metrics;
mod numbering;
mod queue;
mod retention;
mod salvage;
mod store;
mod writer;

pub use self::retention::Retention;
#[cfg(test)]
pub(crate) use self::store::Store;
pub use self::writer::Writer;
