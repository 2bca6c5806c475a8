"""Finds the values that each of a model's constants should have, from the reference.

rows        reads a constant a few rows at a time
weight      is the record of a constant and its twin
pairing     finds the ways in which the reference may hold it
by_name     does that for a checkpoint
samples     compares a few rows of the two
kinship     refuses a reference that is another model
conversion  knows what llama.cpp's converter changes
folding     folds the reference's batch normalizations into its weights, where the model has done so
neighbours  reads from the two graphs what was moved into or out of a layer
equalized   undoes the equalization of a convolutional network
rescaling   undoes the rescalings for which the model makes up
relation    takes those steps, and sets aside what a method has changed beyond undoing
"""
