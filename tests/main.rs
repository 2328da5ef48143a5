//! The real binary, from outside: real git, SQLite, bubblewrap, plugins and agent CLIs.
#![allow(clippy::unwrap_used)]

mod admission;
mod api;
mod auditors;
mod capture;
mod claude;
mod commands;
mod config;
mod conflicts;
mod crash_points;
mod dependencies;
mod edits;
mod full_disk;
mod github;
mod idempotency;
mod interruptions;
mod landing;
mod load;
mod network;
mod pauses;
mod pipeline;
mod plans;
mod plugins;
mod presets;
mod questions;
mod recovery;
mod reload;
mod repositories;
mod reviewers;
mod sandbox;
mod setup;
mod shutdown;
mod stuck;
mod upstreams;
mod write_gate;
