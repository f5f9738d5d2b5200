"""Images and label maps with their geometry, and resampling and aligning them."""
