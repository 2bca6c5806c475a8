"""A sentence or two on how to read each figure and plot."""

GUIDE = {
    "sqnr": "SQNR is signal over error. Above 30 dB is good for 8 bits; under 20 dB is trouble. 6 dB is one bit.",
    "local": "Local error is what this one quantizer adds. The tensors where it is worst are causes.",
    "accumulated": "Accumulated error is the distance from the float model. Look just before a sudden drop.",
    "impact": "Impact is how much of the error at the outputs this quantizer causes. A few usually dominate.",
    "clipped": "Clipped values lie outside the range. Under 0.1% is usual.",
    "zeroed": "Zeroed values were not zero, but rounded to it. A few percent is usual.",
    "levels": "A range that fits the data uses most of its levels.",
    "input": "Ideally: the values fill the range, with little beyond its limits.",
    "output": "Ideally: the same shape as the input, with no spike at a limit or at zero.",
    "error": "Ideally: flat, and within half a step of zero. Anything beyond is clipping.",
    "real_error": "Ideally: narrow, and centred on zero. A long tail is clipping.",
    "transfer": "Ideally: an even staircase that rises from one limit to the other.",
    "channels": "Ideally: channels of similar size. One wide channel takes levels from all the others.",
    "accumulators": "Ideally: the sums stay well inside their type, with bits to spare.",
    "storage": "Ideally: a code carries nearly as many bits as it takes up.",
    "device": "Ideally: every point within the grey. Each layer is judged on the device's own inputs to it.",
    "device_map": "Ideally: a thin band around 0. Each column is one tensor's histogram; beyond 8 the bins double.",
    "device_steps": "Ideally: nearly all at 0, and the rest one step away.",
    "heat_map": "Ideally: an even colour. A stripe is one layer or projection that suffers more than the rest.",
}
