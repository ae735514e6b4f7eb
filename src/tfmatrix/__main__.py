from tfmatrix._cli import main

main(prog_name="tfmatrix")
