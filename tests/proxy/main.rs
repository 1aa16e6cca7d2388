//! weir through its front door: the real binary, a real listener, and a scripted upstream on port 0.

mod admin;
mod anthropic;
mod commands;
mod compaction;
mod config;
mod facts;
mod fixed_part;
mod keeping;
mod layers;
mod learning;
mod limits;
mod overview;
mod previews;
mod promises;
mod providers;
mod recall;
mod relay;
mod responses;
mod rewriting;
mod stores;
mod strain;
mod streams;
mod support;
mod upgrades;
mod windows;
