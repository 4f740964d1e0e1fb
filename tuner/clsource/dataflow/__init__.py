"""Follows a kernel's data: which of it steers addresses and loops, and which arithmetic rounds it."""
