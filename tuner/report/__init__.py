"""One offline page that shows what tuning gained, and how each search went."""
