//! Blocks in order of offset, in AVL trees that share one table of nodes.
//!
//! Each node knows the longest block that fits between those of its subtree, so the search for a
//! place takes log n steps, as every other call does. Recursion is as deep as the tree: 22 levels
//! for 65,536 blocks, and 4 for 8.

use core::ops::Range;

use super::{Block, Kind};
use crate::blocks::storage::{Carver, LazyVec};

const LINE: u64 = 64;
const PAGE: u64 = 4096;

/// A node's index plus one, or [`NONE`].
pub type Link = u32;
pub const NONE: Link = 0;

#[derive(Clone, Copy, Default)]
pub struct Node {
    offset: u64,
    len: u64,
    /// Where the subtree's first block starts, and where its last one ends.
    bounds: [u64; 2],
    /// The most [`room`] between two blocks of the subtree.
    room: u64,
    generation: u32,
    /// The lower blocks, and the higher. An unused node has the next unused one first.
    children: [Link; 2],
    height: u8,
    /// The block has been freed, and still has its place.
    is_dead: bool,
}

impl Node {
    pub fn block(&self) -> Block {
        Block { offset: self.offset, len: self.len, generation: self.generation }
    }

    pub fn bounds(&self) -> Range<u64> {
        self.bounds[0]..self.bounds[1]
    }

    pub fn is_live(&self) -> bool {
        !self.is_dead
    }
}

#[derive(Default)]
pub struct Nodes<'s> {
    /// Those that have ever been used.
    table: LazyVec<'s, Node>,
    /// The first of them that is unused now.
    unused: Link,
}

impl<'s> Nodes<'s> {
    pub fn carve(capacity: usize, carver: &mut Carver<'s>) -> Option<Self> {
        Some(Self { table: LazyVec::carve(capacity, carver)?, unused: NONE })
    }

    /// The most nodes that have been in use at once.
    pub fn peak(&self) -> usize {
        self.table.len()
    }

    pub fn get(&self, link: Link) -> Option<&Node> {
        #[cfg(test)]
        super::tests::count_step();
        self.table.get(link.wrapping_sub(1) as usize)
    }

    /// The node whose block has the byte at `offset`.
    pub fn holding(&self, mut link: Link, offset: u64) -> Link {
        while let Some(node) = self.get(link) {
            if node.offset <= offset && offset < node.block().end() {
                break;
            }
            link = node.children[usize::from(offset > node.offset)];
        }
        link
    }

    /// The offset for `len` bytes within `free` and between a tree's blocks: the lowest for a
    /// symmetric block, and the highest for a local one.
    pub fn place(&self, link: Link, free: Range<u64>, len: u64, kind: Kind) -> Option<u64> {
        let fits = |start, end| room(start, end) >= len.max(1);
        if !fits(free.start, free.end) {
            return None;
        }
        let Some(node) = self.get(link) else {
            return Some(match kind {
                Kind::Symmetric => align_up(free.start, len),
                Kind::Local => (free.end - len.max(1)) & !(alignment(len) - 1),
            });
        };
        // Only a subtree that an end of `free` cuts can pass this in vain, and a level has one such.
        let [first, last] = node.bounds;
        if node.room < len.max(1) && !fits(free.start, first) && !fits(last, free.end) {
            return None;
        }
        let near = usize::from(kind == Kind::Local);
        [near, 1 - near].into_iter().find_map(|side| {
            let part = match side {
                0 => free.start..free.end.min(node.offset),
                _ => free.start.max(node.block().end())..free.end,
            };
            self.place(node.children[side], part, len, kind)
        })
    }

    fn height(&self, link: Link) -> u8 {
        self.get(link).map_or(0, |node| node.height)
    }

    fn at(&mut self, link: Link) -> &mut Node {
        #[cfg(test)]
        super::tests::count_step();
        &mut self.table[link as usize - 1]
    }

    pub fn kill(&mut self, link: Link) {
        self.at(link).is_dead = true;
    }

