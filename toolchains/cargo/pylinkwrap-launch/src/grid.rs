//! The threads of a launch.

/// Blocks of threads, each counted in x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Grid {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
}

impl Grid {
    /// A row of blocks, each a row of threads.
    pub const fn new(blocks: u32, threads: u32) -> Self {
        Grid { blocks: [blocks, 1, 1], threads: [threads, 1, 1] }
    }
}

/// Where a thread is. Every kernel gets one as its first parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thread {
    pub grid: Grid,
    /// Its block's place in the grid.
    pub block: [u32; 3],
    /// Its place in the block.
    pub local: [u32; 3],
}

impl Thread {
    /// Its place among all threads, in x, y and z.
    #[inline]
    pub fn position(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.block[axis] as usize * self.grid.threads[axis] as usize + self.local[axis] as usize)
    }

    /// Its number, from 0 to below [`count`](Self::count). x changes fastest.
    #[inline]
    pub fn index(&self) -> usize {
        let ([x, y, z], [width, height, _]) = (self.position(), self.extent());
        x + width * (y + height * z)
    }

    /// How many threads the launch has.
    #[inline]
    pub fn count(&self) -> usize {
        self.extent().iter().product()
    }

    /// Its number within its block.
    #[inline]
    pub fn index_in_block(&self) -> usize {
        let ([x, y, z], [width, height, _]) = (self.local, self.grid.threads);
        (x + width * (y + height * z)) as usize
    }

    #[inline]
    fn extent(&self) -> [usize; 3] {
        [0, 1, 2].map(|axis| self.grid.blocks[axis] as usize * self.grid.threads[axis] as usize)
    }
}
