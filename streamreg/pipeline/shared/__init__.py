"""`input.shared`: readings with no series, which feed every series that has their key."""
