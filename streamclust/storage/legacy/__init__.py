"""Reading and migrating earlier storage formats."""
