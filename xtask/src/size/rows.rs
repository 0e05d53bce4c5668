//! The images, and the figures that each is held to.

/// A figure's goal, and the most that passes.
#[derive(Clone, Copy)]
pub struct Limit {
    pub goal: Option<u64>,
    pub held: u64,
}

/// A goal that has been reached.
const fn goal(goal: u64) -> Limit {
    Limit { goal: Some(goal), held: goal }
}

/// A figure that has no goal, and may not grow.
const fn held(held: u64) -> Limit {
    Limit { goal: None, held }
}

impl Limit {
    /// For a goal that has not been reached.
    const fn held_at(self, held: u64) -> Self {
        Self { held, ..self }
    }
}

pub struct Row {
    pub name: &'static str,
    pub flash: Limit,
    pub ram: Limit,
    pub instructions: Limit,
    /// The modules of `core/src/protocols` that the image may link. `None` is all of them.
    pub protocols: Option<&'static [&'static str]>,
    /// The image has no allocator, formatting or panic code.
    pub is_small: bool,
    /// Packets carry its window.
    pub has_packets: bool,
    /// What each host asks, beside echoes.
    pub commands: &'static [&'static str],
    /// What the last host asks at the end.
    pub last_command: Option<&'static str>,
}

const KIB: u64 = 1024;
/// The flash that `packets` may take over `messages`.
pub const MOST_FOR_PACKETS: u64 = 2 * KIB;

const fn messages(name: &'static str, [flash, ram, instructions]: [Limit; 3]) -> Row {
    let protocols: Option<&[&str]> = Some(&["messages"]);
    Row {
        name,
        flash,
        ram,
        instructions,
        protocols,
        is_small: true,
        has_packets: false,
        commands: &[],
        last_command: None,
    }
}

const fn transfers(name: &'static str, limits: [Limit; 3]) -> Row {
    let protocols: Option<&[&str]> = Some(&["messages", "memory", "operations", "transfers"]);
    Row { protocols, commands: &["transfers"], ..messages(name, limits) }
}

/// Flash, RAM and instructions.
pub const ROWS: &[Row] = &[
    messages("smallest", [goal(4400), goal(KIB), goal(900)]),
    messages("messages", [goal(8 * KIB), goal(2560), goal(1500)]),
    // Its flash is also held to that of `messages`, by `MOST_FOR_PACKETS`.
    Row { has_packets: true, ..messages("packets", [held(6200), held(9100), held(9500)]) },
    transfers("transfers", [goal(14 * KIB), goal(4 * KIB), held(1500)]),
    messages("c-smallest", [goal(5500), goal(KIB + 512), goal(900).held_at(1060)]),
    messages("c-messages", [goal(10 * KIB), goal(2560 + 512), goal(1500).held_at(1750)]),
    transfers("c-transfers", [goal(16 * KIB), goal(4 * KIB + 512), held(1750)]),
    Row { is_small: false, ..messages("client-messages", [held(23_300), held(9250), held(6600)]) },
    Row {
        is_small: false,
        ..transfers("client-transfers", [held(42_100), held(10_900), held(7250)])
    },
    Row {
        is_small: false,
        ..messages("c-client-messages", [held(47_300), held(10_500), held(6700)])
    },
    Row {
        is_small: false,
        ..transfers("c-client-transfers", [held(76_000), held(12_600), held(6900)])
    },
    Row {
        protocols: None,
        is_small: false,
        last_command: Some("everything"),
        ..messages("everything", [goal(64 * KIB).held_at(123_400), held(36_200), held(7700)])
    },
];
