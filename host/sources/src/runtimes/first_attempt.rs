//! The signal that start-up waits for from each source that runs in the background.

use tokio::sync::watch;

/// Whether a source's first attempt to read has ended, in success or failure.
#[derive(Default)]
pub struct FirstAttempt(watch::Sender<bool>);

impl FirstAttempt {
    pub fn finish(&self) {
        self.0.send_replace(true);
    }

    pub fn is_finished(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(&self) {
        // This fails only if the sender is dropped, and `self` holds the sender.
        _ = self.0.subscribe().wait_for(|is_finished| *is_finished).await;
    }
}
