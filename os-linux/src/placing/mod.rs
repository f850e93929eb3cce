//! Places pages.
