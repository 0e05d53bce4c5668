//! The library's threads in a program with more thread-local data than a default stack holds. It has
//! no harness, whose own threads would overflow.

use std::cell::Cell;
use std::fs;
use std::hint::black_box;

use standpipe::{Message, ThreadBuilder, Triggers};

const DESCEND: Message<u64> = Message::new(0);

thread_local! {
    static LARGE: Cell<[u8; 12 << 20]> = const { Cell::new([0; _]) };
}

fn use_stack() {
    black_box(&mut [0_u8; 512 << 10]);
}

fn blocked_signals() -> u64 {
    let status = fs::read_to_string("/proc/thread-self/status").unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:")).unwrap();
    u64::from_str_radix(mask.trim(), 16).unwrap()
}

fn main() -> standpipe::Result<()> {
    LARGE.with(|large| _ = black_box(large.as_ptr()));
    standpipe::threads(2, |job| {
        use_stack();
        let (handled, was_handled) = std::sync::mpsc::channel();
        job.on(DESCEND, |handled: &mut std::sync::mpsc::Sender<()>, _, _| {
            use_stack();
            handled.send(()).unwrap();
        })?;
        let mut cx = job.context(handled)?;
        job.share(&mut cx, |shared| {
            shared.enable(Triggers::ARRIVAL);
            let sent = shared.lock().send(1 - job.rank(), DESCEND, &0);
            sent.inspect(|()| was_handled.recv().unwrap())
        })??;
        Ok(cx.finish().map(drop)?)
    })?;

    let (own, terminate) = (blocked_signals(), 1 << (libc::SIGTERM - 1));
    let mask = |builder: ThreadBuilder| builder.spawn(blocked_signals).unwrap().join().unwrap();
    assert_eq!(mask(ThreadBuilder::new("inherits")), own);
    assert_eq!(mask(ThreadBuilder::new("blocks").block_signals()) & terminate, terminate);
    assert_eq!(blocked_signals(), own);
    Ok(())
}
