//! Puts a frame together from its parts.

#[inline(always)]
pub fn total_len(parts: &[&[u8]]) -> usize {
    // Built for size, `sum` would be a call.
    let mut len = 0;
    for part in parts {
        len += part.len();
    }
    len
}

/// Copies the parts to the front of `frame`, which has room for them, and gives the rest of it.
#[cfg_attr(not(target_os = "none"), inline(always))]
pub fn gather<'f>(frame: &'f mut [u8], parts: &[&[u8]]) -> &'f mut [u8] {
    gather_by(frame, parts, <[u8]>::copy_from_slice)
}

/// The same, with `copy_long` for the parts that are worth a call.
#[inline(always)]
pub fn gather_by<'f>(
    mut frame: &'f mut [u8],
    parts: &[&[u8]],
    mut copy_long: impl FnMut(&mut [u8], &[u8]),
) -> &'f mut [u8] {
    for part in parts {
        if let Some(front) = frame.split_off_mut(..part.len()) {
            copy(front, part, &mut copy_long);
        }
    }
    frame
}

/// Copies between slices of one length. A word or two is worth no call to `memcpy`.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8], copy_long: &mut impl FnMut(&mut [u8], &[u8])) {
    if !super::FAST_PATHS {
        copy_long(to, from);
    } else if from.len() == 8 {
        to.copy_from_slice(&from[..8]);
    } else if (9..=16).contains(&from.len()) {
        let last = from.len() - 8;
        to[..8].copy_from_slice(&from[..8]);
        to[last..].copy_from_slice(&from[last..]);
    } else if !from.is_empty() {
        copy_long(to, from);
    }
}
