//! The footprint on a Cortex-M3, over an empty image and with logs off.

mod calls;
mod image;
mod trace;

use anyhow::{Result, ensure};
use xshell::Shell;

use self::calls::Costs;
use self::image::Image;
use crate::bare_metal::{CORTEX_M3, Target};

pub const PACKAGE_DIR: &str = "firmware/size";
const LISTED_SYMBOLS: usize = 40;

/// A figure that is checked.
struct Row {
    name: &'static str,
    measured: u64,
    goal: u64,
    /// The most that passes. It is above the goal only where that has not been reached.
    held: u64,
}

impl Row {
    fn new(name: &'static str, measured: u64, goal: u64) -> Self {
        Self { name, measured, goal, held: goal }
    }

    fn held_at(self, held: u64) -> Self {
        Self { held, ..self }
    }

    fn verdict(&self) -> String {
        match self.measured {
            measured if measured <= self.goal => "reached".to_owned(),
            measured if measured <= self.held => format!("short, held at {}", self.held),
            _ => format!("over the limit of {}", self.held),
        }
    }
}

pub fn run(sh: &Shell, list_symbols: bool) -> Result<()> {
    let target = Target::prepare(sh, CORTEX_M3)?;
    // From inside, so that the package's own Cargo configuration applies.
    let _inside = sh.push_dir(PACKAGE_DIR);
    target.cargo(sh, "build").arg("--bins").run()?;
    let read = |name| Image::read(sh, &target.binary(name));
    let (empty, messages, everything) = (read("empty")?, read("messages")?, read("everything")?);
    let steps = trace::run(sh, &target.binary("messages"), &target.binary("host"))?;
    let costs = Costs::measure(&messages, steps)?;

    let static_ram = messages.static_ram - empty.static_ram;
    let unwanted = messages.forbidden_symbols();
    let rows = [
        Row::new("Messages only: bytes of flash", messages.flash - empty.flash, 4096).held_at(6000),
        Row::new("Messages only: bytes of RAM", static_ram + costs.resting_stack, 512),
        Row::new("Messages only: allocator, formatting or panic symbols", unwanted.len() as u64, 0),
        Row::new("Every feature: bytes of flash", everything.flash - empty.flash, 40 << 10)
            .held_at(118 << 10),
        Row::new("Instructions to send 8 bytes", costs.send, 150),
        Row::new("Instructions to dispatch 8 bytes", costs.dispatch, 150).held_at(440),
    ];
    println!("| Figure | Measured | Must reach | |\n|---|--:|--:|---|");
    for row in &rows {
        println!("| {} | {} | {} | {} |", row.name, row.measured, row.goal, row.verdict());
    }
    let Costs { resting_stack, deepest_stack, reply, doorbell, .. } = costs;
    println!("\nRAM is {static_ram} static bytes, and {resting_stack} in the frame of `main`.");
    println!(
        "Start-up and calls take up to {} more bytes of stack.",
        deepest_stack - resting_stack
    );
    println!("A dispatch is a whole poll that finds one message, less its handler's reply.");
    println!("A reply takes {reply} instructions, and `doorbell` takes {doorbell}.");
    let remaining = everything.forbidden_symbols();
    println!(
        "With every feature, {} symbols of {} bytes are allocator, formatting or panic code.",
        remaining.len(),
        remaining.iter().map(|symbol| symbol.size).sum::<u64>()
    );
    unwanted.iter().for_each(|symbol| println!("The messages-only image links {}", symbol.name));
    if list_symbols {
        print_symbols("Messages only", &messages);
        print_symbols("Every feature", &everything);
    }
    let over =
        Vec::from_iter(rows.iter().filter(|row| row.measured > row.held).map(|row| row.name));
    ensure!(over.is_empty(), "over the limit: {}", over.join("; "));
    Ok(())
}

fn print_symbols(title: &str, image: &Image) {
    println!("\n{title}:");
    for symbol in image.symbols.iter().take(LISTED_SYMBOLS) {
        println!("{:6} {}", symbol.size, symbol.name);
    }
}
