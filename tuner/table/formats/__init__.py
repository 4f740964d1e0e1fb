"""Tables in other formats: Arm Compute Library's tuner file, CSV and a C header."""
