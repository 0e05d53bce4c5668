//! Builds the programs of `shmem/tests` against an installation.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use super::job::{self, Job, Transport};
use crate::{capi, workspace};

const STRICT: [&str; 5] = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-D_DEFAULT_SOURCE"];

/// These are also optimised, so that they have the routines of the header.
const INLINE_TOPICS: [&str; 5] =
    ["transfers.c", "sized_transfers.c", "atomics.c", "ordering.c", "globals.c"];

pub struct Programs<'a> {
    pub prefix: &'a Path,
}

impl<'a> Programs<'a> {
    pub fn build(sh: &Shell, prefix: &'a Path) -> Result<Self> {
        let (programs, sources) = (Self { prefix }, workspace::root().join("shmem/tests"));
        let [oshcc, oshcxx] = ["bin/oshcc", "bin/oshc++"].map(|it| prefix.join(it));
        let compile = |compiler: &Path, flags: &str, source: &Path, output: &Path| {
            let job = Job::of(compiler).args(STRICT).args(flags.split(' '));
            job.arg(source).arg("-o").arg(output)
        };
        let whole = |compiler: &Path, flags: &str, file: &str| {
            compile(compiler, flags, &sources.join(file), &programs.path(file).with_extension(""))
        };

        let (mut jobs, mut objects, mut inline_objects) = (Vec::new(), Vec::new(), Vec::new());
        for topic in capi::sources(sh, "shmem/tests/interface")? {
            let object = prefix.join(topic.strip_prefix(sources.join("interface"))?);
            let object = object.with_extension("o");
            jobs.push(compile(&oshcc, "-std=c11 -c", &topic, &object));
            objects.push(object.clone());
            if INLINE_TOPICS.iter().any(|name| topic.ends_with(name)) {
                let object = object.with_extension("inline.o");
                jobs.push(compile(&oshcc, "-std=c11 -Og -c", &topic, &object));
                inline_objects.push(object);
            } else {
                inline_objects.push(object);
            }
        }
        let by_pkg_config = cmd!(sh, "pkg-config --cflags --libs standpipe-shmem")
            .env("PKG_CONFIG_LIBDIR", prefix.join("lib/pkgconfig"))
            .read()?;
        // Between them, they have each way in which a linker lays out the globals.
        jobs.extend([
            whole(&oshcc, "-std=c11 -O1 -pthread", "threads.c"),
            whole(&oshcc, "-std=c11 -O1 -Wl,-z,now", "lifetime.c"),
            whole(&oshcc, "-std=c99 -O1 -fno-pie -no-pie", "deprecated.c"),
            whole(&oshcc, "-std=c11 -Wl,-z,norelro", "heap_size.c"),
            whole(&oshcc, "-std=c11", "global_exit.c"),
            whole(&oshcc, "-std=c11 -O1 -pthread", "handlers.c"),
            whole(&oshcc, "-std=c11 -O2", "mistakes.c"),
            whole(&oshcxx, "-std=c++11 -O2", "from_cpp.cpp"),
            whole(Path::new("cc"), "-std=c11 -O2", "profiling.c")
                .args(by_pkg_config.split_whitespace()),
            whole(&oshcc, "-std=c11 -pthread", "stalls.c"),
            whole(&oshcc, "-std=c11 -O2 -pthread", "sleeps.c"),
            whole(&oshcc, "-std=c11 -O2 -pthread", "independence.c"),
            whole(&oshcc, "-std=c11 -O2", "traced.c"),
            whole(&oshcc, "-std=c11", "untouched.c"),
            whole(&oshcc, "-std=c11 -pthread", "large_tls.c"),
        ]);
        let named = |compiler: &Path, flags: &str, file: &str, name: &str| {
            compile(compiler, flags, &sources.join(file), &programs.path(name))
        };
        jobs.extend([
            named(&oshcc, "-std=c11 -pthread", "variables/main.c", "variables")
                .arg(sources.join("variables/use.c")),
            named(&oshcc, "-std=c11 -O2 -shared -fPIC", "tool.c", "tool.so"),
            named(&oshcc, "-std=c11 -O2 -DWRAPS -Wl,--wrap=shmem_long_p", "traced.c", "wrapped")
                .arg(sources.join("tool.c")),
            named(&oshcc, "-std=c11 -O1 -shared -fPIC", "variables/use.c", "plugin.so"),
            named(Path::new("cc"), "-std=c11 -pthread", "variables/main.c", "loader")
                .arg(format!("-DPLUGIN={:?}", programs.path("plugin.so")))
                .arg(format!("-I{}", prefix.join("include").display()))
                .arg("-ldl"),
        ]);
        for style in ["sha1", "none"] {
            for (rank, order) in ["-USWAPPED", "-DSWAPPED"].into_iter().enumerate() {
                let flags = format!("-std=c11 {order} -Wl,--build-id={style}");
                jobs.push(named(&oshcc, &flags, "twins.c", &format!("twins-{style}-{rank}")));
            }
        }
        job::run_all(jobs)?;
        for (objects, name) in [(objects, "interface"), (inline_objects, "interface-inline")] {
            Job::of(&oshcc).args(objects).arg("-o").arg(programs.path(name)).run()?;
        }
        Ok(programs)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.prefix.join(name)
    }

    pub fn job(&self, name: &str, ranks: usize, transport: Transport) -> Job {
        Job::by_oshrun(self.prefix, ranks, transport, &self.path(name))
    }
}
