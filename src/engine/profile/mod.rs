//! The account of what ran: the execution report, and the stamps that become a trace.

pub mod report;
pub mod script;
pub mod tape;
pub mod wall_time;
