//! A table by rank or by endpoint, whose entries are made on first use.

use core::hint::cold_path;

use super::storage::{Carver, LazyVec, room_for};

/// Whether tables have far keys. Bare metal has few peers and little flash, so all are near there.
pub const HAS_FAR_KEYS: bool = cfg!(not(target_os = "none"));

/// A field that only far keys need: one `T`, or none.
pub type IfFar<T> = [T; HAS_FAR_KEYS as usize];

/// The most near keys: all of a small job, or else the ranks that are likely to share a host.
const NEAR: usize = if HAS_FAR_KEYS { 256 } else { usize::MAX };

/// It has room for every key, but the memory that it touches follows the keys in use.
///
/// The *near* keys, a short run around one that the owner names, have default entries from the
/// start, and are found by a subtraction. A *far* key has none until [`SparseTable::get_or_make`],
/// and is found by a hash. So an owner treats a default entry and a missing one alike.
///
/// Entries are never removed. Each has a *place*, below [`SparseTable::len`], which never changes.
pub struct SparseTable<'s, T> {
    near: &'s mut [T],
    far: IfFar<Far<'s, T>>,
}

struct Far<'s, T> {
    first_near: usize,
    /// All keys are below this.
    end: usize,
    index: Index<'s>,
    /// In the order of the index's keys.
    values: LazyVec<'s, T>,
}

impl<T> Default for SparseTable<'_, T> {
    /// A table for no keys.
    fn default() -> Self {
        let far =
            |_| Far { first_near: 0, end: 0, index: Index::default(), values: LazyVec::default() };
        Self { near: &mut [], far: core::array::from_fn(far) }
    }
}

impl<'s, T: Default> SparseTable<'s, T> {
    /// A table for the keys below `keys`, which is under 2^31. Those around `centre` are near.
    #[inline]
    pub fn carve(keys: usize, centre: usize, carver: &mut Carver<'s>) -> Option<Self> {
        let far_keys = keys.saturating_sub(NEAR);
        let mut table = Self { near: carver.table(keys - far_keys)?, ..Self::default() };
        if let Some(far) = table.far.first_mut().filter(|_| far_keys != 0) {
            *far = Far {
                first_near: centre.saturating_sub(NEAR / 2).min(far_keys),
                end: keys,
                index: Index::carve(far_keys, carver)?,
                values: LazyVec::carve(far_keys, carver)?,
            };
        }
        Some(table)
    }

    /// As [`SparseTable::get_or_make`], with a default entry.
    #[inline(always)]
    pub fn entry(&mut self, key: usize) -> Option<&mut T> {
        self.get_or_make(key, T::default)
    }
}

impl<T> SparseTable<'_, T> {
    pub const fn room_for(keys: usize) -> usize {
        match keys.saturating_sub(NEAR) {
            0 => room_for::<T>(keys),
            far => room_for::<T>(NEAR) + Index::room_for(far) + room_for::<T>(far),
        }
    }

    #[inline(always)]
    fn first_near(&self) -> usize {
        self.far.first().map_or(0, |far| far.first_near)
    }

    /// The first near key, and the entries from there on.
    pub fn near(&self) -> (usize, &[T]) {
        (self.first_near(), self.near)
    }

    /// The entry of a near key.
    #[inline(always)]
    pub fn near_mut(&mut self, key: usize) -> Option<&mut T> {
        self.near.get_mut(key.wrapping_sub(self.first_near()))
    }

    /// `None` means that the key has no entry yet, or is out of range.
    #[inline(always)]
    pub fn get(&self, key: usize) -> Option<&T> {
        if let Some(near) = self.near.get(key.wrapping_sub(self.first_near())) {
            return Some(near);
        }
        self.far.first()?.get(key)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        if let Some(near) = self.near.get_mut(key.wrapping_sub(self.first_near())) {
            return Some(near);
        }
        self.far.first_mut()?.get_mut(key)
    }

    /// `None` means that the key is out of range.
    #[inline(always)]
    pub fn get_or_make(&mut self, key: usize, make: impl FnOnce() -> T) -> Option<&mut T> {
        if let Some(near) = self.near.get_mut(key.wrapping_sub(self.first_near())) {
            return Some(near);
        }
        self.far.first_mut()?.get_or_make(key, make)
    }

    /// How many entries there are.
    #[inline]
    #[allow(clippy::len_without_is_empty, reason = "the near keys always have entries")]
    pub fn len(&self) -> usize {
        self.near.len() + self.far.first().map_or(0, |far| far.values.len())
    }

    /// The place of a key's entry, if it has one.
    #[inline]
    pub fn place_of(&self, key: usize) -> Option<usize> {
        let near = Some(key.wrapping_sub(self.first_near())).filter(|&at| at < self.near.len());
        near.or_else(|| Some(self.near.len() + self.far.first()?.index.find(key)?))
    }

    #[inline(always)]
    pub fn at(&self, place: usize) -> Option<&T> {
        self.near.get(place).or_else(|| {
            cold_path();
            self.far.first()?.values.get(place - self.near.len())
        })
    }

    #[inline(always)]
    pub fn at_mut(&mut self, place: usize) -> Option<&mut T> {
        let Some(at) = place.checked_sub(self.near.len()) else { return self.near.get_mut(place) };
        cold_path();
        self.far.first_mut()?.values.get_mut(at)
    }

    /// The key of the entry at a place, for loops that cannot hold a borrow.
    #[inline]
    pub fn key_at(&self, place: usize) -> Option<usize> {
        match place.checked_sub(self.near.len()) {
            None => Some(self.first_near() + place),
            Some(at) => self.far.first()?.index.keys.get(at).map(|&key| key as usize),
        }
    }

    /// Each entry with its key, in order of place.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let far = self.far.first().map(|far| far.index.keys().zip(&*far.values));
        (self.first_near()..).zip(&*self.near).chain(far.into_iter().flatten())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (usize, &mut T)> {
        let near = (self.first_near()..).zip(&mut *self.near);
        let far = self.far.first_mut().map(|far| far.index.keys().zip(&mut *far.values));
        near.chain(far.into_iter().flatten())
    }
}

