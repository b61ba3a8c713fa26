"""`make bench`: dynamend and its peers, timed on the same files. docs/speed.md gives the method."""
