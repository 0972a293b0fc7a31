"""The bytes of local and remote files, and their way to a device. It knows no file format."""
