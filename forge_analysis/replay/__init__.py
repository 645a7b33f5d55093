"""Turns the steps that forge recorded for a test into its backtrace and the history of its values.

recording      runs tests again for their steps; stand_ins makes suites for those that forge omits
steps          forge's output → calls and their instructions; opcodes names those
source_points  a point in a source file
artifacts      the program that a call ran, and the source point of each instruction
walk           a test's calls and steps as one sequence of events
backtrace      consumes a walk, by the rules in following, reverts and merged_checks
machine        consumes a walk, and makes the records in values
cheats         the pranks and the block that cheatcodes have set, for the machine
replay         one walk through both
names          the source's names for what it saw, by variables for slots and decoding for values
effects        what a test left behind, without a replay
"""
