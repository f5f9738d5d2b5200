"""NiftyNet's INI files, its search for subjects, and its side files."""
