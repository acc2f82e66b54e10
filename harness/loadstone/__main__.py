from loadstone.cli.app import main

main()
