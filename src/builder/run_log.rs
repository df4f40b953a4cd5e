//! The lines that a run writes for whoever is watching it.

use std::sync::Arc;

/// Where a run's lines go: the XXL console, the terminal or the process log.
#[derive(Clone)]
pub struct RunLog(Arc<dyn Fn(&str) + Send + Sync>);

impl RunLog {
    pub fn new(sink: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self(Arc::new(sink))
    }

    pub fn write_line(&self, text: &str) {
        (self.0)(text);
    }

    #[must_use]
    pub fn with_prefix(&self, prefix: String) -> Self {
        let inner = self.clone();
        Self::new(move |text| inner.write_line(&format!("{prefix}: {text}")))
    }
}
