//! Running a model, and the threads in it.
#![allow(unsafe_code)]

/// Runs `model` under each schedule with at most this many preemptions.
pub fn explore(preemptions: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    // Each atomic step counts, and one miss in a cache takes hundreds.
    builder.max_branches = 5000;
    builder.check(model);
}

/// Runs each actor on a thread of its own, and waits for all. Loom has no scoped threads.
pub fn race<const N: usize>(actors: [&mut dyn FnMut(); N]) {
    let mut actors = actors.into_iter();
    let first = actors.next().expect("at least one actor");
    let spawn = |actor: &mut dyn FnMut()| {
        // SAFETY: the thread is joined below, and after a panic loom runs no thread any further.
        let actor: &'static mut dyn FnMut() = unsafe { std::mem::transmute(actor) };
        loom::thread::spawn(actor)
    };
    let threads: Vec<_> = actors.map(spawn).collect();
    first();
    for thread in threads {
        thread.join().expect("the actor ends normally");
    }
}

/// Repeats `attempt` until it gives something.
pub fn spin<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => loom::thread::yield_now(),
        }
    }
}
