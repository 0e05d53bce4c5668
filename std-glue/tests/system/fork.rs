//! A child that is forked from a rank, and has its handles.
#![allow(unsafe_code)]

use standpipe::{Context, Error, Message};

use crate::support::*;

const NOTE: Message<u64> = Message::new(0);

/// Runs `child` in a fork, and says whether it returned true.
pub fn in_a_fork(child: impl FnOnce() -> bool) -> bool {
    // SAFETY: the child takes no lock that the process's other thread, which only waits, can hold.
    unsafe {
        let id = libc::fork();
        if id == 0 {
            libc::_exit((!child()).into());
        }
        let mut status = -1;
        libc::waitpid(id, &mut status, 0) == id && status == 0
    }
}

#[test]
fn a_forked_child_gets_an_error_and_leaves_its_parent_unharmed() {
    let program = Program::new(|| {
        let mut job = Some(standpipe::init()?);
        let client = job.as_ref().unwrap();
        client.on(NOTE, |notes: &mut Vec<u64>, _, note| notes.push(*note))?;
        let mut cx: Option<Context<'_, Vec<u64>>> = Some(client.context(Vec::new())?);
        let (rank, cell) = (client.rank(), cx.as_mut().unwrap().alloc::<u64>(1)?);
        cx.as_mut().unwrap().put_value(cell.on(1 - rank), 1)?;

        assert!(in_a_fork(|| {
            let mut cx = cx.take().unwrap();
            let _ = (cx.put_value(cell.on(1 - rank), 2), cx.send(1 - rank, NOTE, &2));
            matches!(cx.flush(), Err(Error::PeerLost { .. })) && cx.finish().is_err()
        }));

        let mut cx = cx.unwrap();
        cx.send(1 - rank, NOTE, &1)?;
        cx.world().quiesce()?;
        assert_eq!(cx.get_value(cell.on(rank))?, 1);
        assert_eq!(cx.finish()?, [1]);
        assert!(in_a_fork(|| job.take().is_some()));
        Ok(())
    });
    program.launched(2).succeeded();
    if cfg!(feature = "ucx") {
        program.over_ucx().launched(2).succeeded();
    }
}
