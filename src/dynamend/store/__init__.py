"""Model and state files: the archive, its records, and the names that older formats used."""
