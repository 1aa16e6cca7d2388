#![allow(dead_code)]

mod conversation;
mod facts;
mod json;
mod overview;
mod plan;
mod preview;
mod recall;
mod text;
mod units;
mod wire;
