"""The entry point of `python -m elan_isl`."""

from elan_isl.cli import main

main(prog_name="elan-isl")
