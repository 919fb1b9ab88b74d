//! Requests that wait for other ranks. Each has a thread, so that the client's other threads are served
//! meanwhile, and its abort is heard.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use super::requests;
use crate::front::Service;
use crate::front::client::Client;
use crate::model::error::Error;
use crate::protocol::wire2::{Reply, Request};
use crate::sys;

const MOST_AT_ONCE: usize = 256;

pub struct WaitingRequests {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

struct Shared {
    service: Service,
    client: Arc<dyn Client>,
    /// Ends the waits for node attributes. A fence cannot be taken back.
    is_cancelled: AtomicBool,
    is_client_gone: AtomicBool,
}

impl WaitingRequests {
    pub fn new(service: &Service, client: &Arc<dyn Client>) -> Self {
        let shared = Shared {
            service: service.clone(),
            client: client.clone(),
            is_cancelled: AtomicBool::new(false),
            is_client_gone: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared), threads: Vec::new() }
    }

    pub fn start(&mut self, request: Request) -> io::Result<()> {
        self.threads.retain(|thread| !thread.is_finished());
        if self.threads.len() == MOST_AT_ONCE {
            let error = Error::failed(format!("{MOST_AT_ONCE} requests are waiting, which is the limit"));
            log::error!("the program's {} is refused: {error}", request.command);
            return self.shared.client.send(&Reply::failure(&request, &error).into_bytes());
        }
        let request = Arc::new(request);
        let threads_request = request.clone();
        let shared = self.shared.clone();
        // A send fails only if the client has gone, which the reading thread finds out too.
        match sys::thread::spawn("pmishim-wait", move || _ = shared.answer(&threads_request)) {
            Ok(thread) => self.threads.push(thread),
            // A client with one thread loses nothing by this.
            Err(_) => self.shared.answer(&request)?,
        }
        Ok(())
    }

    /// Returns once every request has its reply, which for an attribute that is still missing is an error.
    pub fn conclude(&mut self) {
        self.shared.is_cancelled.store(true, Ordering::SeqCst);
        for thread in self.threads.drain(..) {
            _ = thread.join();
        }
        self.shared.is_cancelled.store(false, Ordering::SeqCst);
    }

    pub fn abandon_and_join(&mut self) {
        self.shared.is_client_gone.store(true, Ordering::SeqCst);
        self.conclude();
    }
}

/// It joins no thread, since a fence may wait for ever.
impl Drop for WaitingRequests {
    fn drop(&mut self) {
        self.shared.is_client_gone.store(true, Ordering::SeqCst);
        self.shared.is_cancelled.store(true, Ordering::SeqCst);
    }
}

impl Shared {
    fn answer(&self, request: &Request) -> io::Result<()> {
        let reply = requests::answer(&self.service, request, Some(&self.is_cancelled));
        if self.is_client_gone.load(Ordering::SeqCst) {
            return Ok(());
        }
        self.client.send(&reply)
    }
}
