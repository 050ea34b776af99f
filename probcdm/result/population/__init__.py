"""What a fit says of the population: shares, differences, correlations and effects, with intervals."""
