//! What is compared with what, and how well it must do.

use anyhow::{Result, ensure};

use super::launchers::Launcher;
use super::probe::{RESIDENT_BYTES, WALL_TIME};
use super::run::{Figure, Run};
use super::stats::Goal::{self, CostAtMost, RateAtLeast};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const CROWD_RANKS: u32 = 64;

/// As many as `standpipe bench pool` has.
const POOL_DESCRIPTORS: usize = 256;
/// What `standpipe bench put-strided` and `transpose` move.
const STRIDED_BYTES: usize = 128 * KIB;
const MATRIX_BYTES: usize = 32 * MIB;
const PAST_THE_CACHES: usize = 64 * MIB;
/// `mpirun` takes seconds to start a crowd.
const START_ROUNDS: u32 = 5;

pub enum Reference {
    /// A label for the table, and the figure.
    Measured(&'static str, Figure),
    Limit(f64),
}

impl Reference {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Measured(label, _) => label,
            Self::Limit(_) => "limit",
        }
    }
}

pub struct Row {
    pub name: String,
    pub ours: Figure,
    pub reference: Reference,
    pub goal: Goal,
    pub is_required: bool,
    /// A harder goal in the same direction.
    pub aim: Option<Goal>,
    pub max_rounds: Option<u32>,
}

impl Row {
    pub fn new(name: impl Into<String>, ours: Figure, reference: Reference, goal: Goal) -> Self {
        let name = name.into();
        Self { name, ours, reference, goal, is_required: true, aim: None, max_rounds: None }
    }

    pub fn aim(self, bound: f64) -> Self {
        Self { aim: Some(self.goal.with_bound(bound)), ..self }
    }

    pub fn only_an_aim(self) -> Self {
        Self { is_required: false, aim: Some(self.goal), ..self }
    }

    pub fn requirement(&self) -> Option<Goal> {
        self.is_required.then_some(self.goal)
    }

    pub fn runs(&self) -> impl Iterator<Item = Run> {
        let reference = match self.reference {
            Reference::Measured(_, figure) => Some(figure.run),
            Reference::Limit(_) => None,
        };
        std::iter::once(self.ours.run).chain(reference)
    }

    fn matches(&self, filter: &str) -> bool {
        self.name.strip_prefix(filter).is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    }
}

/// The rows that `filters` name, or all of them if there are no filters.
pub fn select(filters: &[String]) -> Result<Vec<Row>> {
    let mut rows: Vec<_> = [
        message_rows(),
        transfer_rows(),
        strided_rows(),
        transpose_rows(),
        atomic_rows(),
        super::collectives::rows(),
        cache_rows(),
        pool_rows(),
        job_rows(),
        launcher_rows(),
        far_peer_rows(),
        window_rows(),
        super::c_api::rows(),
        shmem_rows(),
        super::shmem::rows_beside_rust(),
        super::waiting::rows(),
        tcp_rows(),
        super::tcp::default_rows(),
        tcp_strided_rows(),
        ucx_build_rows(),
    ]
    .into_iter()
    .flatten()
    .collect();
    for filter in filters {
        ensure!(
            rows.iter().any(|row| row.matches(filter)),
            "no row is named `{filter}`; the rows are {}",
            Vec::from_iter(rows.iter().map(|row| row.name.as_str())).join(", ")
        );
    }
    rows.retain(|row| filters.is_empty() || filters.iter().any(|filter| row.matches(filter)));
    Ok(rows)
}

fn message_rows() -> Vec<Row> {
    let bench = Run::Bench { cases: &["floor", "am-roundtrip"], bytes: 8 };
    let ours = bench.figure("am-roundtrip");
    let floor = Reference::Measured("floor", bench.figure("floor"));
    let mut rows = vec![
        Row::new("roundtrip-ucx", ours, ucx("am-roundtrip", 8), CostAtMost(1.0)),
        Row::new("roundtrip-floor", ours, floor, CostAtMost(1.2)).aim(1.05),
    ];
    for bytes in [8, 64, 256, KIB, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB] {
        let ours = Run::Bench { cases: &["am-flood"], bytes }.figure("am-flood");
        let (least, aim) = if bytes == 8 { (4.0, 8.0) } else { (1.0, 2.0) };
        let row = Row::new(sized("flood", bytes), ours, ucx("am-flood", bytes), RateAtLeast(least));
        rows.push(row.aim(aim));
    }
    // UCX's flood is its way to send a long message, as the receiver chooses where that lands.
    for (name, cases @ [case], theirs) in
        [("prepared", &["am-prepared"], "am-prepared"), ("long", &["am-long"], "am-flood")]
    {
        for bytes in [16 * KIB, 64 * KIB, 256 * KIB, MIB] {
            let ours = Run::Bench { cases, bytes }.figure(case);
            let row = Row::new(sized(name, bytes), ours, ucx(theirs, bytes), RateAtLeast(1.2));
            rows.push(row.aim(2.0));
        }
    }
    rows
}

