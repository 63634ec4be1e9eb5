"""Finding what users wanted: grouping their requests into goals, and naming each goal."""
