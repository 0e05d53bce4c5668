//! A chained hash table of fixed capacity, whose room stays untouched until it is used.

use core::iter;
use core::ops::{Index, IndexMut};

use super::storage::{Carver, LazyVec, room_for};

const NONE: u32 = u32::MAX;

struct Place<T> {
    key: u64,
    /// The next place in its chain, or in the list of free places.
    next: u32,
    is_used: bool,
    value: T,
}

/// Values by key, of which several can have the same. Each keeps its place until it is removed.
pub struct HashTable<'s, T> {
    places: LazyVec<'s, Place<T>>,
    /// The first place of each chain. There are as many as places, up to the next power of two.
    chains: LazyVec<'s, u32>,
    free: u32,
}

impl<'s, T> HashTable<'s, T> {
    pub const fn room_for(capacity: usize) -> usize {
        room_for::<Place<T>>(capacity) + room_for::<u32>(capacity.next_power_of_two())
    }

    pub fn carve(capacity: usize, carver: &mut Carver<'s>) -> Option<Self> {
        let places = LazyVec::carve(capacity, carver)?;
        let mut chains = LazyVec::carve(capacity.next_power_of_two(), carver)?;
        chains.push(NONE)?;
        Some(Self { places, chains, free: NONE })
    }

    /// No place from here on has ever been used.
    pub fn reach(&self) -> usize {
        self.places.len()
    }

    pub fn get(&self, place: usize) -> Option<&T> {
        self.places.get(place).filter(|it| it.is_used).map(|it| &it.value)
    }

    fn chain_of(&self, key: u64) -> usize {
        let mixed = (key ^ key >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        (mixed >> 32) as usize & (self.chains.len() - 1)
    }

    fn chain(&self, key: u64) -> impl Iterator<Item = usize> {
        let place = |link: u32| (link != NONE).then_some(link as usize);
        iter::successors(place(self.chains[self.chain_of(key)]), move |&at| {
            place(self.places[at].next)
        })
    }

    /// The place of a value that has this key, and that `wanted` accepts.
    pub fn find(&self, key: u64, wanted: impl Fn(&T) -> bool) -> Option<usize> {
        self.chain(key).find(|&at| self.places[at].key == key && wanted(&self.places[at].value))
    }

    /// Gives the value's place, unless the table is full.
    pub fn insert(&mut self, key: u64, value: T) -> Option<usize> {
        let filled = Place { key, next: NONE, is_used: true, value };
        let place = if self.free == NONE {
            self.places.push(filled)?;
            self.places.len() - 1
        } else {
            let place = self.free as usize;
            self.free = self.places[place].next;
            self.places[place] = filled;
            place
        };
        if self.places.len() > self.chains.len() {
            self.double()
        } else {
            self.link(place)
        }
        Some(place)
    }

    fn link(&mut self, place: usize) {
        let chain = self.chain_of(self.places[place].key);
        self.places[place].next = self.chains[chain];
        self.chains[chain] = place as u32;
    }

    /// Every place is in use, as the table has just grown.
    fn double(&mut self) {
        (0..self.chains.len()).for_each(|_| _ = self.chains.push(NONE));
        self.chains.fill(NONE);
        (0..self.places.len()).for_each(|place| self.link(place));
    }

    /// Frees a place that is in use.
    pub fn remove(&mut self, place: usize) {
        let Place { key, next, .. } = self.places[place];
        let before = self.chain(key).find(|&at| self.places[at].next as usize == place);
        let chain = self.chain_of(key);
        *before.map_or(&mut self.chains[chain], |at| &mut self.places[at].next) = next;
        (self.places[place].next, self.places[place].is_used) = (self.free, false);
        self.free = place as u32;
    }
}

impl<T> Index<usize> for HashTable<'_, T> {
    type Output = T;

    fn index(&self, place: usize) -> &T {
        &self.places[place].value
    }
}

impl<T> IndexMut<usize> for HashTable<'_, T> {
    fn index_mut(&mut self, place: usize) -> &mut T {
        &mut self.places[place].value
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::boxed::Box;
    use std::vec::Vec;

    use super::*;

    #[test]
    fn values_keep_their_places_through_growth_and_removal() {
        const CAPACITY: usize = 100;
        let mut storage = Box::new_uninit_slice(HashTable::<u32>::room_for(CAPACITY));
        let mut table = HashTable::carve(CAPACITY, &mut Carver(&mut storage)).unwrap();
        let (mut rng, mut model, mut most) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
        for value in 0..5000_u32 {
            if rng.u32(..5) < 3 {
                let key = rng.u64(..8) << 32 | rng.u64(..8);
                let place = table.insert(key, value);
                assert_eq!(place.is_none(), model.len() == CAPACITY);
                model.extend(place.map(|place| (key, value, place)));
            } else if !model.is_empty() {
                let (key, value, place) = model.swap_remove(rng.usize(..model.len()));
                table.remove(place);
                assert_eq!((table.find(key, |&it| it == value), table.get(place)), (None, None));
            }
            most = most.max(model.len());
            assert_eq!(table.reach(), most);
            for &(key, value, place) in &model {
                assert_eq!(table.find(key, |&it| it == value), Some(place));
            }
        }
        assert_eq!(most, CAPACITY);
    }
}
