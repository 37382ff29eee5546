"""Better labels: finding wrong ones, choosing what to label next, and filling in unknown ones."""
