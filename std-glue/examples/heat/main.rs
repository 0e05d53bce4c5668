//! Solves the heat equation on a plate whose opposite edges are joined.
//!
//! The ranks form a torus, and each has a tile of the plate. Before every step they put their edges
//! to their neighbours. At the end rank 0 collects the tiles, compares them with a serial run, and
//! draws them.

mod halo;
mod picture;
mod plate;
mod tile;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use standpipe::{Context, Error, Shape, Strided};

use self::halo::{Arrivals, Halo};
use self::plate::Plate;
use self::tile::Tile;

/// Let heat spread over a plate whose edges wrap, check that against a serial run, and draw it.
#[derive(Parser)]
struct Args {
    /// How many processes to start, unless a launcher has started them
    #[arg(short = 'n', value_name = "N", default_value_t = 1)]
    ranks: usize,

    /// Cells across the plate
    #[arg(long, value_name = "CELLS", default_value_t = 640, value_parser = side())]
    width: usize,

    /// Cells down the plate
    #[arg(long, value_name = "CELLS", default_value_t = 400, value_parser = side())]
    height: usize,

    /// Steps of time
    #[arg(long, value_name = "N", default_value_t = 1000)]
    steps: usize,

    /// Where to write the picture
    #[arg(short, long, value_name = "FILE.png", default_value = "heat.png")]
    output: PathBuf,
}

fn side() -> RangedU64ValueParser<usize> {
    (1..=16_384).into()
}

fn main() -> ExitCode {
    let Err(error) = run(&Args::parse()) else { return ExitCode::SUCCESS };
    // The launcher says what became of the other rank.
    if !matches!(error.downcast_ref(), Some(Error::PeerLost { .. })) {
        eprintln!("heat: {error:#}");
    }
    ExitCode::FAILURE
}

fn run(args: &Args) -> Result<()> {
    let job = standpipe::spawn(args.ranks)?;
    halo::register(&job)?;
    let mut cx = job.context(Arrivals::default())?;

    let plate = Plate { width: args.width, height: args.height };
    let torus = job.torus(2)?.wrapping(&[true, true])?;
    if plate.width < torus.sizes()[0] || plate.height < torus.sizes()[1] {
        cx.finish().map_err(Error::from)?;
        // Once is enough to say so.
        ensure!(job.rank() != 0, "{plate} cells are too few for {torus} ranks");
        return Ok(());
    }

    let mut tile = Tile::new(plate, &torus, job.rank())?;
    let halo = Halo::new(&mut cx, plate, torus)?;
    for step in 0..args.steps {
        halo.exchange(&mut cx, &mut tile, step)?;
        tile.advance();
    }
    let collected = collect(&mut cx, plate, &tile)?;
    cx.finish().map_err(Error::from)?;

    let Some(cells) = collected else { return Ok(()) };
    let serial = plate.solve_serially(args.steps);
    let wrong = cells.iter().zip(serial).filter(|(a, b)| a.to_bits() != b.to_bits()).count();
    ensure!(wrong == 0, "{wrong} cells differ from the serial run's");
    picture::write(&args.output, plate, &cells)
        .with_context(|| format!("cannot write {}", args.output.display()))?;
    println!("{plate} cells, {} steps, {torus} ranks: the same bits as a serial run", args.steps);
    Ok(())
}

/// Gives rank 0 the whole plate, row by row.
fn collect(cx: &mut Context<'_, Arrivals>, plate: Plate, tile: &Tile) -> Result<Option<Vec<f64>>> {
    let is_root = cx.rank() == 0;
    let mut whole = [if is_root { cx.alloc_local(plate.cells())? } else { Default::default() }];
    cx.world().broadcast(0, &mut whole)?;
    let [whole] = whole;

    let (columns, rows) = (&tile.columns, &tile.rows);
    let place = Strided::new(
        rows.start * plate.width + columns.start,
        &[(rows.len(), plate.width as isize), (columns.len(), 1)],
    );
    cx.put_shaped(whole, &tile.cells, Shape::new(place, tile.interior()))?;
    cx.world().barrier()?;
    if !is_root {
        return Ok(None);
    }
    let mut cells = vec![0.0; plate.cells()];
    cx.get(whole, &mut cells)?;
    Ok(Some(cells))
}
