//! `pith pub` and `pith sub` on weak links: their stores, deadlines, notices and mailboxes.

mod addressees;
mod clock_steps;
mod crashes;
mod outcomes;
mod publishing;
mod subscribing;
mod support;
mod waiting_commands;
