//! The real binary, from outside: real git, SQLite, bubblewrap, plugins and agent CLIs.
#![allow(clippy::unwrap_used)]

mod admission;
mod api;
mod capture;
mod claude;
mod commands;
mod config;
mod crash_points;
mod dependencies;
mod edits;
mod full_disk;
mod idempotency;
mod interruptions;
mod landing;
mod load;
mod network;
mod pauses;
mod pipeline;
mod plugins;
mod recovery;
mod reload;
mod repositories;
mod sandbox;
mod setup;
mod shutdown;
mod stuck;
mod upstreams;
mod write_gate;
