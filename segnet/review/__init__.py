"""`net_segment review`: a local page for drawing, correcting and training."""
