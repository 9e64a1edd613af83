"""From users' files to the blocks of a store."""
