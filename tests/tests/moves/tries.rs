//! Pins that neither send nor wait.

use std::ops::Range;

use anyhow::Result;
use standpipe::firehose::{Mode, PinFlags};

use crate::support::outcomes::Outcomes;
use crate::support::plans::{PAGE, PAIR, Shape};
use crate::support::scene::{LEN, Scene, WHOLE_PAGES, play};

fn is_pinned(scene: &mut Scene<'_, '_>, bytes: Range<usize>) -> Result<bool> {
    let pin = scene.cx.try_pin(scene.memory.slice(bytes))?;
    let is_hit = pin.as_ref().is_some_and(|pin| pin.was_hit());
    scene.release(pin);
    Ok(is_hit)
}

/// The bytes that a partial pin gets.
fn piece(scene: &mut Scene<'_, '_>, bytes: Range<usize>) -> Result<Option<Range<usize>>> {
    let Some(pin) = scene.cx.try_pin_partial(scene.memory.slice(bytes))? else { return Ok(None) };
    let start = pin.address() as usize - scene.address;
    let piece = start..start + pin.range().len();
    assert_eq!(pin.range(), scene.memory.slice(piece.clone()));
    scene.release([pin]);
    Ok(Some(piece))
}

#[test]
fn a_try_needs_every_page() {
    play(PAIR.plans(), |scene| {
        assert!(!is_pinned(scene, 0..1)?);
        scene.touch(2..4)?;
        assert!(is_pinned(scene, 2 * PAGE..4 * PAGE)?);
        assert!(is_pinned(scene, 3 * PAGE - 1..3 * PAGE + 1)?);
        for bytes in [2 * PAGE - 1..3 * PAGE, 4 * PAGE - 1..4 * PAGE + 1, 0..LEN] {
            assert!(!is_pinned(scene, bytes)?);
        }
        assert_eq!(scene.moves(), 1);
        scene.check_share()
    });
}

#[test]
fn a_partial_pin_starts_at_the_lowest_pinned_byte() {
    play(PAIR.plans(), |scene| {
        assert_eq!(piece(scene, 0..LEN)?, None);
        scene.touch(40..42)?;
        scene.touch(9..12)?;
        let tail = scene.cx.pin(scene.memory.slice(LEN - 1..))?;
        scene.release([tail]);
        for (asked, expected) in [
            (0..LEN, Some(9 * PAGE..12 * PAGE)),
            (9 * PAGE + 5..LEN, Some(9 * PAGE + 5..12 * PAGE)),
            (1..10 * PAGE + 3, Some(9 * PAGE..10 * PAGE + 3)),
            // Rounding the address before the length would lose this last page.
            (9 * PAGE - 1..9 * PAGE + 1, Some(9 * PAGE..9 * PAGE + 1)),
            (12 * PAGE..LEN, Some(40 * PAGE..42 * PAGE)),
            (12 * PAGE..40 * PAGE, None),
            (42 * PAGE..LEN, Some(WHOLE_PAGES * PAGE..LEN)),
        ] {
            assert_eq!(piece(scene, asked.clone())?, expected, "{asked:?}");
        }
        assert_eq!(scene.moves(), 3);
        scene.check_share()
    });
}

#[test]
fn a_partial_pin_is_no_longer_than_any_other() {
    play(PAIR.plans_in(Mode::Pages), |scene| {
        scene.touch(1..4)?;
        scene.touch(4..7)?;
        assert_eq!(piece(scene, 0..LEN)?, Some(PAGE..5 * PAGE));
        Ok(())
    });
}

#[test]
fn a_pending_move_is_no_hit() {
    play(PAIR.plans(), |scene| {
        let outcomes = Outcomes::default();
        scene.touch(2..3)?;
        scene.while_paused(|scene| {
            scene.cx.start_pin(scene.pages(2..4), PinFlags::empty(), outcomes.keep(0))?;
            assert!(!is_pinned(scene, 3 * PAGE..4 * PAGE)?);
            assert_eq!(piece(scene, 3 * PAGE..4 * PAGE)?, None);
            assert_eq!(piece(scene, 2 * PAGE..LEN)?, Some(2 * PAGE..3 * PAGE));
            Ok(())
        })?;
        let [pin] = outcomes.wait(scene.cx)?;
        scene.release([pin?]);
        Ok(())
    });
}

#[test]
fn a_pending_move_hides_no_hit() {
    play(Shape { share: 2, ..PAIR }.plans_in(Mode::Regions), |scene| {
        let outcomes = Outcomes::default();
        // The pending entry takes the first one's place in the index, ahead of the second.
        scene.touch(0..3)?;
        let held = scene.pin(2..6)?;
        scene.while_paused(|scene| {
            scene.cx.start_pin(scene.pages(1..5), PinFlags::empty(), outcomes.keep(0))?;
            assert!(is_pinned(scene, 2 * PAGE..3 * PAGE)? && scene.touch(2..3)?);
            Ok(())
        })?;
        let [pin] = outcomes.wait(scene.cx)?;
        scene.release([held, pin?]);
        Ok(())
    });
}
