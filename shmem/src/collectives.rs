//! Collectives that move data. Where the runtime has none that fits, each member gets what it needs
//! from the others' sources, between two barriers.

use std::ffi::{c_int, c_void};

use crate::bytes::{Bytes, with_scratch};
use crate::call::Call;
use crate::group::{Group, Members, WORD};
use crate::strided::Strides;

impl Group<'_> {
    /// `body` starts gets, once every source is ready. Sources are free again when this returns.
    pub fn pull(&self, body: impl FnOnce()) {
        self.sync();
        body();
        self.barrier();
    }

    /// Starts a get from a member.
    pub fn fetch(&self, into: Bytes, source: *const c_void, place: usize) {
        self.member(place).get(into, source, false);
    }

    /// This PE's destination and source, with their lengths in bytes.
    #[inline]
    pub fn buffers(
        &self,
        dest: (*mut c_void, usize),
        source: (*const c_void, usize),
    ) -> [Bytes; 2] {
        let memory = &self.runtime.memory;
        [
            memory.local(self.call, dest.0, dest.1),
            memory.local_source(self.call, source.0, source.1),
        ]
    }

    /// Each member's number.
    fn gather_lengths(&self, own: usize) -> Vec<usize> {
        with_scratch(self.size * WORD, |all| {
            let of = |place| all.part(place * WORD, WORD);
            of(self.me).store(own as u64);
            if let Some(word) = self.spare_word() {
                let published = self.runtime.memory.local(self.call, word, WORD);
                published.store(own as u64);
                self.pull(|| (0..self.size).for_each(|place| self.fetch(of(place), word, place)));
                published.store(0);
            } else {
                self.run(
                    |mut team| team.all_gather::<u8>({ all }.as_mut()),
                    |mut team| team.start_all_gather::<u8, _>(all),
                );
            }
            all.as_ref().to_vec()
        })
    }
}

/// Gives `body` the source, or a copy of it if it overlaps the destination.
#[inline]
fn apart(source: Bytes, dest: Bytes, body: impl FnOnce(Bytes)) {
    if !source.overlaps(dest) {
        return body(source);
    }
    with_scratch(source.len(), |copy| {
        copy.put(source);
        body(copy);
    });
}

/// In an active set, the root's own destination stays as it is.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_broadcast(
    call: &Call,
    members: &Members,
    dest: *mut c_void,
    source: *const c_void,
    count: usize,
    root: c_int,
) {
    let (group, len) =
        (Group::new(call, members).signed([count, root as usize]), call.bytes(count));
    let [dest, own] = group.buffers((dest, len), (source, len));
    let root = Some(root as usize).filter(|&root| root < group.size).unwrap_or_else(|| {
        call.fail(format_args!("there is no PE {root} among {} to be the root", group.size))
    });
    let spread = |data: Bytes| {
        if group.me == root {
            data.put(own);
        }
        group.run(
            |mut team| team.broadcast::<u8>(root, { data }.as_mut()),
            |mut team| team.start_broadcast::<u8, _>(root, data),
        );
    };
    match group.team_id() {
        None => group.pull(|| _ = (group.me != root).then(|| group.fetch(dest, source, root))),
        Some(_) if group.me == root && members.is_active_set => with_scratch(len, spread),
        Some(_) => spread(dest),
    }
}

/// Each member gives as many elements as it likes.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_collect(
    call: &Call,
    members: &Members,
    dest: *mut c_void,
    source: *const c_void,
    count: usize,
) {
    let (group, len) = (Group::new(call, members).signed([0; 2]), call.bytes(count));
    let lengths = group.gather_lengths(len);
    let total = lengths.iter().fold(0, |total, &len| len.saturating_add(total));
    let ([dest, own], mut offset) = (group.buffers((dest, total), (source, len)), 0);
    // Where all is mapped, each get is the one copy that it takes.
    if group.runtime.has_far && group.team_id().is_some() {
        let gather = |own: Bytes, counts: Bytes| {
            group.run(
                |mut team| {
                    team.all_gather_uneven::<u8>(
                        own.as_ref(),
                        { dest }.as_mut(),
                        { counts }.as_mut(),
                    )
                    .map(drop)
                },
                |mut team| team.start_all_gather_uneven::<u8, _, _, _>(own, dest, counts),
            );
        };
        return with_scratch(group.size * WORD, |counts| {
            apart(own, dest, |own| gather(own, counts))
        });
    }
    for (place, len) in lengths.into_iter().enumerate() {
        group.fetch(dest.part(offset, len), source, place);
        offset += len;
    }
    group.barrier();
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_fcollect(
    call: &Call,
    members: &Members,
    dest: *mut c_void,
    source: *const c_void,
    count: usize,
) {
    let (group, len) = (Group::new(call, members).signed([count, 0]), call.bytes(count));
    let [dest, own] = group.buffers((dest, len.saturating_mul(group.size)), (source, len));
    let block = |place| dest.part(place * len, len);
    if group.team_id().is_none() {
        return group
            .pull(|| (0..group.size).for_each(|place| group.fetch(block(place), source, place)));
    }
    apart(own, dest, |own| {
        group.run(
            |mut team| team.all_gather_into::<u8>(own.as_ref(), { dest }.as_mut()),
            |mut team| team.start_all_gather_into::<u8, _, _>(own, dest),
        );
    });
}

#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_alltoall(
    call: &Call,
    members: &Members,
    dest: *mut c_void,
    source: *const c_void,
    strides: Strides,
    count: usize,
) {
    let group = Group::new(call, members).signed([count, strides.source as usize]);
    let [to, from] = strides.walks(call, count.saturating_mul(group.size));
    let [all, own] =
        group.buffers((to.lowest(dest).cast_mut(), to.span), (from.lowest(source), from.span));
    if (strides.dest, strides.source) == (1, 1) && group.team_id().is_some() {
        return apart(own, all, |own| {
            group.run(
                |mut team| team.all_to_all_into::<u8>(own.as_ref(), { all }.as_mut()),
                |mut team| team.start_all_to_all_into::<u8, _, _>(own, all),
            );
        });
    }
    let (memory, [to_block, from_block]) = (&group.runtime.memory, strides.walks(call, count));
    let mine = from.lowest(source).wrapping_byte_add(from.at(group.me * count));
    group.pull(|| {
        for place in (group.me..group.size).chain(0..group.me) {
            let theirs = to_block.lowest(all.start().wrapping_byte_add(to.at(place * count)));
            let into = memory.local(call, theirs, to_block.span);
            group.member(place).get_strided((into, to_block), (mine, from_block));
        }
    });
}
