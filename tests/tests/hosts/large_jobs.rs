//! One real rank of a large job, under a launcher that makes up the others.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use standpipe::{Error, Message};

use crate::support::*;

const HELLO: Message<()> = Message::new(0);
/// The others never take part in a `finish`.
const UNFINISHED: &[&str] = &["left without `finish`"];
const MILLION: usize = 1 << 20;
const BLOCKS: MadeUpJob =
    MadeUpJob { rank: 0, ranks: MILLION, hosts: MILLION / 128, width: 128, unknown: None };
const SMALL: MadeUpJob = MadeUpJob { ranks: 256, hosts: 64, width: 4, ..BLOCKS };

/// The most that this process has had resident, and its page tables now.
fn peak_kibibytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let field = |name| status.split_whitespace().skip_while(|&it| it != name).nth(1).unwrap();
    ["VmHWM:", "VmPTE:"].map(|name| field(name).parse::<usize>().unwrap()).iter().sum()
}

/// `cargo xtask growth` reads the rows that this prints, and judges their times.
#[test]
fn a_rank_of_a_million_starts_in_little_memory_and_fetches_only_the_addresses_that_it_uses() {
    const FAR: usize = 777_777;
    let program = Program::new(|| {
        let start = Instant::now();
        let job = join()?;
        job.on(HELLO, |(): &mut (), _, ()| {})?;
        let mut cx = job.context(())?;
        cx.poll()?;
        let seconds = start.elapsed().as_secs_f64();
        cx.send(FAR, HELLO, &())?;
        assert_eq!(job.locate(FAR)?.host.to_string(), case());
        println!("= {} {seconds:.3}", peak_kibibytes());
        Ok(())
    });
    // Rank 0 has the most to do: it reads the placement of all ranks.
    for (name, job) in [
        ("128 a host, the middle rank", MadeUpJob { rank: MILLION / 2, ..BLOCKS }),
        ("128 a host, rank 0", BLOCKS),
        ("128 a host in turn, rank 0", MadeUpJob { width: 1, ..BLOCKS }),
        ("1 a host, rank 0", MadeUpJob { width: 1, hosts: MILLION, ..BLOCKS }),
    ] {
        let (outcome, requests) = job.run(&program.in_case(job.host_of(FAR)));
        let outcome = outcome.said(0, UNFINISHED);
        let (kibibytes, seconds) = outcome.results()[0].split_once(' ').unwrap();
        let mebibytes = kibibytes.parse::<f64>().unwrap() / 1024.0;
        println!("| {name} | {mebibytes:.1} | {} | {seconds} |", requests.gets);
        assert!(mebibytes <= 64.0 && requests.gets < MILLION / 32);
        assert!(requests.addresses.contains(&FAR) && requests.addresses.len() <= 5);
    }
}

#[test]
fn a_host_with_too_many_contexts_is_refused() {
    let program = Program::of_ranks(|_| Ok(())).with("STANDPIPE_CONTEXTS", 33);
    BLOCKS.run(&program).0.said(1, &["a host has 1 to 4096 contexts", "128 ranks of 33"]);
}

#[test]
fn an_address_that_the_launcher_has_lost_is_an_error_with_its_cause() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let outcome = cx.send(100, HELLO, &()).and_then(|()| cx.flush());
        assert_eq!(outcome, Err(Error::PeerLost { rank: 100 }));
        Ok(())
    });
    let without = |rank| MadeUpJob { unknown: Some(rank), ..SMALL }.run(&program).0;
    without(100)
        .said(0, &["rank 0 cannot get the address of rank 100: the launcher does not have"]);
    without(255).said(1, &["cannot join the job", "does not have what rank 255 published"]);
}

#[test]
fn a_rank_has_every_address_before_another_client_gets_its_connection() {
    let program = Program::of_ranks(|job| {
        job.on(HELLO, |(): &mut (), _, ()| {})?;
        let mut cx = job.context(())?;
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        (&socket).write_all(b"cmd=get_appnum\n")?;
        assert_eq!(BufReader::new(&socket).lines().next().unwrap()?, "cmd=appnum appnum=0");
        cx.send(100, HELLO, &())?;
        cx.poll()?;
        Ok(())
    });
    let (outcome, requests) = SMALL.run(&program);
    assert!(!outcome.said(0, UNFINISHED).stderr.contains("cannot get the address"));
    assert!(requests.addresses.contains(&100));
    assert_eq!(requests.before_other_client, Some(requests.addresses.len()));
}
