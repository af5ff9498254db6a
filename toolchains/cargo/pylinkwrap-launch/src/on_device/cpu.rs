//! Runs a kernel's threads on the CPU device, where the runtime calls the kernel only once.
//!
//! The threads take turns on a fiber. One that reaches a barrier keeps its fiber, and the next starts on another.

use core::ffi::c_void;
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::ptr::null_mut;

use super::arguments::Cursor;
use super::report;
use crate::control::{Header, Report};
use crate::grid::Thread;

pub type EntryPoint<Given> = unsafe extern "C" fn(*const Given, usize);

#[doc(hidden)]
#[macro_export]
macro_rules! __entry_point {
    ([$($head:tt)*] $name:ident [$($generics:tt)*] $parameters:tt $body:tt) => {
        #[inline(never)]
        $($head)* unsafe extern "C" fn $name $($generics)* $parameters $body
    };
}

const STACK_SIZE: usize = 8 << 20;
const GUARD_SIZE: usize = 1 << 16;
const READ_AND_WRITE: i32 = 3;
/// MAP_PRIVATE, MAP_ANONYMOUS and MAP_NORESERVE: only the pages that a thread touches cost memory.
const LAZY_MEMORY: i32 = 0x4022;

/// Room for glibc's `ucontext_t`, which begins with these fields on every 64-bit machine and is smaller than this.
#[repr(C, align(64))]
struct Context {
    flags_and_link: [usize; 2],
    stack: *mut u8,
    stack_flags: i32,
    stack_size: usize,
    registers: [u8; 8192],
}

/// A context that runs threads one after another. It is stored just above its own stack.
struct Fiber {
    context: Context,
    next_in_line: *mut Fiber,
    older: *mut Fiber,
}

struct Launch {
    header: *const Header,
    tiles: *mut u8,
    body: *const c_void,
    work: extern "C" fn(),
    /// The next thread to start. Its `local` is past the end when all of the block have started.
    next: Thread,
    caller: Context,
    running: *mut Fiber,
    newest: *mut Fiber,
    /// Fibers that are at the barrier, that may leave it, and that have no thread.
    waiting: *mut Fiber,
    ready: *mut Fiber,
    idle: *mut Fiber,
}

/// The host starts one launch at a time on each device, and each device has its own copy of this.
#[unsafe(no_mangle)]
#[linkage = "weak"]
static mut __pylinkwrap_rust_launch: *mut Launch = null_mut();

unsafe extern "C" {
    fn getcontext(context: *mut Context) -> i32;
    fn makecontext(context: *mut Context, function: extern "C" fn(), count: i32, ...);
    fn swapcontext(from: *mut Context, to: *const Context) -> i32;
    fn setcontext(to: *const Context) -> i32;
    fn mmap(at: *mut u8, size: usize, access: i32, flags: i32, descriptor: i32, offset: i64) -> *mut u8;
    fn mprotect(at: *mut u8, size: usize, access: i32) -> i32;
    fn munmap(at: *mut u8, size: usize) -> i32;
    fn calloc(count: usize, size: usize) -> *mut u8;
    fn free(address: *mut u8);
    safe fn abort() -> !;
}

/// # Safety
/// The pointer must be the kernel's argument.
#[inline]
pub unsafe fn for_each_thread<Body: Fn(Thread, Cursor)>(given: *const Header, body: Body) {
    extern "C" fn work<Body: Fn(Thread, Cursor)>() {
        let launch = unsafe { __pylinkwrap_rust_launch };
        let (body, cursor) =
            unsafe { (&*(*launch).body.cast::<Body>(), Cursor::after((*launch).header, (*launch).tiles)) };
        loop {
            body(unsafe { next_thread(launch) }, cursor);
        }
    }
    unsafe { run(given, (&raw const body).cast(), work::<Body>) }
}

unsafe fn run(given: *const Header, body: *const c_void, work: extern "C" fn()) {
    unsafe {
        let header = if (*given).zero == 0 { given } else { **given.cast::<*const *const Header>() };
        let mut launch = Launch {
            header,
            tiles: calloc((*header).tile_bytes + 1, 1),
            body,
            work,
            next: Thread { grid: (*header).grid, block: [0; 3], local: [0; 3] },
            caller: core::mem::zeroed(),
            running: null_mut(),
            newest: null_mut(),
            waiting: null_mut(),
            ready: null_mut(),
            idle: null_mut(),
        };
        let launch = &raw mut launch;
        __pylinkwrap_rust_launch = launch;
        (*launch).running = if (*launch).tiles.is_null() { null_mut() } else { new_fiber(launch) };
        if (*launch).running.is_null() {
            tell(format_args!("there is no memory for a thread"));
        } else {
            swapcontext(&raw mut (*launch).caller, &raw const (*(*launch).running).context);
        }
        while let Some(fiber) = (*launch).newest.as_ref() {
            (*launch).newest = fiber.older;
            munmap(fiber.context.stack, STACK_SIZE);
        }
        free((*launch).tiles);
    }
}

