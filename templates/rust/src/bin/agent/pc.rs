//! A PC in the board's place: the window is the file that the argument names, and both sides poll.

use standpipe::port::AgentWindow;
use standpipe::window::{Hooks, Window};

use crate::{LOG, SETUP};

pub fn start() -> &'static AgentWindow<'static, Hooks> {
    let path = std::env::args_os().nth(1).expect("the argument is the window's file");
    let window = Window::open(path, 0, divider::WINDOW_BYTES).and_then(Window::into_agent_parts);
    let (memory, hooks) = window.expect("the window opens");
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        print(info);
        LOG.crash(info);
    }));
    Box::leak(Box::new(AgentWindow::new(SETUP, memory, hooks)))
}
