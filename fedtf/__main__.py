from fedtf.cli.main import main

main()
