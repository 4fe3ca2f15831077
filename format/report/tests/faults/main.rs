//! How a run ended and which launches are suspected, on made-up recordings.

mod program;
mod ranks;
mod suspects;
