"""Our dealings with the operating system: processes, signals, files, folders and the terminal."""
