"""Follows a few neighbouring work items through a kernel's arithmetic, to see which addresses they touch."""
