from forkfetch.cli import main

main(prog_name="forkfetch")