fn transfer_rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for cases @ [case] in [&["put"], &["get"]] {
        let ours = Run::Bench { cases, bytes: 8 }.figure(case);
        rows.push(Row::new(sized(case, 8), ours, ucx(case, 8), RateAtLeast(4.0)));
    }
    for bytes in [4 * KIB, 64 * KIB, MIB, 16 * MIB, PAST_THE_CACHES] {
        let bench = Run::Bench { cases: &["memcpy", "put", "get"], bytes };
        for case in ["put", "get"] {
            let memcpy = Reference::Measured("memcpy", bench.figure("memcpy"));
            let row = Row::new(sized(case, bytes), bench.figure(case), memcpy, RateAtLeast(0.95));
            rows.push(if bytes == PAST_THE_CACHES { row.aim(1.0) } else { row });
        }
    }
    rows
}

fn strided_rows() -> Vec<Row> {
    let bench = Run::Bench { cases: &["strided-loop", "put-strided"], bytes: STRIDED_BYTES };
    let ours = bench.figure("put-strided");
    let by_loop = Reference::Measured("loop", bench.figure("strided-loop"));
    let case = "put-strided";
    let shmem = Reference::Measured("OpenSHMEM", Run::MpiShmem { case }.figure(case));
    vec![
        Row::new("strided-loop", ours, by_loop, CostAtMost(1.3)).aim(1.0),
        Row::new("strided-shmem", ours, shmem, RateAtLeast(10.0)),
    ]
}

fn transpose_rows() -> Vec<Row> {
    let bench =
        Run::Bench { cases: &["transpose-loop", "transpose", "memcpy"], bytes: MATRIX_BYTES };
    let ours = bench.figure("transpose");
    let by_loop = Reference::Measured("naive loop", bench.figure("transpose-loop"));
    let memcpy = Reference::Measured("memcpy", bench.figure("memcpy"));
    vec![
        Row::new("transpose-loop", ours, by_loop, RateAtLeast(2.0)),
        Row::new("transpose-memcpy", ours, memcpy, RateAtLeast(0.5)).only_an_aim(),
    ]
}

fn atomic_rows() -> Vec<Row> {
    let bench = Run::Bench { cases: &["fetch-add-bare", "fetch-add"], bytes: 8 };
    let ours = bench.figure("fetch-add");
    let bare = Reference::Measured("instruction", bench.figure("fetch-add-bare"));
    vec![
        Row::new("fetch-add-ucx", ours, ucx("fetch-add", 8), RateAtLeast(2.5)),
        Row::new("fetch-add-bare", ours, bare, RateAtLeast(1.0)).only_an_aim(),
    ]
}

fn cache_rows() -> Vec<Row> {
    let mut rows = Vec::new();
    for (work, case, least, aim) in
        [("1-thread", "pin-hit", 2.5, 5.0), ("2-threads", "pin-hit-2-threads", 10.0, 25.0)]
    {
        for regions in [128, 16_384] {
            let ours = Run::BenchPins { case, regions }.figure(case);
            let ucx = Reference::Measured("UCX", Run::Ucs { case, size: regions }.figure(case));
            let row = Row::new(format!("pin-{work}-{regions}"), ours, ucx, RateAtLeast(least));
            rows.push(row.aim(aim));
        }
    }
    rows
}

