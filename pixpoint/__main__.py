from pixpoint.cli import main

main()
