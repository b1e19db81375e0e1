"""The socket through which `streamclust enroll` receives audio from a running daemon."""
