"""A hazard in words: `explain` makes a `Report` of it, which `text` and `document` write out."""
