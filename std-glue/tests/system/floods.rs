//! A long run of one message takes a loop of its own, which has to behave as the general one does.

use standpipe::{Config, Error, Message};

const NUMBER: Message<u64> = Message::new(0);
const MISFIT: Message<u32> = Message::new(0);
const OTHER: Message<u64> = Message::new(1);

#[derive(Default)]
struct Seen {
    numbers: Vec<u64>,
    may_pass: bool,
}

#[test]
fn a_run_keeps_order_and_budget_and_stops_for_what_is_unusual() {
    let outcome = Config::default().threads(1, |job| {
        job.on(NUMBER, |seen: &mut Seen, token, &number| match number {
            50 if !seen.may_pass => token.run_again().unwrap(),
            _ => seen.numbers.push(number),
        })?;
        job.on(OTHER, |seen: &mut Seen, _, &number| seen.numbers.push(number))?;
        let mut cx = job.context(Seen::default())?;
        for number in 0..120 {
            cx.try_send(0, if number == 100 { OTHER } else { NUMBER }, &number)?;
            if number == 80 {
                cx.try_send(0, MISFIT, &0)?;
            }
        }
        assert_eq!(cx.poll_at_most(30), Ok(30));
        assert_eq!(cx.state().numbers, Vec::from_iter(0..30));
        assert_eq!((cx.poll(), cx.poll()), (Ok(20), Ok(0)));

        cx.state_mut().may_pass = true;
        assert_eq!(cx.world().quiesce(), Err(Error::WrongPayload { rank: 0, number: 0 }));
        Ok(cx.finish()?.numbers)
    });
    assert_eq!(outcome.unwrap(), [Vec::from_iter(0..120)]);
}