/// These are out of line, so that a look-up adds little to the loop that it is in.
impl<T> Far<'_, T> {
    #[cold]
    #[inline(never)]
    fn get(&self, key: usize) -> Option<&T> {
        self.values.get(self.index.find(key)?)
    }

    #[cold]
    #[inline(never)]
    fn get_mut(&mut self, key: usize) -> Option<&mut T> {
        self.values.get_mut(self.index.find(key)?)
    }

    #[cold]
    #[inline(never)]
    fn get_or_make(&mut self, key: usize, make: impl FnOnce() -> T) -> Option<&mut T> {
        match self.index.find(key) {
            Some(at) => self.values.get_mut(at),
            None if key < self.end => {
                let value = make();
                self.index.add(key)?;
                self.values.push(value)
            }
            None => None,
        }
    }
}

/// Numbers keys in the order in which they come. It is a hash table with linear probing, which
/// doubles in place, so it touches memory in proportion to its keys.
#[derive(Default)]
struct Index<'s> {
    keys: LazyVec<'s, u32>,
    /// Each is an index into `keys`, or [`Index::EMPTY`]. They are a power of two, or none, and at
    /// least half are empty.
    buckets: LazyVec<'s, u32>,
}

impl<'s> Index<'s> {
    const EMPTY: u32 = u32::MAX;

    const fn buckets_for(keys: usize) -> usize {
        (2 * keys).next_power_of_two()
    }

    const fn room_for(keys: usize) -> usize {
        room_for::<u32>(keys) + room_for::<u32>(Self::buckets_for(keys))
    }

    fn carve(keys: usize, carver: &mut Carver<'s>) -> Option<Self> {
        let buckets = LazyVec::carve(Self::buckets_for(keys), carver)?;
        Some(Self { keys: LazyVec::carve(keys, carver)?, buckets })
    }

    fn keys(&self) -> impl Iterator<Item = usize> {
        self.keys.iter().map(|&key| key as usize)
    }

    /// Fibonacci hashing, which spreads the strides that ranks' neighbours come in.
    #[inline(always)]
    fn first_bucket(&self, key: usize) -> usize {
        let hash = (key as u32).wrapping_mul(0x9e37_79b9);
        ((u64::from(hash) * self.buckets.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn next_bucket(&self, bucket: usize) -> usize {
        (bucket + 1) & (self.buckets.len() - 1)
    }

    #[inline(always)]
    fn find(&self, key: usize) -> Option<usize> {
        let mut bucket = self.first_bucket(key);
        loop {
            let at = *self.buckets.get(bucket)? as usize;
            // An empty bucket is past the keys.
            if *self.keys.get(at)? as usize == key {
                return Some(at);
            }
            bucket = self.next_bucket(bucket);
        }
    }

    /// Adds a key that it lacks.
    fn add(&mut self, key: usize) -> Option<()> {
        let mut unlinked = self.keys.len();
        self.keys.push(key as u32)?;
        let buckets = Self::buckets_for(self.keys.len());
        if buckets > self.buckets.len() {
            self.buckets.truncate(0);
            (0..buckets).try_for_each(|_| self.buckets.push(Self::EMPTY).map(drop))?;
            unlinked = 0;
        }
        for at in unlinked..self.keys.len() {
            let mut bucket = self.first_bucket(self.keys[at] as usize);
            while self.buckets[bucket] != Self::EMPTY {
                bucket = self.next_bucket(bucket);
            }
            self.buckets[bucket] = at as u32;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::boxed::Box;
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_map_until_every_key_is_in_use() {
        let mut random = fastrand::Rng::with_seed(1);
        for keys in [0, 1, NEAR, NEAR + 1, NEAR + 2, if cfg!(miri) { 300 } else { 3000 }] {
            let mut storage = Box::new_uninit_slice(SparseTable::<u64>::room_for(keys));
            let centre = random.usize(..=keys);
            let mut table =
                SparseTable::<u64>::carve(keys, centre, &mut Carver(&mut storage)).unwrap();
            assert_eq!(table.len(), keys.min(NEAR));
            assert_eq!(table.get(centre).is_some(), centre < keys);

            let mut model = BTreeMap::from_iter(table.iter().map(|(key, &value)| (key, value)));
            for key in (0..keys).map(|_| random.usize(..keys)).chain(0..keys) {
                assert_eq!(table.get(key), model.get(&key));
                *table.entry(key).unwrap() += key as u64;
                *model.entry(key).or_default() += key as u64;
                assert_eq!(table.get_mut(key), model.get_mut(&key));
                let place = table.place_of(key).unwrap();
                assert_eq!((table.key_at(place), table.at(place)), (Some(key), model.get(&key)));
                assert_eq!(table.at_mut(place), model.get_mut(&key));
                assert_eq!(table.len(), model.len());
            }
            assert_eq!(BTreeMap::from_iter(table.iter_mut().map(|(key, it)| (key, *it))), model);
            assert_eq!((table.entry(keys).copied(), table.get(usize::MAX)), (None, None));
            assert_eq!(table.key_at(keys), None);
        }
    }
}
