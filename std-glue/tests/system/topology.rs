//! Where ranks run, and the job as a grid.

use standpipe::Error;

use crate::support::*;

#[test]
fn the_ranks_of_one_machine_have_one_host() {
    let program = Program::of_ranks(|job| {
        let ranks = job.ranks();
        assert_eq!(job.hosts(), 1);
        for rank in 0..ranks {
            let at = job.locate(rank)?;
            assert_eq!(
                (at.host, at.place, at.ranks, job.is_on_host(rank)?),
                (0, rank, ranks, true)
            );
        }
        let missing = Some(Error::NoSuchRank { rank: ranks, ranks });
        assert_eq!([job.locate(ranks).err(), job.is_on_host(ranks).err()], [missing; 2]);
        Ok(job.context(())?.finish()?)
    });
    program.alone().succeeded();
    program.succeeds_with(3);
    program.succeeds_as_two_processes();
}

#[test]
fn the_torus_is_factored_unless_a_setting_gives_one_that_fits() {
    let program = Program::of_ranks(|job| {
        job.context(())?.finish()?;
        println!("= {}", job.torus(2)?);
        Ok(())
    });
    assert_eq!(program.threaded(6).succeeded().results(), ["3x2"; 6]);
    let given = |text| program.with("STANDPIPE_TORUS", text).threaded(6);
    assert_eq!(given("1 X 6m").succeeded().results(), ["1x6m"; 6]);
    given("4x2").said(1, &[r#"STANDPIPE_TORUS="4x2""#, "8 ranks, and the job has 6"]);
    given("3x2x1").said(1, &["STANDPIPE_TORUS", "wants 2 dimensions"]);
}
