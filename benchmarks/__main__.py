import sys

from benchmarks.command import main

main(sys.argv[1:])
