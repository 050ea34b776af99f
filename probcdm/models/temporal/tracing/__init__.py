"""Knowledge tracing over a practice log."""
