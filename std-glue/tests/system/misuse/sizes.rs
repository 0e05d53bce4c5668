//! Elements without a size or with a large alignment, and counts whose bytes overflow.

use standpipe::{Config, Error, Limit, Message, Pod, Zeroable};

use crate::support::Cx;

fn alone(attempt: fn(&mut Cx<'_>) -> standpipe::Result<()>) {
    let ended = Config::default().segment(1 << 20).threads(1, |job| {
        let mut cx = job.context(())?;
        attempt(&mut cx)?;
        Ok(cx.finish()?)
    });
    ended.unwrap();
}

#[test]
fn any_number_of_elements_without_a_size_is_no_bytes() {
    const UNITS: Message<[()]> = Message::new(0);
    alone(|cx| {
        cx.client().on(UNITS, |(): &mut (), _, units| assert!(units.is_empty()))?;
        let (exposed, mut units) = (cx.client().expose(vec![(); 9])?, [(); usize::MAX]);
        cx.put(exposed.remote(), &units)?;
        cx.get(exposed.remote(), &mut units)?;
        cx.prepare(0, UNITS, usize::MAX)?.commit(usize::MAX)?;
        assert_eq!(cx.withdraw(exposed)?.len(), 9);
        Ok(())
    });
}

#[test]
fn an_element_is_copied_at_any_alignment_and_has_an_address_only_at_its_own() {
    #[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
    #[repr(C, align(256))]
    struct Wide([u8; 256]);

    alone(|cx| {
        let odd = cx.alloc_local::<u8>(257)?.slice(1..).cast();
        cx.put_value(odd, Wide([7; 256]))?;
        assert_eq!(cx.get_value(odd)?, Wide([7; 256]));
        assert_eq!(cx.address(odd), Err(Error::Misaligned));
        Ok(())
    });
}

#[test]
fn a_count_whose_bytes_wrap_to_a_few_is_refused() {
    const WORDS: Message<[u64]> = Message::new(0);
    const WRAPS: usize = usize::MAX / 8 + 2;
    alone(|cx| {
        assert!(cx.alloc::<u64>(WRAPS).is_err() && cx.alloc_local::<u64>(WRAPS).is_err());
        let refusal = cx.prepare(0, WORDS, WRAPS).err();
        assert!(matches!(refusal, Some(Error::OverLimit { limit: Limit::Payload, .. })));
        let refusal = cx.prepare(0, WORDS, 1)?.commit(WRAPS);
        assert!(matches!(refusal, Err(Error::OverLimit { limit: Limit::Prepared, .. })));
        let block = cx.alloc_local::<u64>(2)?;
        for outside in [block.at(WRAPS), block.slice(WRAPS..WRAPS + 1), block.slice(..WRAPS)] {
            assert_eq!(cx.put_value(outside, 1), Err(Error::OutOfBounds));
        }
        Ok(())
    });
}
