"""One student at a time: a state that takes an answer, and gives mastery and the next item."""
