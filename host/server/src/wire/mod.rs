//! What clients see. These types are apart from the model's, so that a refactoring cannot change the protocol. A type
//! that only one route uses is beside its handler.

mod items;
pub mod pauses;
pub mod plugins;
mod review;

pub use codeybox_model::event::Stamp;
pub use items::{Context, Record};
pub use review::{Question, Report};
