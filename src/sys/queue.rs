//! A queue between threads.
//!
//! Waiting on one of Rust's channels gives the thread a handle that is never freed, and a host's leak
//! checker would report that of its main thread.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// Its clones are the same queue.
pub struct Queue<T>(Arc<Shared<T>>);

struct Shared<T> {
    items: Mutex<VecDeque<T>>,
    has_grown: Condvar,
}

impl<T> Queue<T> {
    pub fn push(&self, item: T) {
        self.0.items.lock().unwrap_or_else(PoisonError::into_inner).push_back(item);
        self.0.has_grown.notify_one();
    }

    /// `None` if the queue is still empty after `limit`.
    pub fn pop_within(&self, limit: Duration) -> Option<T> {
        let items = self.0.items.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = self.0.has_grown.wait_timeout_while(items, limit, |items| items.is_empty());
        let (mut items, _) = waited.unwrap_or_else(PoisonError::into_inner);
        items.pop_front()
    }

    pub fn pop(&self) -> T {
        loop {
            if let Some(item) = self.pop_within(Duration::from_secs(3600)) {
                return item;
            }
        }
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self(Arc::new(Shared { items: Mutex::default(), has_grown: Condvar::new() }))
    }
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
