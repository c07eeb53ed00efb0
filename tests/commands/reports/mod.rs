//! Status, exports and the report.
