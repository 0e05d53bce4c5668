//! The footprint on a Cortex-M3. `docs/performance.md` has the method.

pub mod build;
mod image;
mod listings;
mod rows;
mod run;
mod symbols;
mod trace;

use std::fs::File;
use std::io::{Write, stderr, stdout};
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use xshell::Shell;

use self::build::Builder;
use self::image::Image;
use self::rows::{Limit, MOST_FOR_PACKETS, ROWS, Row};
use crate::firmware::probe::Prober;
use crate::qemu::{Emulator, MPS2_AN385};

pub const PACKAGE_DIR: &str = "firmware/size";

#[derive(clap::Args)]
pub struct Options {
    /// The images to measure. By default all of them, which then also run on this PC.
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    images: Vec<String>,
    /// Also list each image's bytes by module and by symbol, and its instructions by function.
    #[arg(long)]
    symbols: bool,
    /// Print one JSON object for each image, and all else on standard error.
    #[arg(long)]
    json: bool,
    /// Only copy the images' sources into the manual's listings.
    #[arg(long, exclusive = true)]
    write_listings: bool,
}

struct Figures {
    flash: u64,
    static_ram: u64,
    stack: u64,
    instructions: u64,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    if options.write_listings {
        return listings::write(sh);
    }
    let mut json = options.json.then(take_stdout).transpose()?;
    let (emulator, prober) = (Emulator::prepare(sh, MPS2_AN385)?, Prober::build(sh)?);
    let builder = Builder::new(sh);
    let is_all = options.images.is_empty();
    let (mut table, mut faults, mut messages_flash) = (Vec::new(), Vec::new(), None);
    for row in ROWS.iter().filter(|row| is_all || options.images.iter().any(|it| it == row.name)) {
        let name = row.name;
        let figures = measure(&builder, (&emulator, &prober), row, options.symbols, &mut faults);
        let Figures { flash, static_ram, stack, instructions } =
            figures.with_context(|| format!("{name} failed"))?;
        let ram = static_ram + stack;
        match (name, messages_flash) {
            ("messages", _) => messages_flash = Some(flash),
            ("packets", Some(base)) if flash > base + MOST_FOR_PACKETS => {
                faults.push(format!("packets takes {} bytes more than messages", flash - base));
            }
            _ => {}
        }
        if let Some(json) = &mut json {
            let line = format!(r#""flash":{flash},"ram":{ram},"instructions":{instructions}"#);
            writeln!(json, r#"{{"image":"{name}",{line}}}"#)?;
        }
        let [flash, ram, instructions] = [
            ("bytes of flash", flash, row.flash),
            ("bytes of RAM", ram, row.ram),
            ("instructions", instructions, row.instructions),
        ]
        .map(|(unit, figure, limit)| {
            if figure > limit.held {
                faults.push(format!("{name} takes {figure} {unit}, over its {}", limit.held));
            }
            cell(figure, limit)
        });
        table.push(format!("| {name} | {flash} | {ram} | {stack} | {instructions} |"));
    }
    println!(
        "\n| Image | Flash | RAM | Stack in that | Instructions an echo |\n|---|--:|--:|--:|--:|"
    );
    table.iter().for_each(|line| println!("{line}"));
    faults.iter().for_each(|fault| eprintln!("{fault}"));
    if is_all {
        listings::check(sh)?;
        for row in ROWS {
            let ran = run::on_pc(&prober, row, &mut builder.for_pc(row.name)?);
            ran.with_context(|| format!("{} failed on this PC", row.name))?;
        }
        println!("\nEach image's source also ran on this PC, against a file.");
    }
    ensure!(faults.is_empty(), "{} checks of the images failed: see below the table", faults.len());
    Ok(())
}

fn measure(
    builder: &Builder<'_>,
    tools: (&Emulator, &Prober),
    row: &Row,
    lists_symbols: bool,
    faults: &mut Vec<String>,
) -> Result<Figures> {
    let [path, empty] = builder.for_cortex_m3(row.name)?;
    let (image, empty) = (Image::read(&path)?, Image::read(&empty)?);
    faults.extend(symbols::faults(row, &image));
    if lists_symbols {
        symbols::print_bytes(row.name, &image);
    }
    let measured = run::in_emulator(tools, row, (&path, &image))?;
    if lists_symbols {
        symbols::print_instructions(row.name, &image, &measured);
    }
    Ok(Figures {
        flash: image.flash - empty.flash - symbols::endpoint_bytes(&image),
        static_ram: image.static_ram - empty.static_ram,
        stack: measured.stack,
        instructions: measured.instructions(),
    })
}

fn cell(figure: u64, limit: Limit) -> String {
    match limit.goal {
        Some(goal) if figure > goal => {
            format!("{figure}, {} over the goal of {goal}", figure - goal)
        }
        Some(goal) => format!("{figure} of {goal}"),
        None => figure.to_string(),
    }
}

/// Returns standard output, and sends to standard error what this process and its children print.
fn take_stdout() -> Result<File> {
    let own = stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdout(stderr())?;
    Ok(own.into())
}
