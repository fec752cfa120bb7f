//! The store through its public interface, on real files.

mod catalog;
mod damage;
mod fixture;
mod format;
mod histories;
mod hung_reads;
mod import;
mod keys;
mod limits;
mod reading;
mod recovery;
mod replication;
mod retention;
mod size;
