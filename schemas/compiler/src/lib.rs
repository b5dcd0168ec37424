//! Reads message sets, prints them, and generates code from them.

pub mod compare;
mod errors;
pub mod generate;
pub mod import;
pub mod infer;
mod load;
mod print;
mod read;

pub use errors::{Error, Errors};
pub use load::{MAX_FILE_BYTES, files_at, load, load_str};
pub use print::{print_message, print_set};
pub use read::is_name;
