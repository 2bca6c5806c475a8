"""A campaign that plants faults in simulated devices, and asks `--dumps` for the layer and the cause."""
