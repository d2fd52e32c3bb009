"""Array types, threads, memory, sizes and extras: what every layer uses, and none owns."""
