from agentnb.cli import main

main()
