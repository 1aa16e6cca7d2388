//! Tools on demand. A client may declare hundreds of tools, which fill the fixed part of every
//! request. weir defers most of them, and offers two in their place: `weir_tools` finds a
//! declaration, and `weir_call` calls the tool.

mod choice;
mod dispatch;
mod lookup;
mod ranking;
mod usage;

pub use choice::{choose, may_defer, stand_ins};
pub use dispatch::{dispatch, dispatch_unchecked};
pub use lookup::find;
pub use usage::{WRAPPING_TOKENS, in_use, wrapping};