/// UCX exports its pool as calls, and inlines it in its own code.
fn pool_rows() -> Vec<Row> {
    let ours = Run::Bench { cases: &["pool"], bytes: 8 }.figure("pool");
    let row = |name, label, case| {
        let ucx = Run::Ucs { case, size: POOL_DESCRIPTORS }.figure(case);
        Row::new(name, ours, Reference::Measured(label, ucx), RateAtLeast(1.0)).aim(2.0)
    };
    vec![row("pool-calls", "UCX", "pool"), row("pool-inlined", "UCX's steps", "pool-inlined")]
}

fn job_rows() -> Vec<Row> {
    let crowd = |mode, ranks| Run::Crowd { mode, ranks };
    let bench = Run::Bench { cases: &["floor", "barrier"], bytes: 8 };
    let barrier = bench.figure("barrier");
    let floor = Reference::Measured("floor", bench.figure("floor"));
    vec![
        Row::new("barrier-floor", barrier, floor, CostAtMost(1.0)).only_an_aim(),
        Row::new(
            "poll-64-peers",
            crowd("poll", 65).figure("poll"),
            Reference::Measured("one peer", crowd("poll", 2).figure("poll")),
            CostAtMost(2.0),
        )
        .aim(1.0),
        Row {
            max_rounds: Some(START_ROUNDS),
            ..Row::new(
                "start-64-ranks",
                crowd("barriers", CROWD_RANKS).figure(WALL_TIME),
                Reference::Measured("mpirun", Run::MpiCrowd.figure(WALL_TIME)),
                RateAtLeast(1.0),
            )
            .aim(10.0)
        },
        Row::new(
            "memory-64-ranks",
            crowd("memory", CROWD_RANKS).figure(RESIDENT_BYTES),
            Reference::Limit((4 * MIB) as f64),
            CostAtMost(1.0),
        )
        .aim(0.25),
    ]
}

/// What the example `pair` times, and each case's name in a row.
const PAIR_CASES: [(&str, &str); 3] =
    [("roundtrip", "am-roundtrip"), ("flood", "am-flood"), ("barrier", "barrier")];

fn launcher_rows() -> Vec<Row> {
    let launchers =
        [("mpirun", Launcher::OpenMpi), ("mpiexec", Launcher::Mpich), ("srun", Launcher::Slurm)];
    let rows = launchers.into_iter().flat_map(|(name, launcher)| {
        PAIR_CASES.map(|(work, case)| {
            let ours = Reference::Measured("standpipe run", Run::Pair(Launcher::Ours).figure(case));
            let theirs = Run::Pair(launcher).figure(case);
            Row::new(format!("launcher-{name}-{work}"), theirs, ours, CostAtMost(1.1)).aim(1.0)
        })
    });
    rows.collect()
}

/// What a peer on another host costs two ranks that share one.
fn far_peer_rows() -> Vec<Row> {
    Vec::from(PAIR_CASES.map(|(work, case)| {
        let [near, far] = [false, true].map(|has_far_rank| Run::PairWithUcx { has_far_rank });
        let one_host = Reference::Measured("one host", near.figure(case));
        Row::new(format!("far-peer-{work}"), far.figure(case), one_host, CostAtMost(1.15)).aim(1.0)
    }))
}

fn window_rows() -> Vec<Row> {
    let trips = Run::Bench { cases: &["floor", "window-roundtrip"], bytes: 8 };
    let floor = Reference::Measured("floor", trips.figure("floor"));
    // A window then has the lanes that two ranks on one host get by default.
    let cases = &["memcpy", "window-put", "ring-copy"];
    let large = Run::BenchWithRingBytes { cases, bytes: MIB, ring_bytes: 2 * MIB };
    let default = Run::Bench { cases: &["memcpy", "window-put"], bytes: MIB };
    let put = |name, run: Run, reference, least| {
        let reference = Reference::Measured(reference, run.figure(reference));
        Row::new(name, run.figure("window-put"), reference, RateAtLeast(least))
    };
    vec![
        Row::new("window-roundtrip", trips.figure("window-roundtrip"), floor, CostAtMost(2.0)),
        put("window-put-1MiB", large, "memcpy", 0.5),
        put("window-put-copies", large, "ring-copy", 1.0).only_an_aim(),
        put("window-put-default", default, "memcpy", 0.5).only_an_aim(),
    ]
}

