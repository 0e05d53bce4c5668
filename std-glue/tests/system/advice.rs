//! An error about a limit names a setting if, and only if, raising that setting would help.

use standpipe::window::Window;
use standpipe::{Config, Error, Job, Limit, Message, Result, Work};
use tempfile::NamedTempFile;

use crate::support::*;

type Setter = fn(Config, usize) -> Config;

/// Each variable, its method, a value that [`exceed`] passes, and the highest value.
const SETTINGS: [(&str, Setter, usize, Option<usize>); 9] = [
    ("CONTEXTS", Config::contexts, 2, Some(64)),
    // No message number is too high for the highest value.
    ("HANDLERS", Config::handlers, 4, None),
    ("MEDIUM", Config::medium, 512, Some(16 << 20)),
    ("DESCRIPTORS", Config::descriptors, 2, Some(1 << 16)),
    ("POSTS", Config::posts, 2, Some(1 << 16)),
    // Reaching the highest value takes quadratic time.
    ("ALLOCATIONS", Config::allocations, 2, None),
    ("EXPOSURES", Config::exposures, 2, Some(1 << 14)),
    ("TEAMS", Config::teams, 2, Some(64)),
    ("SEGMENT", |config, bytes| config.segment(bytes as u64), 1 << 20, None),
];

/// Repeats a step, and keeps each result, until the step fails.
fn until_refused<T, E: Into<Error>>(mut step: impl FnMut() -> Result<T, E>) -> Error {
    let mut kept = Vec::new();
    loop {
        match step() {
            Ok(value) => kept.push(value),
            Err(error) => break error.into(),
        }
    }
}

/// Goes just past the limit that a variable sets.
fn exceed(job: &Job, variable: &str) -> Result<Error> {
    let (mut cx, limits) = (job.context(())?, *job.limits());
    let error = match variable {
        "CONTEXTS" => job.context_at(limits.contexts, ()).err().unwrap(),
        "HANDLERS" => {
            job.on(Message::<()>::new(limits.handlers as u16), |(): &mut (), _, _| {}).unwrap_err()
        }
        "MEDIUM" => cx.send(0, Message::<[u8]>::new(0), &vec![0; limits.medium + 1]).unwrap_err(),
        "DESCRIPTORS" => {
            let word = cx.alloc::<u8>(1)?.on(0);
            until_refused(|| cx.start_put(word, vec![0]).map_err(|failed| failed.error))
        }
        "POSTS" => until_refused(|| job.post(0, |(): &mut (), _| Work::Done)),
        "ALLOCATIONS" => until_refused(|| cx.alloc::<u8>(1)),
        "EXPOSURES" => until_refused(|| job.expose(vec![0_u8]).map_err(|failed| failed.error)),
        "TEAMS" => until_refused(|| cx.world().split(Some(0), 0)),
        _ => cx.alloc::<u8>(limits.segment as usize + 1).unwrap_err(),
    };
    cx.finish()?;
    Ok(error)
}

/// A program that returns the error of its case from `main`, after its job has been dropped.
fn exceeding(configure: impl Fn(Setter, usize) -> Result<Config>) -> Program {
    Program::new(|| {
        let (variable, set, low, _) = SETTINGS.into_iter().find(|it| it.0 == case()).unwrap();
        let job = configure(set, low)?.force_messages(true).init()?;
        Err(exceed(&job, variable)?.into())
    })
}

/// The program's one error, which has to be about a limit.
#[track_caller]
fn error_of(program: &Program) -> String {
    let text = program.alone().said(1, &["Error: "]).stderr;
    let kinds = ["is over the limit", "are in use", "has no room", "there is no context"];
    assert!(kinds.iter().any(|kind| text.contains(kind)), "{text}");
    text
}

#[track_caller]
fn assert_names_nothing(text: &str) {
    assert!(!text.contains("STANDPIPE_") && !text.contains("raise"), "{text}");
}

