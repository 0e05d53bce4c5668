//! A pool that has one owner, so taking and returning need no atomic step.

use core::mem;

/// Lends out items by index. The one that came back last goes out first, as it is still in cache.
pub struct Stock<'s, T> {
    items: &'s mut [T],
    /// The free index on top of the stack, apart from it so that taking it follows no chain of
    /// loads. It is past the items if there is none.
    top: usize,
    stack: &'s mut [u16],
    stacked: usize,
}

const NONE: usize = usize::MAX;

impl<T> Default for Stock<'_, T> {
    fn default() -> Self {
        Self::new(&mut [], &mut [])
    }
}

impl<'s, T> Stock<'s, T> {
    /// `stack` is as long as `items`, which are at most 65,536.
    pub fn new(items: &'s mut [T], stack: &'s mut [u16]) -> Self {
        stack.iter_mut().rev().zip(0..=u16::MAX).for_each(|(place, index)| *place = index);
        Self { items, top: NONE, stacked: stack.len(), stack }
    }

    #[inline]
    pub fn take(&mut self) -> Option<(usize, &mut T)> {
        let mut index = mem::replace(&mut self.top, NONE);
        if index >= self.items.len() {
            self.stacked = self.stacked.checked_sub(1)?;
            index = self.stack[self.stacked].into();
        }
        Some((index, self.items.get_mut(index)?))
    }

    /// Returns an index that was taken.
    #[inline]
    pub fn give_back(&mut self, index: usize) {
        let below = mem::replace(&mut self.top, index);
        if below != NONE {
            self.stack[self.stacked] = below as u16;
            self.stacked += 1;
        }
    }

    pub fn available(&self) -> usize {
        self.stacked + usize::from(self.top != NONE)
    }

    /// Every item, taken or not.
    pub fn items(&self) -> &[T] {
        self.items
    }

    pub fn items_mut(&mut self) -> &mut [T] {
        self.items
    }
}
