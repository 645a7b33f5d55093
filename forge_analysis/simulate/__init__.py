"""What a deploy script would do, from a dry run that holds no secret and reaches no real chain.

tool.py  run.py    the tool, and a simulation from start to end
request.py         the arguments, checked; and the command that a person would run
endpoints.py       refuses a script that names an endpoint of its own
variables.py       the script's environment, with stand-ins for secrets
sandbox.py         the private copy of the project, with its config and its data files
anvil.py relay.py  our own chain, and the filter between it and a forked node
dry_run.py         runs `forge script`, and reads what it left
failure.py         explains a script that reverts, by running it as a test
execution.py       runs the transactions on our chain
plan.py            names and decodes them
control.py         what each contract points to, and who controls it at the end
findings.py        what a person should look at
answer.py          the JSON and the terminal's text
"""