    /// Adds a block to a tree, and returns the new root. `None` means that no node is left.
    pub fn insert(&mut self, root: Link, block: &Block) -> Option<Link> {
        if self.unused == NONE {
            self.table.push(Node::default())?;
            self.unused = self.table.len() as Link;
        }
        let (link, &Block { offset, len, generation }) = (self.unused, block);
        self.unused = self.at(link).children[0];
        *self.at(link) = Node { offset, len, generation, ..Node::default() };
        Some(self.toggle(root, link))
    }

    /// Takes a node out of its tree, and returns the new root.
    pub fn remove(&mut self, root: Link, link: Link) -> Link {
        let root = self.toggle(root, link);
        self.at(link).children[0] = self.unused;
        self.unused = link;
        root
    }

    /// Adds a node without children to a tree, or takes out one that is there. Returns the new root.
    fn toggle(&mut self, root: Link, link: Link) -> Link {
        if root == NONE {
            return self.balance(link);
        }
        if root != link {
            let side = usize::from(self.at(link).offset > self.at(root).offset);
            let child = self.at(root).children[side];
            self.at(root).children[side] = self.toggle(child, link);
            return self.balance(root);
        }
        let [lower, higher] = self.at(root).children;
        let Some(&Node { bounds: [first, _], .. }) = self.get(higher) else { return lower };
        let next = self.holding(higher, first);
        self.at(next).children = [lower, self.toggle(higher, next)];
        self.balance(next)
    }

    /// Mends a node whose subtrees differ in height by at most two. Returns what takes its place.
    fn balance(&mut self, link: Link) -> Link {
        let (side, excess) = self.lean(link);
        if excess < 2 {
            self.summarise(link);
            return link;
        }
        let child = self.at(link).children[side];
        if self.lean(child) == (1 - side, 1) {
            self.at(link).children[side] = self.raise(child, 1 - side);
        }
        self.raise(link, side)
    }

    /// The side of a node's taller subtree, and by how much it is.
    fn lean(&mut self, link: Link) -> (usize, u8) {
        let [lower, higher] = self.at(link).children;
        let (lower, higher) = (self.height(lower), self.height(higher));
        (usize::from(higher > lower), lower.abs_diff(higher))
    }

    /// Rotates a node's child into its place, and returns that child.
    fn raise(&mut self, link: Link, side: usize) -> Link {
        let child = self.at(link).children[side];
        self.at(link).children[side] = self.at(child).children[1 - side];
        self.at(child).children[1 - side] = link;
        self.summarise(link);
        self.summarise(child);
        child
    }

    /// Works out what a node knows of its subtree.
    fn summarise(&mut self, link: Link) {
        let mut node = *self.at(link);
        (node.bounds, node.room, node.height) = ([node.offset, node.block().end()], 0, 1);
        for side in 0..2 {
            let Some(child) = self.get(node.children[side]) else { continue };
            let between = match side {
                0 => room(child.bounds[1], node.bounds[0]),
                _ => room(node.bounds[1], child.bounds[0]),
            };
            node.bounds[side] = child.bounds[side];
            node.room = node.room.max(child.room).max(between);
            node.height = node.height.max(child.height + 1);
        }
        *self.at(link) = node;
    }
}

/// The longest block that fits between two offsets, with its alignment. Any shorter one fits too.
#[cfg_attr(target_os = "none", inline(never))]
fn room(start: u64, end: u64) -> u64 {
    match end.saturating_sub(align_up(start, PAGE)) {
        long @ PAGE.. => long,
        _ => end.saturating_sub(align_up(start, 0)).min(PAGE - 1),
    }
}

/// The first offset from `start` that a block of `len` bytes can have.
pub fn align_up(start: u64, len: u64) -> u64 {
    let mask = alignment(len) - 1;
    (start + mask) & !mask
}

fn alignment(len: u64) -> u64 {
    if len >= PAGE { PAGE } else { LINE }
}
