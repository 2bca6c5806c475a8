"""A seeded campaign that plants faults in working models, and counts how many of them qinspect catches and locates."""
