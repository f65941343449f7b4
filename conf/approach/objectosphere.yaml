name: objectosphere
module: objectosphere
scorer: probability_times_magnitude
settings: ${objectosphere}
