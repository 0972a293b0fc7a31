"""What the writers of every file format share: dictionaries, and a file's bytes on a device."""
