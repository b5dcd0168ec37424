//! Access, durability, reload and limits, against the real binary.

mod access_table;
mod breaking_edits;
mod clock_steps;
mod crash;
mod damaged_disk;
mod field_faults;
mod file_limits;
mod fixed_limits;
mod fixture;
mod full_disk;
mod imports;
mod limits;
mod load;
mod logins;
mod message_directions;
mod own_topics;
mod passwords;
mod reload;
mod reload_answers;
mod restart;
mod restoring;
mod resubscribing;
mod retention_changes;
mod rules;
mod storage;
mod support;