#[test]
fn a_variable_that_is_followed_is_named_below_its_highest_value_and_not_at_it() {
    let program = exceeding(|_, _| Config::from_env());
    for (variable, _, low, highest) in SETTINGS {
        let (program, name) = (program.in_case(variable), format!("STANDPIPE_{variable}"));
        let text = error_of(&program.with(&name, low));
        assert!(text.ends_with(&format!(" (raise {name})\n")), "{text}");
        if let Some(highest) = highest {
            assert_names_nothing(&error_of(&program.with(&name, highest)));
        }
    }
}

#[test]
fn a_variable_that_the_program_overrides_is_not_named() {
    let program = exceeding(|set, low| Ok(set(Config::from_env()?, low)));
    SETTINGS.iter().for_each(|it| assert_names_nothing(&error_of(&program.in_case(it.0))));
}

#[test]
fn overriding_one_variable_leaves_the_others_named() {
    let program = exceeding(|_, _| Ok(Config::from_env()?.contexts(2)));
    assert!(error_of(&program.in_case("MEDIUM")).contains("(raise STANDPIPE_MEDIUM)"));
}

#[test]
fn a_program_that_ignores_the_environment_is_told_no_variable() {
    let program = exceeding(|_, _| Ok(Config::default()));
    assert_names_nothing(&error_of(&program.in_case("MEDIUM")));
}

#[test]
fn a_request_that_no_value_would_allow_and_a_limit_without_a_setting_name_nothing() {
    let program = Program::of_ranks(|job| {
        let mut cx = job.context(())?;
        let errors = [
            cx.send(0, Message::<[u8]>::new(0), &vec![0; (16 << 20) + 1]).unwrap_err(),
            cx.alloc::<u8>(usize::MAX / 4).unwrap_err(),
            job.context_at(64, ()).err().unwrap(),
            standpipe::Torus::factor(1, 7).unwrap_err(),
        ];
        assert!(matches!(errors[0], Error::OverLimit { limit: Limit::Payload, .. }));
        assert!(matches!(errors[1], Error::SegmentFull { .. }));
        errors.iter().for_each(|error| assert_names_nothing(&error.to_string()));
        Ok(cx.finish()?)
    });
    program.with("STANDPIPE_SEGMENT", "1M").alone().succeeded();
}

#[test]
fn a_windows_host_is_told_its_own_variables_and_not_those_that_its_agent_fixes() {
    const FILE: &str = "SYSTEM_TEST_WINDOW";
    let program = Program::new(|| {
        let window = Window::open(std::env::var(FILE).unwrap(), 0, 1 << 20)?;
        let is_host = case() == "host";
        let config = Config::from_env()?.ring_slots(8);
        let job = config.window(if is_host { window } else { window.as_agent(false) })?;
        let mut cx = job.context(())?;
        let too_long = cx.send(0, Message::<[u8]>::new(0), &[0; 257]).unwrap_err().to_string();
        assert_eq!(too_long.contains("STANDPIPE_MEDIUM"), !is_host, "{too_long}");
        let too_high = job.on(Message::<()>::new(256), |(): &mut (), _, _| {}).unwrap_err();
        assert!(too_high.to_string().contains("STANDPIPE_HANDLERS"), "{too_high}");
        let own = cx.alloc_local::<u8>(2 << 20).unwrap_err().to_string();
        assert!(own.contains("STANDPIPE_SEGMENT"), "{own}");
        let theirs = Error::SegmentFull { rank: 1 - job.rank(), bytes: 2 << 20 };
        assert_names_nothing(&theirs.to_string());
        Ok(cx.finish()?)
    });
    let file = NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 20).unwrap();
    let program = program.with(FILE, file.path().display()).with("STANDPIPE_MEDIUM", 256);
    let sides = ["agent", "host"].map(|it| Running::start(&mut program.in_case(it).unstarted()));
    sides.into_iter().for_each(|mut side| _ = side.finish().succeeded());
}
