"""A debugger's answers, from the steps of a test that may pass: `explain_failure` asks them.

lines      `at`: the values on a line, each time that it ran
variables  `variable`: each write to a state variable
ask        one run of the test for both
"""
