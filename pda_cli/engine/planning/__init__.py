"""From a request to a plan: its images, settings, backbone and id."""
