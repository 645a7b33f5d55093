"""Why a test failed. `run.Diagnosis` takes a run's failures through these files:

symptoms   what failed, and where to start following it; operands gives the values compared
data_flow  all that went into those values
storage    each write as a change of a variable, and the variables that the check read
story      the test's calls, with the changes that bear on the failure
evidence   the lines that had a part in it
analysis   all of that, for one failure
traps/     failures that forge explains badly, each with its remedy
suspects   the evidence of all failures in order, changed lines first
location   lines and excerpts for the reply

regression writes a failing input as a test.
"""
