"""The operations that the command line and users' programs call: replay, enroll, identify, pause and archive."""
