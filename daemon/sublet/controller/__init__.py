"""The cluster's one controller, which makes the claim templates that annotated Pods name."""