/// Allocates a fiber with its stack. Returns null if there is no memory.
unsafe fn new_fiber(launch: *mut Launch) -> *mut Fiber {
    unsafe {
        let (stack, size) =
            (mmap(null_mut(), STACK_SIZE, READ_AND_WRITE, LAZY_MEMORY, -1, 0), STACK_SIZE - size_of::<Fiber>());
        if stack as isize == -1 {
            return null_mut();
        }
        mprotect(stack, GUARD_SIZE, 0);
        let fiber = stack.add(size).cast::<Fiber>();
        getcontext(&raw mut (*fiber).context);
        ((*fiber).context.stack, (*fiber).context.stack_size, (*fiber).older) = (stack, size, (*launch).newest);
        makecontext(&raw mut (*fiber).context, (*launch).work, 0);
        (*launch).newest = fiber;
        fiber
    }
}

/// Moves to the next position, with x changing fastest. After the last position, z equals the size.
#[inline]
fn advance(place: &mut [u32; 3], sizes: [u32; 3]) {
    for axis in 0..3 {
        place[axis] += 1;
        if place[axis] < sizes[axis] || axis == 2 {
            return;
        }
        place[axis] = 0;
    }
}

#[inline]
unsafe fn has_unstarted(launch: *mut Launch) -> bool {
    unsafe { (*launch).next.local[2] < (*launch).next.grid.threads[2] }
}

/// Takes the next thread to run. After the last thread of the grid, this does not return.
#[inline]
unsafe fn next_thread(launch: *mut Launch) -> Thread {
    unsafe {
        while !has_unstarted(launch) {
            finish_block(launch);
        }
        let thread = (*launch).next;
        advance(&mut (*launch).next.local, thread.grid.threads);
        thread
    }
}

unsafe fn finish_block(launch: *mut Launch) {
    unsafe {
        if !(*launch).waiting.is_null() || !(*launch).ready.is_null() {
            return give_way(launch, &raw mut (*launch).idle);
        }
        let next = &mut (*launch).next;
        next.local = [0; 3];
        advance(&mut next.block, next.grid.blocks);
        if next.block[2] == next.grid.blocks[2] {
            setcontext(&raw const (*launch).caller);
        }
    }
}

/// Queues the running fiber and switches to another.
///
/// The barrier opens when every thread of the block has ended or is waiting.
unsafe fn give_way(launch: *mut Launch, line: *mut *mut Fiber) {
    unsafe {
        let own = (*launch).running;
        (*own).next_in_line = line.replace(own);
        if !has_unstarted(launch) && (*launch).ready.is_null() {
            (*launch).ready = (&raw mut (*launch).waiting).replace(null_mut());
        }
        let line = if has_unstarted(launch) { &raw mut (*launch).idle } else { &raw mut (*launch).ready };
        let other = if (*line).is_null() { new_fiber(launch) } else { line.replace((**line).next_in_line) };
        assert!(!other.is_null(), "there is no memory for another thread");
        (*launch).running = other;
        if other != own {
            swapcontext(&raw mut (*own).context, &raw const (*other).context);
        }
    }
}

impl Thread {
    pub fn barrier(&self) {
        unsafe { give_way(__pylinkwrap_rust_launch, &raw mut (*__pylinkwrap_rust_launch).waiting) }
    }
}

impl Write for Report {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        report::append(self, text);
        Ok(())
    }
}

fn tell(message: fmt::Arguments) {
    if let Some(report) = report::claim() {
        report.write_fmt(message).ok();
    }
}

#[panic_handler]
#[linkage = "weak"]
fn panic(info: &PanicInfo) -> ! {
    tell(format_args!("{info}"));
    unsafe { setcontext(&raw const (*__pylinkwrap_rust_launch).caller) };
    abort()
}

/// The installed `core` refers to this function for unwinding, which never starts on a device.
#[unsafe(no_mangle)]
#[linkage = "weak"]
extern "C" fn rust_eh_personality() -> ! {
    abort()
}
