//! The launcher's news of a death does not overtake the messages that a flush has covered.
#![cfg(feature = "ucx")]

use standpipe::{Error, Life, Message};

use crate::support::*;

#[test]
fn flushed_messages_run_before_the_launchers_news_is_reported() {
    const NOTE: Message<[u8]> = Message::new(0);
    // Nearly a lane's credit.
    const NOTES: usize = 2800;
    let program = Program::of_ranks(|job| {
        job.on(NOTE, |notes: &mut usize, _, _| *notes += 1)?;
        let mut cx = job.context(0_usize)?;
        cx.world().quiesce()?;
        marks().set(&format!("ready {}", job.rank()));
        if job.rank() == 2 {
            (0..job.ranks()).for_each(|rank| marks().wait_for(&format!("ready {rank}")));
            (0..NOTES).try_for_each(|_| cx.send(0, NOTE, &[0; 400]))?;
            cx.flush()?;
            kill_self();
        }
        if job.rank() == 0 {
            eventually("rank 2 is lost", || job.presence(2).unwrap().life == Life::Lost);
        }
        assert_eq!(cx.wait_until(|_| false), Err(Error::PeerLost { rank: 2 }));
        assert_eq!(*cx.state_mut(), if job.rank() == 0 { NOTES } else { 0 });
        Ok(cx.finish().map(drop)?)
    });
    let stderr = "standpipe: rank 2 was killed by signal 9 (SIGKILL)\n";
    program.over_ucx().with_marks(|program| {
        program.launched_with(&["-n", "4", "--keep-going"]).ended(137, stderr)
    });
}
