//! The project's checks and measurements, run as `cargo xtask COMMAND`.

mod accelerator;
#[cfg(unix)]
mod api;
mod bare_metal;
mod barriers;
mod capi;
#[cfg(target_os = "linux")]
mod compare;
mod conda;
mod cross;
#[cfg(target_os = "linux")]
mod crowd;
mod debian;
mod endurance;
#[cfg(target_os = "linux")]
mod firmware;
mod foreign;
mod fuzz;
#[cfg(target_os = "linux")]
mod growth;
mod input;
mod install_check;
mod instructions;
#[cfg(target_os = "linux")]
mod largest_job;
mod launchers;
mod lint;
mod linux_guest;
mod models;
#[cfg(target_os = "linux")]
mod qemu;
mod sanitize;
mod scale;
#[cfg(target_os = "linux")]
mod script;
mod shmem;
mod size;
mod slurm;
mod soft_roce;
#[cfg(target_os = "linux")]
mod templates;
mod ucx;
mod unsafe_code;
mod valgrind;
mod workspace;

use clap::Parser;

/// Standpipe's checks and measurements.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure Standpipe beside UCX, Open MPI and the hardware's floor.
    #[cfg(target_os = "linux")]
    Compare(compare::Options),
    /// Lint and test the feature `ucx`, on UCX 1.12, 1.13 and 1.22. It takes root.
    Ucx,
    /// Run `wordcount` under a Slurm of one node. It takes root.
    Slurm,
    /// Run the daemons of that Slurm.
    #[command(hide = true)]
    SlurmNode { folder: std::path::PathBuf },
    /// Run the loom models, then check that each fails with weakened orderings.
    Loom,
    /// Stop a thread at each atomic step and check that the others finish.
    Freeze,
    /// Fuzz every parser with libFuzzer.
    Fuzz(fuzz::Options),
    /// Run the threaded tests under ThreadSanitizer and AddressSanitizer.
    Sanitize(sanitize::Options),
    /// Run the conformance suite on i686 and aarch64, in QEMU.
    Foreign(foreign::Options),
    /// Check the copy kernels of aarch64, in QEMU.
    Kernels,
    /// Count the instructions of puts and gets on aarch64, beside `memcpy` and plain loops, in QEMU.
    Instructions,
    /// Build the core for the bare-metal targets, and test their code paths on the host.
    Cross,
    /// Check the barriers of windows in the assembly for Arm and RISC-V. `cross` does this too.
    Barriers,
    /// Run firmware images in QEMU, each against a Linux process.
    #[cfg(target_os = "linux")]
    Firmware(firmware::Options),
    /// Have an emulated Cortex-M3 sharpen a picture, through an emulated aperture.
    #[cfg(target_os = "linux")]
    Agent(firmware::agent::Options),
    /// Run hosts on the kernel's own drivers for devices, in an emulated Linux machine.
    Accelerator(accelerator::Options),
    /// Copy the templates out of the checkout, and run each on this PC and in QEMU.
    #[cfg(target_os = "linux")]
    Templates,
    /// Check the C header, run C programs on the shared library, and link one for a Cortex-R5.
    Capi(capi::Options),
    /// Install the C header, library and pkg-config file.
    InstallC(capi::install::Options),
    /// Run C programs and shmem4py's tests on OpenSHMEM, on rings and over UCX.
    Shmem,
    /// Install OpenSHMEM: headers, library, pkg-config file, `oshcc` and `oshrun`.
    InstallShmem(shmem::install::Options),
    /// Check the flash, RAM and instruction counts of Cortex-M3 images, each run in QEMU.
    Size(size::Options),
    /// Count the steps of each collective in large simulated jobs.
    Scale {
        /// The ranks in the largest job.
        #[arg(long, default_value_t = 4096)]
        ranks: usize,
    },
    /// Measure what each rank costs in start-up time and memory, from 25 ranks to 256.
    #[cfg(target_os = "linux")]
    Growth,
    /// Run the simulator's campaign of operations and faults. `SIM_SEED=N` replays one seed.
    Campaign {
        /// How many, rounded up to a multiple of 500.
        #[arg(long, default_value = "100000")]
        seeds: std::num::NonZero<u64>,
    },
    /// Kill and stop the ranks of 1,000 real jobs at random.
    Kills,
    /// Run ten minutes of mixed traffic, and more than 2^32 messages through one ring.
    Soak,
    /// Run rustfmt, clippy and `cargo doc`, denying warnings.
    Lint,
    /// Check the public API against its snapshot.
    #[cfg(unix)]
    Api {
        /// Write the snapshot anew.
        #[arg(long)]
        write: bool,
    },
    /// Install from git and from the packaged crates, and run an outside crate on each.
    InstallCheck,
    /// Have Open MPI and MPICH launch `info`, `wordcount` and the conformance suite.
    #[cfg(target_os = "linux")]
    Launchers,
    /// Check that Valgrind finds no fault in a rank, and touches none of its unused memory.
    Valgrind,
    /// Check blocks' keys and firehose on real verbs, with Soft-RoCE in an emulated machine.
    SoftRoce(soft_roce::Options),
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let sh = &xshell::Shell::new()?;
    sh.change_dir(workspace::root());
    match task {
        #[cfg(target_os = "linux")]
        Task::Compare(options) => compare::run(sh, &options),
        Task::Ucx => ucx::run(sh),
        Task::Slurm => slurm::run(sh),
        Task::SlurmNode { folder } => slurm::be_node(sh, &folder),
        Task::Loom => models::loom(sh),
        Task::Freeze => models::freeze(sh),
        Task::Fuzz(options) => fuzz::run(sh, &options),
        Task::Sanitize(options) => sanitize::run(sh, &options),
        Task::Foreign(options) => foreign::run(sh, &options),
        Task::Kernels => foreign::check_kernels(sh),
        Task::Instructions => instructions::run(sh),
        Task::Cross => cross::run(sh),
        Task::Barriers => barriers::check(sh),
        #[cfg(target_os = "linux")]
        Task::Firmware(options) => firmware::run(sh, &options),
        #[cfg(target_os = "linux")]
        Task::Agent(options) => firmware::agent::run(sh, &options),
        Task::Accelerator(options) => accelerator::run(sh, &options),
        #[cfg(target_os = "linux")]
        Task::Templates => templates::run(sh),
        Task::Capi(options) => capi::run(sh, &options),
        Task::InstallC(options) => capi::install::run(sh, options),
        Task::Shmem => shmem::checks::run(sh),
        Task::InstallShmem(options) => shmem::install::run(sh, &options),
        Task::Size(options) => size::run(sh, &options),
        Task::Scale { ranks } => scale::run(sh, ranks),
        #[cfg(target_os = "linux")]
        Task::Growth => growth::run(sh).and_then(|()| largest_job::run(sh)),
        Task::Campaign { seeds } => endurance::campaign(sh, seeds),
        Task::Kills => endurance::kills(sh),
        Task::Soak => endurance::soak(sh),
        Task::Lint => lint::run(sh),
        #[cfg(unix)]
        Task::Api { write } => api::run(sh, write),
        Task::InstallCheck => install_check::run(sh),
        #[cfg(target_os = "linux")]
        Task::Launchers => launchers::run(sh),
        Task::Valgrind => valgrind::run(sh),
        Task::SoftRoce(options) => soft_roce::run(sh, &options),
    }
}
