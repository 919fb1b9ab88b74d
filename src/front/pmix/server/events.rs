//! What the server's main thread waits for, and the thread that listens to the wrappers.

use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use crate::front::pmix::channel::{Channel, Message};
use crate::sys::pmix::Upcall;
use crate::sys::queue::Queue;
use crate::sys::thread;

pub enum Event {
    Opened(Arc<Channel>),
    Message(Arc<Channel>, Message),
    Closed(Arc<Channel>),
    Upcall(Upcall),
}

pub fn watch_wrappers(listener: UnixListener, first: Channel, events: Queue<Event>) -> io::Result<()> {
    let mut channels = vec![Arc::new(first)];
    events.push(Event::Opened(channels[0].clone()));
    thread::spawn("pmishim-listen", move || {
        loop {
            take_news(&listener, &mut channels, &events);
        }
    })?;
    Ok(())
}

fn take_news(listener: &UnixListener, channels: &mut Vec<Arc<Channel>>, events: &Queue<Event>) {
    let mut sockets: Vec<PollFd<'_>> =
        channels.iter().map(|channel| PollFd::new(&**channel, PollFlags::IN)).collect();
    sockets.push(PollFd::new(listener, PollFlags::IN));
    _ = rustix::event::poll(&mut sockets, None);
    let mut has_news: Vec<bool> = sockets.iter().map(|socket| !socket.revents().is_empty()).collect();
    let has_caller = has_news.pop() == Some(true);

    for index in (0..channels.len()).rev() {
        if has_news[index] {
            match channels[index].receive() {
                Ok(message) => events.push(Event::Message(channels[index].clone(), message)),
                Err(_) => events.push(Event::Closed(channels.swap_remove(index))),
            }
        }
    }
    if has_caller {
        match listener.accept() {
            Ok((stream, _)) => {
                if let Some(channel) = Channel::to_own_user(stream) {
                    let channel = Arc::new(channel);
                    events.push(Event::Opened(channel.clone()));
                    channels.push(channel);
                }
            }
            // Out of descriptors, with the caller still in the queue.
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}
