"""Arrays, linear algebra, parallel maps, statistics and nearest neighbors."""
