"""The command line: reads arguments, calls one public function, prints."""
