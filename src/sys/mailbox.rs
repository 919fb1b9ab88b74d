//! Hands values from one thread to another. `std::sync::mpsc` would add 30 KB to the library.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Mailbox<T> {
    values: Mutex<Vec<T>>,
    arrival: Condvar,
}

impl<T> Mailbox<T> {
    pub const fn new() -> Self {
        Self { values: Mutex::new(Vec::new()), arrival: Condvar::new() }
    }

    pub fn send(&self, value: T) {
        self.values.lock().push(value);
        self.arrival.notify_one();
    }

    pub fn wait(&self) -> T {
        let mut values = self.values.lock();
        loop {
            match values.pop() {
                Some(value) => return value,
                None => self.arrival.wait(&mut values),
            }
        }
    }

    /// Any one value, or `None` if none comes within `limit`.
    pub fn receive(&self, limit: Duration) -> Option<T> {
        let mut values = self.values.lock();
        self.arrival.wait_while_for(&mut values, |values| values.is_empty(), limit);
        values.pop()
    }
}
