"""What the network is fed: cached features, or augmented pixels."""
