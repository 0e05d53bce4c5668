//! A pool that has one owner, so taking and returning need no atomic step.

/// Lends out items by index. The one that came back last goes out first, as it is still in cache.
#[derive(Default)]
pub struct Stock<'s, T> {
    items: &'s mut [T],
    free: &'s mut [u16],
    available: usize,
}

impl<'s, T> Stock<'s, T> {
    /// `free` is as long as `items`, which are at most 65,536.
    pub fn new(items: &'s mut [T], free: &'s mut [u16]) -> Self {
        free.iter_mut().rev().zip(0..=u16::MAX).for_each(|(place, index)| *place = index);
        Self { available: free.len(), items, free }
    }

    #[inline]
    pub fn take(&mut self) -> Option<(usize, &mut T)> {
        let top = self.available.wrapping_sub(1);
        let index = usize::from(*self.free.get(top)?);
        self.available = top;
        Some((index, self.items.get_mut(index)?))
    }

    /// Returns an index that was taken.
    #[inline]
    pub fn give_back(&mut self, index: usize) {
        if let Some(place) = self.free.get_mut(self.available) {
            *place = index as u16;
            self.available += 1;
        }
    }

    pub fn available(&self) -> usize {
        self.available
    }

    /// Every item, taken or not.
    pub fn items(&self) -> &[T] {
        self.items
    }

    pub fn items_mut(&mut self) -> &mut [T] {
        self.items
    }
}
