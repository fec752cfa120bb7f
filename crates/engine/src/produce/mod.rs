//! Sends: checked and encoded as they come, appended together, and acknowledged once they are safe.

mod batch;
mod encode;
mod limits;
mod producer;
pub(crate) mod recall;
mod transactions;

pub use self::batch::{Appending, Batch, Durability, Receipt, Receipts, Unacknowledged};
pub use self::producer::Producer;
pub use self::transactions::{Transactions, Verdict};
