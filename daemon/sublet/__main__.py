from sublet.cli import main

main(prog_name="sublet")
