"""Where bytes come from: paths, patterns and URLs, their compression, versions and copies."""