fn shmem_rows() -> Vec<Row> {
    let row = |work, case, least| {
        let (ours, mpi) = (Run::Shmem { case }.figure(case), Run::MpiShmem { case }.figure(case));
        let mpi = Reference::Measured("Open MPI", mpi);
        Row::new(format!("shmem-{work}"), ours, mpi, RateAtLeast(least))
    };
    vec![
        row("p", "p", 2.5).aim(5.0),
        row("g", "g", 2.5).aim(5.0),
        row("fetch-add", "fetch-add", 2.5).aim(5.0),
        row("iput", "put-strided", 10.0).aim(25.0),
        row("barrier", "barrier", 1.2).aim(2.0),
        row("sum", "sum", 1.2).aim(2.0),
        row("put-heap-1MiB", "put-heap", 1.0),
        row("put-global-1MiB", "put-global", 1.0),
    ]
}

fn tcp_rows() -> Vec<Row> {
    let row = |name, transfers, case, bytes, goal| {
        let ucx = Reference::Measured("UCX", Run::UcxOverTcp { case, bytes }.figure(case));
        Row::new(name, Run::BenchOverTcp { transfers, case, bytes }.figure(case), ucx, goal)
    };
    vec![
        row("tcp-roundtrip", "auto", "am-roundtrip", 8, CostAtMost(1.1)).aim(1.02),
        row("tcp-flood-8B", "auto", "am-flood", 8, RateAtLeast(10.0)).aim(100.0),
        row("tcp-put-1MiB", "card", "put", MIB, RateAtLeast(0.9)).aim(1.0),
        row("tcp-put-exposed-1MiB", "card", "put-exposed", MIB, RateAtLeast(0.9)).aim(1.0),
    ]
}

fn tcp_strided_rows() -> Vec<Row> {
    let (case, bytes) = ("put-strided", STRIDED_BYTES);
    let ours = Run::BenchOverTcp { transfers: "auto", case, bytes }.figure(case);
    let row = |name, label, case, least| {
        let baseline = Run::BaselineOverTcp { case, bytes }.figure(case);
        Row::new(name, ours, Reference::Measured(label, baseline), RateAtLeast(least))
    };
    vec![
        row("tcp-strided-elements", "a put each", "put-pieces", 50.0),
        row("tcp-strided-contiguous", "contiguous", "put", 1.0).only_an_aim(),
    ]
}

/// What the feature costs a job that does not use it.
fn ucx_build_rows() -> Vec<Row> {
    let row = |work, cases: &'static [&'static str; 1], bytes| {
        let [case] = *cases;
        let ours = Run::BenchWithUcx { case, bytes }.figure(case);
        let plain = Reference::Measured("plain build", Run::Bench { cases, bytes }.figure(case));
        Row::new(format!("ucx-build-{work}"), ours, plain, CostAtMost(1.05))
    };
    vec![
        row("roundtrip", &["am-roundtrip"], 8),
        row("flood-8B", &["am-flood"], 8),
        row("put-8B", &["put"], 8),
        row("put-1MiB", &["put"], MIB),
    ]
}

fn ucx(case: &'static str, bytes: usize) -> Reference {
    Reference::Measured("UCX", Run::Ucx { case, bytes }.figure(case))
}

fn sized(work: &str, bytes: usize) -> String {
    match bytes {
        MIB.. => format!("{work}-{}MiB", bytes / MIB),
        KIB.. => format!("{work}-{}KiB", bytes / KIB),
        _ => format!("{work}-{bytes}B"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(filter: &str) -> Result<Vec<String>> {
        Ok(select(&[filter.to_owned()])?.into_iter().map(|row| row.name).collect())
    }

    #[test]
    fn a_filter_names_a_row_or_a_family() -> Result<()> {
        assert_eq!(names("flood-64B")?, ["flood-64B"]);
        assert_eq!(names("roundtrip")?, ["roundtrip-ucx", "roundtrip-floor"]);
        assert_eq!(names("pin-1-thread")?, ["pin-1-thread-128", "pin-1-thread-16384"]);
        assert_eq!(names("tcp-put")?, ["tcp-put-1MiB", "tcp-put-exposed-1MiB"]);
        assert!(names("flood-6").is_err());
        Ok(())
    }
}
