"""Images and label maps with their geometry, and the files that hold them."""
