"""`lwstune acl`: puts our sizes into the tuner file of Arm Compute Library (ACL), under ACL's own ids."""
