//! Describes how many threads a launch has, and where each thread is.

/// The shape of a launch: how many blocks it has, and how many threads each block has, in x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Grid {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
}

impl Grid {
    /// Returns a one-dimensional grid of so many blocks, each with so many threads.
    pub const fn new(blocks: u32, threads: u32) -> Self {
        Grid { blocks: [blocks, 1, 1], threads: [threads, 1, 1] }
    }
}

/// The position of one thread in its grid. Every kernel gets one as its first parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thread {
    pub grid: Grid,
    /// The position of the thread's block in the grid.
    pub block: [u32; 3],
    /// The position of the thread in its block.
    pub local: [u32; 3],
}

impl Thread {
    /// Returns the thread's position among all threads, in x, y and z.
    #[inline]
    pub fn position(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.block[axis] as usize * self.grid.threads[axis] as usize + self.local[axis] as usize)
    }

    /// Returns the thread's number in the whole launch, from 0 to below [`count`](Self::count). x changes fastest.
    #[inline]
    pub fn index(&self) -> usize {
        let [x, y, z] = self.position();
        let [width, height, _] = self.extent();
        x + width * (y + height * z)
    }

    /// Returns how many threads the launch has.
    #[inline]
    pub fn count(&self) -> usize {
        self.extent().iter().product()
    }

    /// Returns the thread's number within its block.
    #[inline]
    pub fn index_in_block(&self) -> usize {
        let [x, y, z] = self.local;
        let [width, height, _] = self.grid.threads;
        (x + width * (y + height * z)) as usize
    }

    /// Returns how many threads the whole launch has in x, y and z.
    #[inline]
    fn extent(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.grid.blocks[axis] as usize * self.grid.threads[axis] as usize)
    }
}
