"""Lists every class of patterns: one matrix product for all students."""
