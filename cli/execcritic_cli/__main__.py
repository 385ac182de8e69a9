from execcritic_cli.main import main

main()
