"""Makes Launches from launch files, workloads and captures."""
