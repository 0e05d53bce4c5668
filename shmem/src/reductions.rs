//! Reductions, whose results have the same bits on every member.

use std::ffi::c_void;
use std::ops::{BitAnd, BitOr, BitXor};

use bytemuck::Pod;
use standpipe::Number;
use standpipe::reduce::{And, Max, Min, Operator, Or, Product, Sum, Xor};

use crate::bytes::{Bytes, with_scratch};
use crate::call::{Call, Class, Op};
use crate::group::{Group, Members};

/// Replaces the first element with the two combined.
pub type Combine = extern "C" fn(first: *mut c_void, second: *const c_void);

#[repr(C, align(16))]
struct Aligned<T>(T);

struct Reduction<'a> {
    group: Group<'a>,
    dest: Bytes,
    source: Bytes,
}

impl Reduction<'_> {
    /// Only the order of integers depends on their sign.
    fn integers<U, S>(self)
    where
        U: Number + BitAnd<Output = U> + BitOr<Output = U> + BitXor<Output = U>,
        S: Number,
    {
        match (self.group.call.op, self.group.call.class) {
            (Op::And, _) => self.apply::<U>(And),
            (Op::Or, _) => self.apply::<U>(Or),
            (Op::Xor, _) => self.apply::<U>(Xor),
            (Op::Max, Class::Signed) => self.apply::<S>(Max),
            (Op::Min, Class::Signed) => self.apply::<S>(Min),
            _ => self.numbers::<U>(),
        }
    }

    fn numbers<T: Number>(self) {
        match self.group.call.op {
            Op::Max => self.apply::<T>(Max),
            Op::Min => self.apply::<T>(Min),
            Op::Prod => self.apply::<T>(Product),
            _ => self.apply::<T>(Sum),
        }
    }

    fn by_c<T: Pod>(self, combine: Combine) {
        self.apply(move |first: T, second: T| {
            let (mut first, second) = (Aligned(first), Aligned(second));
            combine((&raw mut first).cast(), (&raw const second).cast());
            first.0
        });
    }

    fn apply<T: Pod>(self, operator: impl Operator<T>) {
        let Self { group, dest, source } = self;
        if group.team_id().is_none() {
            let combine = |total: &mut [T], theirs: &[T]| {
                total
                    .iter_mut()
                    .zip(theirs)
                    .for_each(|(total, &it)| *total = operator.combine(*total, it));
            };
            return in_active_set(&group, dest, source, &|mut total, theirs| {
                combine(total.as_mut(), theirs.as_ref())
            });
        }
        dest.put(source);
        group.all_reduce(operator, dest);
    }
}

/// Each member combines all sources, in order. The destination may be the source, so it changes last.
fn in_active_set(group: &Group<'_>, dest: Bytes, source: Bytes, combine: &dyn Fn(Bytes, Bytes)) {
    with_scratch(2 * dest.len(), |both| {
        let [total, theirs] = [0, dest.len()].map(|offset| both.part(offset, dest.len()));
        group.pull(|| {
            group.fetch(total, source.start(), 0);
            for place in 1..group.size {
                group.fetch(theirs, source.start(), place);
                group.runtime.quiet(group.call);
                combine(total, theirs);
            }
        });
        dest.put(total);
    });
}

/// `combine` serves the types that only C has.
#[unsafe(no_mangle)]
pub extern "C" fn sp_shmem_reduce(
    call: &Call,
    members: &Members,
    dest: *mut c_void,
    source: *const c_void,
    count: usize,
    combine: Combine,
) {
    let (group, len) = (Group::new(call, members).signed([count, 0]), call.bytes(count));
    let [dest, source] = group.buffers((dest, len), (source, len));
    let reduction = Reduction { group, dest, source };
    match (call.class, call.size) {
        (Class::Other, 8) => reduction.by_c::<[u8; 8]>(combine),
        (Class::Other, _) => reduction.by_c::<[u8; 16]>(combine),
        (Class::Real, 4) => reduction.numbers::<f32>(),
        (Class::Real, _) => reduction.numbers::<f64>(),
        (_, 1) => reduction.integers::<u8, i8>(),
        (_, 2) => reduction.integers::<u16, i16>(),
        (_, 4) => reduction.integers::<u32, i32>(),
        _ => reduction.integers::<u64, i64>(),
    }
}
