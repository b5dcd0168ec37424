mod backup;
mod damage;
mod directory;
mod failing_disk;
mod interface;
mod memory;
mod retention;
mod support;
