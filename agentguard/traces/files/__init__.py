"""From the bytes of a file to its records. What a record means is decided in `formats`."""
