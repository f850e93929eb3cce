//! Where memory should lie.
